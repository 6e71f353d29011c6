"""The main loop of a reader process.

Decoders are C libraries that a damaged file can crash or hang. In a separate process, only that
file fails. The process reads pickled requests from standard input, and writes pickled pairs:
``(True, response)``, or the heartbeat ``(False, completed fraction or None)``.
"""

import os
import pickle
import signal
import threading
import time

from slidekin.archive.ingest.requests import ReaderContext, Request
from slidekin.core.errors import ReadError, SlidekinError

_HEARTBEAT_INTERVAL_S = 0.5


def serve_requests() -> None:
    """Send a heartbeat to signal readiness, then execute requests until standard input closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    request_pipe, response_pipe = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A decoder's output must not mix with the responses.
    lock = threading.Lock()  # A request may read its slide from several threads.
    last_send_time = 0.0

    def send_message(is_response: bool, value: object) -> None:
        nonlocal last_send_time
        with lock:
            pickle.dump((is_response, value), response_pipe, pickle.HIGHEST_PROTOCOL)
            response_pipe.flush()
            last_send_time = time.monotonic()

    def send_heartbeat(fraction: float | None) -> None:
        if fraction is not None or time.monotonic() - last_send_time > _HEARTBEAT_INTERVAL_S:
            send_message(False, fraction)

    context = ReaderContext(send_heartbeat)
    send_message(False, None)
    while request_pipe.peek(1):
        request: Request[object] = pickle.load(request_pipe)
        try:
            response = request.execute(context)
        except (SlidekinError, OSError) as error:
            context.close_slide()  # After an error, an OpenSlide handle fails every call.
            cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
            response = ReadError(request.path, cause.removeprefix(f"{request.path}: "))
        send_message(True, response)


if __name__ == "__main__":
    serve_requests()
