"""Host, origin and token checks, and the security headers of every response."""

import hashlib
import secrets
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from slidekin.core.errors import SlidekinError
from slidekin.server.errors import make_error_response

MIN_TOKEN_LENGTH = 16
_OPENSEADRAGON_STYLE_HASH = "sha256-9xTiqzfwFaL2SGb1rmr8gysEwVVjIvqWAgmZgqFqpEE="
"""The hash of the only inline style that OpenSeadragon adds to a page."""
_CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' '{_OPENSEADRAGON_STYLE_HASH}'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY.encode()),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


@dataclass(frozen=True, slots=True)
class Access:
    """The access policy. The default is loopback only; ``exposed`` allows other machines."""

    token: str | None = None
    exposed: bool = False
    names: frozenset[str] = frozenset()

    @classmethod
    def from_host(cls, host: str, token: str | None = None, names: Iterable[str] = ()) -> Access:
        """Return the policy for a server bound to ``host``, with the additional host ``names``.

        Unless the server is reachable on loopback only, a token is required. One is generated if
        ``token`` is empty.
        """
        if token and not (
            len(token) >= MIN_TOKEN_LENGTH and token.isascii() and token.isprintable()
        ):
            raise SlidekinError(f"a token must be {MIN_TOKEN_LENGTH} or more ASCII characters")
        host_names = {name.lower() for name in names}
        if _is_loopback(host) and not host_names:
            return cls(token or None)
        host_names |= {host.lower(), socket.gethostname().lower()}
        return cls(token or secrets.token_urlsafe(24), True, frozenset(host_names))

    @property
    def cookie_name(self) -> str:
        """A name that depends on the token, since cookies are shared between ports."""
        return f"slidekin-{hashlib.sha256(str(self.token).encode()).hexdigest()[:8]}"

    @property
    def cookie_value(self) -> str:
        """A hash of the token, which unlike the token never needs quoting."""
        return hashlib.sha256(f"session:{self.token}".encode()).hexdigest()

    def accepts_host(self, host: str) -> bool:
        """Return whether the Host header ``host`` is allowed. This prevents DNS rebinding."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return _is_loopback(name) or (
            self.exposed and (name in self.names or bool(_parse_ip_address(name)))
        )

    def is_authorized(self, request: HTTPConnection) -> bool:
        """Return whether ``request`` has the token or its cookie, or no token is required."""
        if self.token is None:
            return True
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return secrets.compare_digest(token.encode(), self.token.encode())
        cookie = request.cookies.get(self.cookie_name, "")
        return secrets.compare_digest(cookie.encode(), self.cookie_value.encode())


class SecurityMiddleware:
    """Enforces ``access``. The page and the schema contain no archive data and need no token."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = headers = [*message["headers"], *_SECURITY_HEADERS]
                if all(name != b"cache-control" for name, _ in headers):
                    headers.append((b"cache-control", b"no-store"))
            await send(message)

        error_response = (
            None if scope["type"] == "lifespan" else self._check_request(HTTPConnection(scope))
        )
        await (error_response or self._app)(scope, receive, send_with_headers)

    def _check_request(self, request: HTTPConnection) -> ASGIApp | None:
        """Return an error response if ``request`` is not allowed, or else None."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self._access.accepts_host(host):
            return make_error_response(400, "the Host header is not allowed; see --allow-host")
        if origin not in (None, f"http://{host}", f"https://{host}"):
            return make_error_response(403, "cross-site requests are not allowed")
        if not request.scope["path"].startswith("/api"):
            return None
        # Browsers send no Origin for an image or a link on another site's page.
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return make_error_response(403, "cross-site requests are not allowed")
        if not self._access.is_authorized(request):
            challenge = {"WWW-Authenticate": "Bearer"}
            return make_error_response(
                401, "the token that the server printed at start-up is required", challenge
            )
        return None


def _parse_ip_address(name: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _parse_ip_address(name)
    return address.is_loopback if address else name.lower() == "localhost"
