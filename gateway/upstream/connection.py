"""One HTTP/1.1 connection of the stream client. httptools does the parsing."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import cast

import httptools

_MOST_BUFFERED = 256 * 1024


class Connection(asyncio.Protocol):
    """Carries one request at a time, and is that request's Response. What is not HTTP raises ConnectionError."""

    def __init__(self, on_idle: Callable[["Connection"], None]) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.idle_since = 0.0
        self._on_idle = on_idle
        self._loop = asyncio.get_running_loop()
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append  # for the parser
        self._parser = httptools.HttpResponseParser(self)
        self._transport: asyncio.Transport
        self._buffered = 0
        self._waiter: asyncio.Future[bool | Exception] | None = None
        self._take: Callable[[bytes], bool] | None = None  # while `pump` waits
        self._closed = False
        self._complete = True
        self._keep_alive = False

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
            await self._more_data()

    async def pump(self, take: Callable[[bytes], bool]) -> bool:
        while not self._pieces or take(self._unread()):
            if self._complete:
                return False
            self._take = take
            try:
                outcome = await self._more_data()
                if isinstance(outcome, Exception):
                    raise outcome
                if outcome:
                    break
            finally:
                self._take = None
                outcome = False  # its traceback refers back to this frame
        return True

    def abort(self) -> None:
        self._closed = True
        self._transport.abort()
        self._wake()

    def release(self) -> None:
        if self.reusable:
            self.idle_since = monotonic()
            self._on_idle(self)
        else:
            self.abort()

    def _unread(self) -> bytes:
        data = b"".join(self._pieces)
        self._pieces.clear()
        if self._buffered > _MOST_BUFFERED and not self._transport.is_closing():
            self._transport.resume_reading()
        self._buffered = 0
        return data

    def _more_data(self) -> asyncio.Future[bool | Exception]:
        """Its result is whether `take` has had enough, or what it raised."""
        if self._closed:
            raise ConnectionResetError
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self, outcome: bool | Exception = False) -> None:
        waiter, self._waiter, self._take = self._waiter, None, None
        if waiter and not waiter.done():
            waiter.set_result(outcome)

    # What follows is called by asyncio and by the parser.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.abort()
        pieces = self._pieces
        # Right here, to spare each token the waking of a task. At the body's end, that has to wake anyway.
        if self._take and pieces and not self._complete:
            try:
                if not self._take(pieces.pop() if len(pieces) == 1 else self._unread()):
                    self._wake(True)
            except Exception as error:
                self._wake(error)
            return
        if pieces:
            self._buffered += len(data)
            if self._buffered > _MOST_BUFFERED and not self._transport.is_closing():
                self._transport.pause_reading()  # so that a slow client holds vLLM back, and fills no memory here
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        has_length = b"content-length" in self.headers or b"transfer-encoding" in self.headers
        if self.status and not (has_length or exc or self._closed):
            self._complete = True  # a body with no stated length ends with its connection
        self._closed = True
        del self._parser  # it refers back to this object
        self._wake()

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a response that nothing asked for")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self.status, self._keep_alive = status, self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)
