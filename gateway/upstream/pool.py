"""All the upstreams: which are healthy, and which one gets a request."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import aiohttp

from gateway.core.errors import UpstreamError
from gateway.core.record import Observer, Record
from gateway.core.turn import Json
from gateway.settings import Settings
from gateway.upstream.server import Card, Server
from gateway.upstream.stream import EventStream

T = TypeVar("T")
log = logging.getLogger(__name__)

# vLLM closes idle connections after 5 s without saying so.
_KEEP_ALIVE_SECONDS = 4


class Pool:
    def __init__(self, settings: Settings, observer: Observer) -> None:
        self._timeouts = settings.timeouts
        self._observer = observer
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=settings.timeouts.connect),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding",),
        )
        self.servers = [
            Server(self._session, upstream.url, upstream.api_key or settings.upstream_api_key, settings.timeouts)
            for upstream in settings.upstreams
        ]

    async def close(self) -> None:
        await self._session.close()

    def cards(self) -> dict[str, Card]:
        """Every model that an upstream listed when it last answered."""
        return {name: card for server in self.servers for name, card in server.cards.items()}

    def can_serve(self, model: str) -> bool:
        return any(server.healthy and model in server.cards for server in self.servers)

    async def watch(self, on_check: Callable[[], None]) -> None:
        """Check each upstream for ever, each at its own pace."""
        await asyncio.gather(*(self._watch(server, on_check) for server in self.servers))

    async def stream(self, model: str, path: str, body: Json, record: Record) -> EventStream:
        """A stream whose first chunk has arrived."""
        return await self._with_failover(model, record, lambda server, headers: server.stream(path, body, headers))

    async def post(self, model: str, path: str, body: Json, record: Record, patience: float | None = None) -> bytes:
        patience = patience or self._timeouts.first_token
        return await self._with_failover(
            model, record, lambda server, headers: server.fetch(path, body, headers, patience)
        )

    async def _with_failover(
        self, model: str, record: Record, send: Callable[[Server, dict[str, str]], Awaitable[T]]
    ) -> T:
        headers = {"x-request-id": record.request_id, **record.upstream_headers}
        servers = [server for server in self.servers if model in server.cards]
        if not servers:
            raise UpstreamError(503, f"No upstream serves {model!r} any more.", code="model_unavailable")
        servers.sort(key=lambda server: (not server.healthy, server.in_flight))
        # A lone server gets a second try, for a connection that it closed just as we reused it.
        *earlier, last = servers if len(servers) > 1 else servers * 2
        for server in earlier:
            try:
                return await send(server, headers)
            except UpstreamError as error:
                if error.status not in (500, 502, 503):
                    raise
                record.retries += 1
        return await send(last, headers)

    async def _watch(self, server: Server, on_check: Callable[[], None]) -> None:
        while True:
            was_healthy = server.healthy
            try:
                await server.check()
                server.healthy = True
                if not was_healthy:
                    log.info("vLLM at %s serves %s", server.url, ", ".join(server.cards) or "no model")
            except UpstreamError as error:
                server.healthy = False
                if was_healthy is not False:
                    log.warning("waiting for vLLM at %s: %s", server.url, error.message)
            self._observer.upstream_checked(server.url, server.healthy)
            on_check()
            await asyncio.sleep(
                self._timeouts.health_check if server.healthy else min(0.5, self._timeouts.health_check)
            )
