"""One HTTP/1.1 connection. httptools parses; a general client's layers on top would be paid for with every token."""

import asyncio
from typing import cast

import httptools

_MOST_BUFFERED = 256 * 1024


class Connection(asyncio.Protocol):
    """Carries one request at a time. A broken connection, or a response that is not HTTP, raises ConnectionError."""

    def __init__(self) -> None:
        self.status = 0
        self.idle_since = 0.0
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._transport: asyncio.Transport
        self._pieces: list[bytes] = []
        self._buffered = 0
        self._waiter: asyncio.Future[None] | None = None
        self._closed = False
        self._complete = True
        self._keep_alive = False
        self._has_length = False

    @property
    def reusable(self) -> bool:
        return self._complete and self._keep_alive and not (self._pieces or self._closed)

    async def request(self, data: bytes) -> None:
        """Send a request, and wait for the status."""
        self.status, self._complete = 0, False
        if self._closed or self._transport.is_closing():
            raise ConnectionResetError
        self._transport.write(data)
        while not self.status:
            await self._news()

    async def read(self) -> bytes:
        """All of the body that has arrived; empty at its end."""
        pieces = self._pieces
        while not pieces:
            if self._complete:
                return b""
            await self._news()
        data = b"".join(pieces)
        pieces.clear()
        if self._buffered > _MOST_BUFFERED and not self._transport.is_closing():
            self._transport.resume_reading()
        self._buffered = 0
        return data

    async def read_all(self) -> bytes:
        pieces = []
        while piece := await self.read():
            pieces.append(piece)
        return b"".join(pieces)

    def close(self) -> None:
        self._closed = True
        self._transport.abort()
        self._wake()

    def _news(self) -> asyncio.Future[None]:
        if self._closed:
            raise ConnectionResetError
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    # What follows is called by asyncio and by the parser.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        # A body with no stated length ends with its connection.
        self._complete = self._complete or bool(self.status and not (self._has_length or exc or self._closed))
        self._closed = True
        del self._parser  # it refers back to this object
        self._wake()

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a response that nothing asked for")
        self._has_length = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self._has_length = self._has_length or name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self._keep_alive = status, self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self._pieces.append(body)
        self._buffered += len(body)
        if self._buffered > _MOST_BUFFERED:
            self._transport.pause_reading()  # so that a slow client holds vLLM back, and fills no memory here

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)
