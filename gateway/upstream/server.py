"""One vLLM server, or a router in front of several."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

import orjson

from gateway.core.errors import UpstreamError
from gateway.core.turn import Json
from gateway.settings import Timeouts
from gateway.upstream import errors
from gateway.upstream.connections import Connections
from gateway.upstream.http import Connection
from gateway.upstream.stream import EventStream

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Card:
    """An entry of /v1/models."""

    name: str
    root: str
    parent: str | None
    context_length: int | None


@dataclass(eq=False, slots=True)
class _Wait:
    """For a whole answer, or for a stream's headers."""

    deadline: asyncio.Timeout
    since: float
    imposed: UpstreamError | None = None

    @property
    def silent_seconds(self) -> float:
        return monotonic() - self.since

    def fail(self, error: UpstreamError) -> None:
        if not self.deadline.expired():
            self.imposed = error
            self.deadline.reschedule(0)


class Server:
    def __init__(self, url: str, api_key: str | None, timeouts: Timeouts) -> None:
        self._connections = Connections(url, api_key, timeouts.connect)
        self.url = self._connections.url
        self.cards: dict[str, Card] = {}
        self.healthy: bool | None = None  # None before the first check
        self.seen = False
        self.last_healthy = self.last_used = 0.0
        self.in_flight = 0
        self._streams: set[EventStream] = set()
        self._waits: set[_Wait] = set()
        self._abandoned = False
        self._timeouts = timeouts

    def close(self) -> None:
        self._connections.close()

    async def check(self) -> None:
        """Find out `healthy` and `cards` anew. Raises UpstreamError when the server cannot answer requests."""
        patience = self._timeouts.connect * 2
        try:
            self.cards = await self._within(patience, self._read_cards())
        except UpstreamError as error:
            self.healthy = False
            # After a SIGTERM vLLM stops listening, and leaves its requests open and silent for ever.
            # One that is only slow to answer may be busy, and its requests may be in its queue.
            if isinstance(error, errors.Unreachable) and error.is_down and monotonic() - self.last_healthy > patience:
                for request in self._unfinished():
                    if request.silent_seconds > patience:
                        request.fail(errors.broken("went down in mid-answer"))
            raise
        self.healthy, self.seen, self.last_healthy = True, True, monotonic()

    def abandon(self) -> None:
        self._abandoned = True
        for request in self._unfinished():
            request.fail(errors.shutting_down())

    async def fetch(
        self, path: str, body: Json | None, headers: dict[str, str], patience: float, *, fresh: bool = False
    ) -> bytes:
        self.in_flight += 1
        self.last_used = monotonic()
        try:
            return await self._within(patience, self._fetch(path, body, headers, fresh))
        finally:
            self.in_flight -= 1

    async def stream(self, path: str, body: Json, headers: dict[str, str], *, fresh: bool = False) -> EventStream:
        self.in_flight += 1
        self.last_used = monotonic()
        try:
            connection = await self._within(self._timeouts.first_token, self._send(path, body, headers, fresh))
        except BaseException:
            self.in_flight -= 1
            raise
        stream = EventStream(connection, self._timeouts, _choices(body), self._release)
        self._streams.add(stream)
        try:
            await stream.begin()
        except BaseException:
            stream.close()
            raise
        return stream

    def _unfinished(self) -> list[EventStream | _Wait]:
        return [*self._streams, *self._waits]

    def _release(self, stream: EventStream) -> None:
        self.in_flight -= 1
        self._streams.remove(stream)
        self._connections.release(stream.connection)

    async def _read_cards(self) -> dict[str, Card]:
        try:
            await self._fetch("/health", None, {}, fresh=True)
        except UpstreamError as error:
            if error.status != 404:  # a proxy may pass /v1 alone
                raise
        try:
            cards = map(_card, orjson.loads(await self._fetch("/v1/models", None, {}, fresh=True))["data"])
            return {card.name: card for card in cards}
        except (ValueError, KeyError, TypeError):
            raise errors.broken("sent a model list that cannot be read") from None

    async def _within(self, seconds: float, work: Awaitable[T]) -> T:
        self._waits.add(wait := _Wait(asyncio.timeout(seconds), monotonic()))
        try:
            async with wait.deadline:
                return await work
        except TimeoutError:
            raise wait.imposed or errors.timed_out(seconds) from None
        finally:
            self._waits.remove(wait)

    async def _fetch(self, path: str, body: Json | None, headers: dict[str, str], fresh: bool) -> bytes:
        connection = await self._send(path, body, headers, fresh)
        try:
            return await connection.read_all()
        except ConnectionError:
            raise errors.broken("closed the connection in mid-answer") from None
        finally:
            self._connections.release(connection, keep=not fresh)

    async def _send(self, path: str, body: Json | None, headers: dict[str, str], fresh: bool) -> Connection:
        """A connection on which a 200 has begun. The caller releases it."""
        if self._abandoned:
            raise errors.shutting_down()
        message = self._connections.message(path, None if body is None else orjson.dumps(body), headers)
        try:
            connection = await self._connections.acquire(fresh)
        except OSError as error:
            self.healthy = False
            raise errors.Unreachable(error) from None
        try:
            await connection.request(message)
            if connection.status == 200:
                return connection
            raise self._clarified(errors.from_response(connection.status, await connection.read_all()), body or {})
        except BaseException as error:
            self._connections.release(connection)
            if isinstance(error, ConnectionError):
                raise errors.Dropped() from None
            raise

    def _clarified(self, error: UpstreamError, body: Json) -> UpstreamError:
        """vLLM blames max_tokens for a prompt that exactly fills the context."""
        card = self.cards.get(body.get("model", ""))
        if "max_tokens must be at least 1, got 0" in error.message and body.get("max_tokens") != 0 and card:
            message = (
                f"This model's maximum context length is {card.context_length} tokens, "
                f"and the prompt has {card.context_length}, which leaves no room for an answer."
            )
            return UpstreamError(400, message, code="context_length_exceeded", param="prompt")
        return error


def _card(entry: Json) -> Card:
    name, root, parent, length = entry["id"], entry.get("root"), entry.get("parent"), entry.get("max_model_len")
    return Card(str(name), str(root or name), str(parent) if parent else None, int(length) if length else None)


def _choices(body: Json) -> int:
    """How many a whole answer has: `n` for each prompt."""
    prompt, n = body.get("prompt"), body.get("n")
    is_batch = isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)
    return (n if isinstance(n, int) else 1) * (len(body["prompt"]) if is_batch else 1)
