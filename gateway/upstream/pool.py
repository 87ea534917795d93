"""All the upstreams: which are healthy, and which one gets a request."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from time import monotonic
from typing import TypeVar

from gateway.core.errors import UpstreamError
from gateway.core.record import Observer, Record
from gateway.core.turn import Json
from gateway.settings import Settings, StartedUpstream
from gateway.upstream import errors
from gateway.upstream.server import Card, Server
from gateway.upstream.stream import EventStream

T = TypeVar("T")
Sender = Callable[[Server, dict[str, str], bool], Awaitable[T]]  # with headers, and on a new connection or not
log = logging.getLogger(__name__)

_RECHECK_SECONDS = 0.5
_ANOTHER_MAY_ANSWER = (404, 429, 500, 502, 503)
# A request that crashes the engine must not go on to crash every replica.
_MOST_FAILED_TRIES = 3


class Pool:
    def __init__(self, settings: Settings, observer: Observer) -> None:
        self.draining = False
        self._timeouts = settings.timeouts
        self._observer = observer
        self._started = {upstream.url for upstream in settings.upstreams if isinstance(upstream, StartedUpstream)}
        self._changed = asyncio.Event()
        self.servers = [
            Server(upstream.url, upstream.api_key or settings.upstream_api_key, settings.timeouts)
            for upstream in settings.upstreams
        ]

    async def close(self) -> None:
        for server in self.servers:
            server.close()

    def drain(self) -> None:
        """From now on nothing waits for an upstream to come up."""
        self.draining = True
        self.notify()

    def abandon(self) -> None:
        """End every unfinished request with an error."""
        for server in self.servers:
            server.abandon()

    def cards(self) -> dict[str, Card]:
        """Every model that an upstream listed when it last answered, with a context that fits all its replicas."""
        cards: dict[str, Card] = {}
        for server in self.servers:
            for name, card in server.cards.items():
                first = cards.get(name, card)
                shortest = min(filter(None, [first.context_length, card.context_length]), default=None)
                cards[name] = replace(first, context_length=shortest)
        return cards

    def can_serve(self, model: str) -> bool:
        return any(server.healthy and model in server.cards for server in self.servers)

    def is_worth_waiting_for(self, model: str) -> bool:
        since = monotonic() - self._timeouts.model_wait
        return any(model in s.cards and (s.healthy or s.last_healthy > since) for s in self.servers)

    def notify(self) -> None:
        """Have all who wait look again."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait_for(self, find: Callable[[], T], seconds: float) -> T | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (found := find()):
                    if self.draining:
                        raise errors.shutting_down()
                    await self._changed.wait()
                return found
        return None

    async def watch(self, on_check: Callable[[], None]) -> None:
        """Check each upstream for ever, each at its own pace."""
        await asyncio.gather(*(self._watch(server, on_check) for server in self.servers))

    async def stream(self, model: str, path: str, body: Json, record: Record) -> EventStream:
        """A stream whose first chunk has arrived."""
        return await self._send(
            model, record, lambda server, headers, fresh: server.stream(path, body, headers, fresh=fresh)
        )

    async def post(self, model: str, path: str, body: Json, record: Record, patience: float | None = None) -> bytes:
        patience = patience or self._timeouts.first_token
        return await self._send(
            model, record, lambda server, headers, fresh: server.fetch(path, body, headers, patience, fresh=fresh)
        )

    async def _send(self, model: str, record: Record, send: Sender[T]) -> T:
        try:
            return await self._with_failover(model, record, send)
        except (errors.Unreachable, errors.Dropped) as error:
            if isinstance(error, errors.Dropped) and self.can_serve(model):
                raise
            message, code = error.message, error.code  # its traceback is large, and thousands may be waiting
        if not await self.wait_for(lambda: self.can_serve(model), self._timeouts.model_wait):
            raise UpstreamError(502, message, code=code)
        record.retries += 1
        return await self._with_failover(model, record, send)

    async def _with_failover(self, model: str, record: Record, send: Sender[T]) -> T:
        headers = {"x-request-id": record.request_id, **record.upstream_headers}
        servers = [server for server in self.servers if model in server.cards]
        if not servers:
            raise UpstreamError(503, f"No upstream serves {model!r} any more.", code="model_unavailable")
        if len(servers) > 1:
            servers.sort(key=lambda server: (not server.healthy, server.in_flight, server.last_used))
        failures: list[UpstreamError] = []
        for server in servers:
            # A second try is for a connection that the server closed just as we reused it.
            for is_second in (False, True):
                record.retries += bool(failures)
                try:
                    return await send(server, headers, is_second)
                except UpstreamError as error:
                    if error.status not in _ANOTHER_MAY_ANSWER:
                        raise
                    failures.append(error)
                    if is_second and isinstance(error, errors.Dropped):
                        server.healthy = False  # a dying process takes connections for a moment longer
                    if sum(isinstance(f, errors.Broken) or f.status == 500 for f in failures) >= _MOST_FAILED_TRIES:
                        raise
                    if not isinstance(error, errors.Broken) or (server is not servers[-1] and servers[-1].healthy):
                        break
        # What a server said tells more than that another one is down.
        raise next((f for f in failures if not isinstance(f, errors.Broken | errors.Unreachable)), failures[-1])

    async def _watch(self, server: Server, on_check: Callable[[], None]) -> None:
        reported = False if server.url in self._started else None  # that it is down at first is no news
        while True:
            try:
                await server.check()
                if not reported:
                    log.info("vLLM at %s serves %s", server.url, ", ".join(server.cards) or "no model")
            except UpstreamError as error:
                if reported is not False and not self.draining:
                    log.warning("waiting for vLLM at %s: %s", server.url, error.message)
            reported = bool(server.healthy)
            self._observer.upstream_checked(server.url, reported)
            on_check()
            self.notify()
            await asyncio.sleep(min(_RECHECK_SECONDS, self._timeouts.health_check))
            waited = _RECHECK_SECONDS
            while server.healthy and waited < self._timeouts.health_check:  # a request may find it down meanwhile
                await asyncio.sleep(_RECHECK_SECONDS)
                waited += _RECHECK_SECONDS
