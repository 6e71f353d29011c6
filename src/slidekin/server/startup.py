"""Server start-up: binding the socket and running uvicorn."""

import socket
from contextlib import suppress
from urllib.parse import quote

import uvicorn
from starlette.types import ASGIApp

from slidekin.core.errors import SlidekinError

DEFAULT_PORT = 8750


def listen(host: str, port: int | None) -> socket.socket:
    """Bind ``host`` and ``port``. If ``port`` is None, use ``DEFAULT_PORT`` or else a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None:
            return listen(host, 0)
        raise SlidekinError(
            f"cannot listen on {host} port {port}: {error.strerror}; try another --port or --host"
        ) from error


def format_url(host: str, port: int, token: str | None) -> str:
    """Return the viewer's URL. ``token`` is in the fragment, which browsers never send."""
    name = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
    name = f"[{name}]" if ":" in name else name
    return f"http://{name}:{port}/" + (f"#token={quote(token, safe='')}" if token else "")


def make_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server for ``app`` without an access log, since URLs can identify patients."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until interrupted."""
    with suppress(KeyboardInterrupt):
        make_server(app).run([listener])
