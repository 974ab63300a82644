"""Taking requests in, within bounds on their number, their size and the memory that they hold."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.exceptions import HTTPException
from starlette.requests import Request

from shieldwall.errors import InputError
from shieldwall.serve.settings import ServerSettings

# The requests in progress hold at most this many bodies of the largest size.
FULL_BODIES = 8
STALL_SECONDS = 30
WINDOW_BITS = {"gzip": zlib.MAX_WBITS + 16, "deflate": zlib.MAX_WBITS}


class Intake:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._limit = settings, int(settings.max_body * 2**20)
        self.requests = self._bytes = 0

    @asynccontextmanager
    async def admitted(self, request: Request) -> AsyncIterator[bytearray]:
        """The unpacked body, with a place in the queue until the block ends."""
        self._require_small(int(request.headers.get("content-length", 0)))
        if self.requests >= self._settings.max_queue:
            raise _busy(f"The queue is full, at {self.requests} requests (--max-queue).")
        body = bytearray()
        self.requests += 1
        try:
            await self._read(request, body)
            yield body
        finally:
            self.requests -= 1
            self._bytes -= len(body)

    async def _read(self, request: Request, body: bytearray) -> None:
        encoding = request.headers.get("content-encoding", "").lower() or "identity"
        if encoding not in ("identity", *WINDOW_BITS):
            raise HTTPException(415, f"Content-Encoding must be gzip, deflate or absent, not {encoding!r}.")
        unpacker = None if encoding == "identity" else zlib.decompressobj(WINDOW_BITS[encoding])
        received, more = 0, True
        while more:
            chunk, more = await _next_chunk(request)
            received += len(chunk)
            if unpacker:
                try:
                    chunk = unpacker.decompress(chunk, self._limit - len(body) + 1)
                except zlib.error as error:
                    raise InputError(f"The body is not valid {encoding}: {error}.") from None
            self._require_small(max(received, len(body) + len(chunk)))
            if unpacker and (unpacker.unused_data or not (more or unpacker.eof)):
                raise InputError(f"The body must be one whole {encoding} stream, but it is cut short or goes on.")
            if self._bytes + len(chunk) > FULL_BODIES * self._limit:
                raise _busy(f"The queue is full, at {FULL_BODIES * self._settings.max_body:g} MiB of requests.")
            self._bytes += len(chunk)
            body += chunk

    def _require_small(self, size: int) -> None:
        if size > self._limit:
            limit = f"{self._settings.max_body:g} MiB (--max-body)"
            raise HTTPException(413, f"The body, as sent or unpacked, is over the limit of {limit}. Send less at once.")


async def _next_chunk(request: Request) -> tuple[bytes, bool]:
    """Some of the body, and whether more follows."""
    try:
        async with asyncio.timeout(STALL_SECONDS):
            message = await request.receive()
    except TimeoutError:
        cause = f"The body stalled for {STALL_SECONDS} seconds. Is Content-Length too large?"
        raise HTTPException(408, cause, {"Connection": "close"}) from None
    if message["type"] == "http.disconnect":
        raise InputError("The client left before the end of the body.")
    return message.get("body", b""), message.get("more_body", False)


def _busy(cause: str) -> HTTPException:
    return HTTPException(429, f"{cause} Try again shortly.", {"Retry-After": "1"})
