"""What the two HTTP clients have in common: their interface, and the address that they talk to."""

import base64
import hashlib
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote, urlsplit

from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.settings import UpstreamSettings

# vLLM closes idle connections after 5 s without saying so.
KEEP_ALIVE_SECONDS = 4


@dataclass(frozen=True, slots=True)
class Encoded:
    """A request body that is not JSON."""

    data: bytes
    content_type: str


Body = Json | Encoded


@dataclass(frozen=True, slots=True)
class Whole:
    """An answer that has been read to its end."""

    data: bytes
    headers: dict[bytes, bytes]


class Response(Protocol):
    """A response whose headers have arrived. It must be released."""

    status: int
    headers: dict[bytes, bytes]  # with names in lower case

    async def pump(self, take: Callable[[bytes], bool]) -> bool:
        """Hand the body to `take` as it arrives, for as long as that returns True. It may be called outside the task.

        Returns False at the body's end. Raises ConnectionError if that breaks off, and whatever `take` raises.
        """

    def abort(self) -> None:
        """Make a waiting `pump`, and any later one, raise ConnectionError."""

    def release(self) -> None:
        """Keep the connection if the body was read to its end. Else close it, which makes vLLM stop generating."""


class Client(Protocol):
    async def send(self, path: str, body: bytes | None, headers: Mapping[str, str], fresh: bool) -> Response:
        """A GET, or with a body a POST. `fresh` asks for a new connection. Raises Unreachable or Dropped."""

    def close_idle(self, older_than: float = 0) -> None:
        """Close the connections that have been idle for so many seconds."""


async def read_all(response: Response) -> bytes:
    pieces = []

    def keep(piece: bytes) -> bool:
        pieces.append(piece)
        return True

    await response.pump(keep)
    return b"".join(pieces)


class Address:
    def __init__(
        self, upstream: UpstreamSettings, api_key: str, ip: str | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        """With an `ip`, it leads to that one address of the URL's name."""
        parts = urlsplit(upstream.url)
        authority = parts.netloc.rpartition("@")[2]
        is_https = parts.scheme == "https"
        self.server_name = parts.hostname or ""  # which a certificate must hold
        self.host = ip or self.server_name
        self.port = parts.port or (443 if is_https else 80)
        self.origin = f"{parts.scheme}://{authority}"  # without a password
        if ip:
            self.origin = f"{parts.scheme}://{f'[{ip}]' if ':' in ip else ip}:{self.port}"
        self.path_prefix = quote(parts.path, safe="/%:@")
        self.proxy = upstream.proxy
        self.unix_socket = str(upstream.unix_socket) if upstream.unix_socket else None
        self.name = f"unix:{self.unix_socket}" if self.unix_socket else self.origin + parts.path
        self.tls = tls or tls_context(upstream)
        self.needs_httpx = bool(upstream.proxy or upstream.unix_socket or upstream.client_certificate)
        self.headers = {
            "host": authority,
            "user-agent": "vllm-gateway",
            "content-type": "application/json",
            "accept-encoding": "identity",
        }
        if api_key:
            self.headers["authorization"] = f"Bearer {api_key}"
        elif parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            self.headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"


def certificate_files(upstream: UpstreamSettings) -> list[Path]:
    return [path for path in (upstream.client_certificate, upstream.client_key) if path]


def certificate_digest(upstream: UpstreamSettings) -> bytes:
    digest = hashlib.sha256()
    for path in certificate_files(upstream):
        with suppress(OSError):  # loading the certificate reports it
            digest.update(path.read_bytes())
    return digest.digest()


def tls_context(upstream: UpstreamSettings) -> ssl.SSLContext | None:
    if urlsplit(upstream.url).scheme != "https":
        return None
    context = ssl.create_default_context()
    if upstream.client_certificate:
        try:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(upstream.client_certificate, upstream.client_key, password="")
        except OSError as error:
            raise SetupError(
                f"cannot load the client_certificate {upstream.client_certificate} with its key, "
                f"which must be PEM files with no password: {error}"
            ) from None
    return context
