"""The connections to one upstream."""

import asyncio
import base64
import socket
import ssl
from collections import deque
from time import monotonic
from urllib.parse import quote, unquote, urlsplit

from gateway.upstream.http import Connection

# vLLM closes idle connections after 5 s without saying so.
_KEEP_ALIVE_SECONDS = 4
_ADDRESS_SECONDS = 10


class Connections:
    def __init__(self, url: str, api_key: str | None, connect_seconds: float) -> None:
        parts = urlsplit(url)
        address = parts.netloc.rpartition("@")[2]
        self.url = f"{parts.scheme}://{address}{parts.path}"  # without a password, so fit for logs and labels
        self._host, self._port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._prefix = quote(parts.path, safe="/%:@")
        self._connect_seconds = connect_seconds
        self._idle: deque[Connection] = deque()
        self._addresses: list[str] = []
        self._resolved = 0.0
        self._headers = f"host: {address}\r\nuser-agent: vllm-gateway\r\ncontent-type: application/json\r\n"
        if api_key:
            self._headers += f"authorization: Bearer {api_key}\r\n"
        elif parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers += f"authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"

    def message(self, path: str, body: bytes | None, headers: dict[str, str]) -> bytes:
        """A GET, or with a body a POST. Header values must be printable."""
        own = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        method, length = ("GET", "") if body is None else ("POST", f"content-length: {len(body)}\r\n")
        return f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}{own}{length}\r\n".encode() + (body or b"")

    async def acquire(self, fresh: bool) -> Connection:
        """Raises OSError when none can be had. `fresh` is for when a kept one may have gone stale."""
        now = monotonic()
        while self._idle and now - self._idle[0].idle_since > _KEEP_ALIVE_SECONDS:
            self._idle.popleft().close()
        while self._idle and not fresh:
            if (connection := self._idle.pop()).reusable:
                return connection
            connection.close()
        return await self._connect()

    def release(self, connection: Connection, keep: bool = True) -> None:
        if keep and connection.reusable:
            connection.idle_since = monotonic()
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _connect(self) -> Connection:
        if not self._addresses or monotonic() - self._resolved > _ADDRESS_SECONDS:
            self._resolved = monotonic()
            found = await asyncio.get_running_loop().getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            self._addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        *earlier, last = addresses = self._addresses
        for address in earlier:
            try:
                return await self._connect_to(address)
            except OSError:
                self._addresses = [*(other for other in addresses if other != address), address]
        try:
            return await self._connect_to(last)
        except OSError:
            self._addresses = []  # the server may have moved
            raise

    async def _connect_to(self, address: str) -> Connection:
        loop, name = asyncio.get_running_loop(), self._host if self._tls else None
        async with asyncio.timeout(self._connect_seconds):
            _, connection = await loop.create_connection(
                Connection, address, self._port, ssl=self._tls, server_hostname=name
            )
        return connection
