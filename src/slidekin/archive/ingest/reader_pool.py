"""A pool of reader processes, which are replaced when they crash or time out."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from math import inf
from pathlib import Path
from statistics import mode
from tempfile import TemporaryFile
from typing import IO, Self, cast

from slidekin.archive.ingest.requests import KindRequest, Request
from slidekin.core.errors import ReadError
from slidekin.core.system import get_cpu_count, make_python_command
from slidekin.tiling.grid import sample_indices

type ProgressHandler = Callable[[float], None]
"""Receives the completed fraction of a request."""

_DEFAULT_TIMEOUT_S = 60.0
_WATCHDOG_INTERVAL_S = 0.25
_MIN_PIPE_BYTES = 4096
"""Every system's pipes hold this much, so sending it cannot block while a response is pending."""
_RESPONSE_PIPE_BYTES = 2**19
_KIND_SAMPLE_SIZE = 5
_SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}


def _enlarge_pipe(descriptor: int) -> None:
    """Let a chunk of tiles cross the pipe in a few reads, each of which reacquires the GIL."""
    if sys.platform == "linux":
        import fcntl

        with suppress(PermissionError):  # The user's pipe quota is exhausted; 64 kB works too.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _RESPONSE_PIPE_BYTES)


class _ProcessExitedError(Exception):
    """The response pipe ended, or held an incomplete message."""


class _ReaderProcess:
    """A child process that runs ``reader_process``, and a watchdog that kills it on timeout."""

    def __init__(self) -> None:
        self._stderr = TemporaryFile()  # noqa: SIM115
        self._child = subprocess.Popen(
            make_python_command(f"{__package__}.reader_process"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env=os.environ | _SINGLE_THREAD_ENVIRONMENT,
        )
        self._request_pipe = cast("IO[bytes]", self._child.stdin)
        self._response_pipe = cast("IO[bytes]", self._child.stdout)
        _enlarge_pipe(self._response_pipe.fileno())
        self._timeout_s = float(os.environ.get("SLIDEKIN_READ_TIMEOUT") or _DEFAULT_TIMEOUT_S)
        self._is_ready, self._has_timed_out, self._deadline = False, False, inf
        self.exited = threading.Event()
        threading.Thread(target=self._run_watchdog, name="slidekin-watchdog", daemon=True).start()

    def execute_requests[R](
        self, requests: Sequence[Request[R]], on_progress: ProgressHandler | None
    ) -> list[R | ReadError]:
        """Return responses in order; after a crash or timeout, the last is a ``ReadError``.

        Requests are pipelined, so that the process never waits for this thread.
        """
        unsent = deque(map(pickle.dumps, requests))
        pending_sizes: deque[int] = deque()
        responses: list[R | ReadError] = []
        try:
            if not self._is_ready:  # Start-up time does not depend on the file, so has no timeout.
                self._receive_message(inf)
                self._is_ready = True
            while len(responses) < len(requests):
                while unsent and (
                    not pending_sizes or sum(pending_sizes) + len(unsent[0]) <= _MIN_PIPE_BYTES
                ):
                    pending_sizes.append(len(unsent[0]))
                    self._send_message(unsent.popleft())
                is_response, value = self._receive_message(self._timeout_s)
                if is_response:
                    responses.append(cast("R | ReadError", value))
                    pending_sizes.popleft()
                elif on_progress and isinstance(value, float):
                    on_progress(value)
        except _ProcessExitedError:
            self.exited.set()
            responses.append(ReadError(requests[len(responses)].path, self._get_exit_reason()))
        return responses

    def _send_message(self, message: bytes) -> None:
        with suppress(OSError):  # The first missing response identifies the failed request.
            self._request_pipe.write(message)
            self._request_pipe.flush()

    def _receive_message(self, timeout_s: float) -> tuple[bool, object]:
        self._deadline = time.monotonic() + timeout_s
        try:
            return pickle.load(self._response_pipe)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise _ProcessExitedError from error
        finally:
            self._deadline = inf

    def _run_watchdog(self) -> None:
        while not self.exited.wait(_WATCHDOG_INTERVAL_S):
            if time.monotonic() > self._deadline:
                self._has_timed_out = True
                self.kill()

    def _get_exit_reason(self) -> str:
        if self._has_timed_out:
            return f"its decoder timed out after {self._timeout_s:g} s (SLIDEKIN_READ_TIMEOUT)"
        if (status := self._child.wait()) < 0:
            return f"its decoder crashed ({signal.strsignal(-status) or f'signal {-status}'})"
        self._stderr.seek(0)
        last_error_line = self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"its decoder crashed ({last_error_line or f'exit status {status}'})"

    def kill(self) -> None:
        self.exited.set()
        self._child.kill()

    def close(self) -> None:
        self.kill()
        with suppress(OSError), self._stderr, self._child:
            pass


def choose_pool_size(device: str) -> int:
    """Return the number of readers. On a large machine, a CPU encoder keeps half of the cores."""
    return min(get_cpu_count(), max(8, get_cpu_count() // 2) if device == "cpu" else 64)


class ReaderPool:
    """``size`` reader processes. They start at once, so that they load while the encoder does.

    A request that fails has a ``ReadError`` as its response; it is not raised.
    """

    def __init__(self, size: int | None = None) -> None:
        self.size = size or choose_pool_size("cpu")
        self._processes = [_ReaderProcess() for _ in range(self.size)]
        self._idle_indices = deque(range(self.size))
        self._executor = ThreadPoolExecutor(self.size, thread_name_prefix="slidekin-read")
        self._is_closing = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing = True
        self._executor.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
        self._executor.shutdown()
        for process in self._processes:
            process.close()

    def execute_request[R](
        self, request: Request[R], on_progress: ProgressHandler | None = None
    ) -> R | ReadError:
        return self.execute_requests([request], on_progress)[0]

    def execute_requests[R](
        self, requests: Sequence[Request[R]], on_progress: ProgressHandler | None = None
    ) -> list[R | ReadError]:
        """Execute ``requests`` in one process, and after a crash the remainder in a new one.

        At most ``size`` calls may run at once, which ``prefetch_results`` ensures.
        """
        index = self._idle_indices.pop()
        responses: list[R | ReadError] = []
        try:
            while remaining := requests[len(responses) :]:
                if self._is_closing:
                    raise CancelledError
                if self._processes[index].exited.is_set():
                    self._processes[index].close()
                    self._processes[index] = _ReaderProcess()
                responses += self._processes[index].execute_requests(remaining, on_progress)
        finally:
            self._idle_indices.append(index)
        return responses

    def map_requests[R](self, requests: Iterable[Request[R]]) -> Iterator[R | ReadError]:
        """Execute ``requests`` in parallel, and yield their responses in order."""
        return self.prefetch_results(self.execute_request, requests, lambda _: 1)

    def prefetch_results[T, R](
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        get_weight: Callable[[T], float],
        runs_inline: Callable[[T], bool] = lambda _: False,
    ) -> Iterator[R]:
        """Yield ``function(item)`` in order, with a total weight of about ``size`` + 1 in flight.

        An item runs on one of the pool's threads or, if ``runs_inline``, on the calling thread.
        """
        queue: deque[tuple[Future[R], float]] = deque()
        total_weight = 0.0
        for item in items:
            weight = get_weight(item)
            if runs_inline(item):
                future = Future[R]()
                future.set_result(function(item))
            else:
                future = self._executor.submit(function, item)
            queue.append((future, weight))
            total_weight += weight
            while total_weight > self.size + 1:
                future, weight = queue.popleft()
                total_weight -= weight
                yield future.result()
        for future, _ in queue:
            yield future.result()


def sample_dominant_kind(
    pool: ReaderPool, paths: Sequence[Path], requested_kind: str | None = None
) -> str:
    """Return the most frequent kind among a few evenly spaced ``paths``."""
    requests = (
        KindRequest(paths[i], requested_kind) for i in sample_indices(len(paths), _KIND_SAMPLE_SIZE)
    )
    return mode(
        [kind for kind in pool.map_requests(requests) if isinstance(kind, str)] or ["slide"]
    )
