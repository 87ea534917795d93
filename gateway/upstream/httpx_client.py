"""The client for all but token streams, and for those too behind a proxy, a unix socket or a client certificate."""

import asyncio
import ssl
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from time import monotonic
from typing import cast

import httpx

from gateway.upstream import errors
from gateway.upstream.transport import KEEP_ALIVE_SECONDS, Address

_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE_SECONDS)
_NEVER_CONNECTED = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL, UnicodeError)


class HttpxResponse:
    def __init__(self, response: httpx.Response, on_release: Callable[["HttpxResponse"], None]) -> None:
        self.status = response.status_code
        self.headers = {name.lower(): value for name, value in response.headers.raw}
        self.headers.pop(b"content-encoding", None)  # httpx decodes the body
        self.complete = False
        self._response = response
        self._pieces = cast(AsyncGenerator[bytes, None], response.aiter_bytes())
        self._on_release = on_release
        self._aborted = False
        self._reading: asyncio.Timeout | None = None

    async def pump(self, take: Callable[[bytes], bool]) -> bool:
        while piece := await self._read():
            if not take(piece):
                return True
        return False

    async def _read(self) -> bytes:
        if self._aborted:
            raise ConnectionResetError
        try:
            async with asyncio.timeout(None) as self._reading:
                piece = await anext(self._pieces, b"")
        except (httpx.HTTPError, OSError):
            raise ConnectionResetError from None
        finally:
            self._reading = None
        self.complete = not piece
        return piece

    def abort(self) -> None:
        if self._reading and not self._aborted:
            self._reading.reschedule(0)
        self._aborted = True

    def release(self) -> None:
        self._on_release(self)

    async def aclose(self) -> None:
        await self._response.aclose()
        if not self._reading:
            await self._pieces.aclose()


class HttpxClient:
    """Keeps one transport for each connection: httpx's own pool takes time quadratic in the requests in flight."""

    def __init__(self, address: Address, connect_seconds: float) -> None:
        self._address = address
        # httpx would otherwise read the system's certificates for each transport, even for plain HTTP.
        self._tls = address.tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._extensions: dict[str, object] = {"timeout": {"connect": connect_seconds}}
        if address.host != address.server_name:
            self._extensions["sni_hostname"] = address.server_name
        self._idle: deque[tuple[float, httpx.AsyncHTTPTransport]] = deque()
        self._closing: set[asyncio.Task[None]] = set()

    async def send(self, path: str, body: bytes | None, headers: Mapping[str, str], fresh: bool) -> HttpxResponse:
        transport = self._idle.pop()[1] if self._idle and not fresh else self._new_transport()
        try:
            response = await transport.handle_async_request(self._request(path, body, headers))
        except BaseException as error:
            self._in_background(transport.aclose())
            if isinstance(error, Exception) and (lack := errors.lack_of_files(_first_cause(error))):
                raise lack from None
            if isinstance(error, _NEVER_CONNECTED):
                raise errors.Unreachable(_first_cause(error)) from None
            if isinstance(error, httpx.HTTPError | OSError):
                raise errors.Dropped() from None
            raise
        return HttpxResponse(response, lambda released: self._release(released, transport))

    def close_idle(self, older_than: float = 0) -> None:
        while self._idle and monotonic() - self._idle[0][0] >= older_than:
            _, transport = self._idle.popleft()
            self._in_background(transport.aclose())

    async def close(self) -> None:
        self.close_idle()
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _new_transport(self) -> httpx.AsyncHTTPTransport:
        address = self._address
        return httpx.AsyncHTTPTransport(
            verify=self._tls, limits=_ONE_CONNECTION, proxy=address.proxy, uds=address.unix_socket
        )

    def _request(self, path: str, body: bytes | None, headers: Mapping[str, str]) -> httpx.Request:
        address = self._address
        return httpx.Request(
            "GET" if body is None else "POST",
            address.origin + address.path_prefix + path,
            content=body,
            headers=address.headers | {name: value.strip() for name, value in headers.items()},
            extensions=self._extensions,
        )

    def _release(self, response: HttpxResponse, transport: httpx.AsyncHTTPTransport) -> None:
        async def hang_up() -> None:
            await response.aclose()
            await transport.aclose()

        if response.complete:
            self._idle.append((monotonic(), transport))
        else:
            self._in_background(hang_up())

    def _in_background(self, closing: Coroutine[None, None, None]) -> None:
        """Closing must also work for a task that has just been cancelled."""
        task = asyncio.create_task(closing)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


def _first_cause(error: BaseException) -> BaseException:
    """The operating system's error, from under those that httpx and its libraries wrap it in."""
    if isinstance(error, httpx.ConnectTimeout):
        return TimeoutError()
    while not getattr(error, "errno", None):
        inner = error.exceptions[-1] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
        if inner is None:
            break
        error = inner
    return error
