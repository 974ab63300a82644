"""One HTTP connection, on uvicorn's fast parser with two gaps closed.

It would keep headers of any length, before any token is checked. And it would drop the body of a request that offers
to upgrade to HTTP/2, as those of Java's client do.
"""

import re

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 2**16
OFFERS_UPGRADE = re.compile(rb"\r\nupgrade:", re.IGNORECASE)


class _SlowConnection(H11Protocol):
    def _unsupported_upgrade_warning(self) -> None:
        """Declining is normal. uvicorn would tell the operator to install WebSockets, on every request."""


class Connection(HttpToolsProtocol):
    _header_bytes = 0
    """Received since the parser last gave the app anything."""

    def data_received(self, data: bytes) -> None:
        if self.cycle is None and not self._header_bytes and OFFERS_UPGRADE.search(data):
            self._hand_to_slow_parser(data)
            return
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {MAX_HEADER_BYTES // 2**10} KiB.")

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def _hand_to_slow_parser(self, data: bytes) -> None:
        successor = _SlowConnection(self.config, self.server_state, self.app_state)
        self.connections.discard(self)
        self.transport.set_protocol(successor)
        successor.connection_made(self.transport)
        successor.data_received(data)
