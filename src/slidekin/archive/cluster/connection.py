"""Connecting to a Dask scheduler. Any host but the loopback requires TLS."""

import ipaddress
import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from slidekin.core.errors import SlidekinError
from slidekin.core.extras import require_extra

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_TIMEOUT_S = 10
_FIRST_WORKER_TIMEOUT_S = 60


def connect_scheduler(address: str, wait_s: float) -> Client:
    """Return a client once the scheduler has a worker. Dask's configuration has the TLS files."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        is_valid = parts.scheme in ("tcp", "tls") and parts.hostname and parts.port
    except ValueError:
        is_valid = False
    if not is_valid:
        raise SlidekinError(f"{address}: a scheduler's address is like tls://HOST:8786")
    if parts.scheme == "tcp" and not _is_loopback(str(parts.hostname)):
        raise SlidekinError(
            f"{address}: a scheduler on another machine must be reached by tls://, since anyone "
            "who can connect to Dask can run code on it"
        )
    require_extra("cluster", "a cluster")
    from distributed import Client, Security

    try:
        security = Security(require_encryption=parts.scheme == "tls")
        client = Client(
            parts.geturl(), security=security, timeout=_CONNECT_TIMEOUT_S, set_as_default=False
        )
    except (OSError, RuntimeError, TypeError) as error:
        raise SlidekinError(f"{address}: the scheduler cannot be reached: {error}") from error
    try:
        client.wait_for_workers(1, timeout=max(wait_s, _FIRST_WORKER_TIMEOUT_S))
    except TimeoutError:
        client.close()
        raise SlidekinError(f"{address}: no worker has joined; pass --wait SECONDS") from None
    return client


def limit_worker_threads() -> None:
    """Limit this process to the Dask worker's thread count, as workers may share a machine."""
    from distributed import get_worker

    os.environ.setdefault("SLIDEKIN_THREADS", str(get_worker().state.nthreads))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
