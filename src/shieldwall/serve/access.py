"""Who may ask: whoever has the token, or without one, any program but a web page."""

import hashlib
import hmac
import ipaddress
import re
from functools import lru_cache

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from shieldwall.serve.refusals import refusal
from shieldwall.serve.settings import ServerSettings

# Probes carry no credentials, and these tell nothing about the model.
OPEN_PATHS = ("/v2/health/live", "/v2/health/ready")


class Guarded:
    """Middleware that refuses a request before any of its body is read."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app, self._settings = app, settings
        self._token = _digest(settings.token.get_secret_value().encode()) if settings.token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = None
        if scope["type"] == "http" and scope["path"].removeprefix(scope.get("root_path", "")) not in OPEN_PATHS:
            headers = dict(scope["headers"])
            refused = _check_token(headers, self._token) if self._token else self._check_browser(headers, scope)
        await (refused or self._app)(scope, receive, send)

    def _check_browser(self, headers: dict[bytes, bytes], scope: Scope) -> Response | None:
        """Any page can make its visitor's browser post to loopback, and read the answer by rebinding its own name."""
        origin = headers.get(b"origin", b"").decode("latin-1").lower()
        if origin and origin not in self._settings.allow_origins:
            return refusal(403, f"Pages from {origin!r} may not call this server. Its operator can --allow-origin.")
        host = re.sub(r":\d*$", "", headers.get(b"host", b"").decode("latin-1")).lower()
        if host in ("", "localhost", *self._settings.allow_hosts) or _address(host.strip("[]")):
            return None
        arrived_at = _address((scope.get("server") or [""])[0])
        if arrived_at and arrived_at.is_loopback:
            return refusal(403, f"This server is not {host!r}. Call it as localhost, or its operator can --allow-host.")
        return None


def _check_token(headers: dict[bytes, bytes], expected: bytes) -> Response | None:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer":
        cause = "This server needs a token. Send the header `Authorization: Bearer TOKEN`."
    elif not hmac.compare_digest(_digest(token.strip()), expected):
        cause = "The bearer token is wrong."
    else:
        return None
    return refusal(401, cause, {"WWW-Authenticate": "Bearer"})


def _digest(token: bytes) -> bytes:
    """Of one length, so that the time to compare does not tell the token's."""
    return hashlib.sha256(token).digest()


@lru_cache(maxsize=64)
def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
