"""The client for token streams. httpx would triple the CPU time that the gateway spends on reading a token."""

import asyncio
import socket
from collections import deque
from collections.abc import Mapping
from time import monotonic

from gateway.upstream import errors
from gateway.upstream.connection import Connection
from gateway.upstream.transport import KEEP_ALIVE_SECONDS, Address

_DNS_SECONDS = 10


class StreamClient:
    def __init__(self, address: Address, connect_seconds: float) -> None:
        self._address = address
        self._connect_seconds = connect_seconds
        self._headers = _header_lines(address.headers)
        self._idle: deque[Connection] = deque()
        self._ips: list[str] = []  # those that failed come last
        self._dns_expires = 0.0

    async def send(self, path: str, body: bytes | None, headers: Mapping[str, str], fresh: bool) -> Connection:
        try:
            connection = (None if fresh else self._take_idle()) or await self._connect()
        except (OSError, UnicodeError) as error:
            raise errors.lack_of_files(error) or errors.Unreachable(error) from None
        try:
            await connection.request(self._message(path, body, headers))
        except BaseException as error:
            connection.abort()
            if isinstance(error, ConnectionError):
                raise errors.Dropped() from None
            raise
        return connection

    def close_idle(self, older_than: float = 0) -> None:
        while self._idle and monotonic() - self._idle[0].idle_since >= older_than:
            self._idle.popleft().abort()

    def _message(self, path: str, body: bytes | None, headers: Mapping[str, str]) -> bytes:
        """Header values must be printable."""
        head = f"{self._address.path_prefix}{path} HTTP/1.1\r\n{self._headers}{_header_lines(headers)}"
        if body is None:
            return f"GET {head}\r\n".encode()
        return f"POST {head}content-length: {len(body)}\r\n\r\n".encode() + body

    def _take_idle(self) -> Connection | None:
        self.close_idle(KEEP_ALIVE_SECONDS)
        while self._idle:
            connection = self._idle.pop()
            if connection.reusable:
                return connection
            connection.abort()
        return None

    async def _connect(self) -> Connection:
        if monotonic() > self._dns_expires or not self._ips:
            await self._resolve()
        *earlier, last = self._ips
        for ip in earlier:
            try:
                return await self._connect_to(ip)
            except OSError:
                self._ips.sort(key=ip.__eq__)
        try:
            return await self._connect_to(last)
        except OSError:
            self._dns_expires = 0  # the server may have moved
            raise

    async def _resolve(self) -> None:
        """Known addresses keep their order, or a silent one would cost its timeout again and again."""
        self._dns_expires = monotonic() + _DNS_SECONDS
        address = self._address
        found = await asyncio.get_running_loop().getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        current = [str(entry[4][0]) for entry in found]
        known = [ip for ip in self._ips if ip in current]
        self._ips = list(dict.fromkeys(known + current))

    async def _connect_to(self, ip: str) -> Connection:
        address = self._address
        async with asyncio.timeout(self._connect_seconds):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(self._idle.append),
                ip,
                address.port,
                ssl=address.tls,
                server_hostname=address.server_name if address.tls else None,
            )
        return connection


def _header_lines(headers: Mapping[str, str]) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
