"""The routes that ask for an assistant turn. Each API gives a decoder and an encoder, and the rest is here."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from time import perf_counter
from typing import Generic

from gateway.apis.decoding import Decoded, Shown
from gateway.apis.endpoint import Endpoint
from gateway.apis.exchange import Exchange
from gateway.core.errors import GatewayError
from gateway.core.events import Event
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.generation.reply import Reply
from gateway.planning.plan import Plan


class Encoder(ABC):
    """Writes one reply in a client API's shape. `record.usage` is final in `end` and `whole`."""

    reply_id: str
    has_heartbeat = False

    def heartbeat(self) -> bytes:
        """An event that says only that the reply goes on."""
        raise NotImplementedError

    @abstractmethod
    def start(self) -> bytes: ...

    @abstractmethod
    def encode(self, events: Sequence[Event]) -> bytes: ...

    @abstractmethod
    def end(self) -> bytes: ...

    @abstractmethod
    def fail(self, error: GatewayError) -> bytes:
        """The end of a stream that broke after `start`."""

    def collect(self, events: Sequence[Event]) -> None:
        """In place of `encode`, for a reply that is not streamed."""
        self.encode(events)

    @abstractmethod
    def whole(self) -> Json:
        """What the events have added up to."""


class Delivery:
    """Takes one reply's events to the client, as a stream or whole."""

    encoder: Encoder

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._record = exchange.record
        self._is_streamed = False
        self._has_started = False

    def expect(self, encoder: Encoder) -> None:
        """Once there is a plan. A stream that a heartbeat has begun keeps its encoder."""
        if not self._has_started:
            self.encoder, self._record.reply_id = encoder, encoder.reply_id
            if encoder.has_heartbeat:
                self._exchange.heartbeat = lambda: self._start() + self.encoder.heartbeat()

    async def run(self, reply: Reply) -> None:
        self._is_streamed = reply.plan.turn.stream
        with reply:
            await reply.run(self._stream if self._is_streamed else self._collect)

    async def end(self) -> None:
        if self._is_streamed:
            await self._exchange.write(self.encoder.end(), last=True)
        elif self._record.prompt_text is None:
            await self._exchange.respond(self.encoder.whole())
        else:
            await self._exchange.respond(self.encoder.whole() | {"prompt_text": self._record.prompt_text})

    def _collect(self, events: list[Event]) -> None:
        if events:
            began = perf_counter()
            self.encoder.collect(events)
            self._record.own_seconds += perf_counter() - began

    def _stream(self, events: list[Event]) -> Awaitable[None] | None:
        began = perf_counter()
        data = self.encoder.encode(events) if self._has_started else self._start() + self.encoder.encode(events)
        self._record.own_seconds += perf_counter() - began
        return self._exchange.write_now(data) if data else None

    def _start(self) -> bytes:
        """It waits for vLLM's first event or a heartbeat, so that a refusal keeps its status."""
        if self._has_started:
            return b""
        self._has_started, self._exchange.error_event = True, self.encoder.fail
        return self.encoder.start()


class TurnEndpoint(Endpoint, Generic[Shown]):
    @abstractmethod
    def decode(self, body: Json, exchange: Exchange) -> Decoded[Shown]: ...

    @abstractmethod
    def encoder(self, shown: Shown, plan: Plan, record: Record) -> Encoder: ...

    async def answer(self, exchange: Exchange) -> None:
        delivery = Delivery(exchange)
        await delivery.run(await self.ask(await exchange.json(), exchange, delivery))
        await delivery.end()

    def ask(self, body: Json, exchange: Exchange, delivery: Delivery) -> Awaitable[Reply]:
        """No coroutine itself, since that would hold the request's text for as long as vLLM takes."""
        record, began = exchange.record, perf_counter()
        turn, shown = self.decode(body, exchange)
        record.own_seconds += perf_counter() - began
        if record.is_traced:
            record.messages = turn.messages
        if turn.stream:
            exchange.keep_alive()
        return self.pipeline.run(turn, record, lambda plan: delivery.expect(self.encoder(shown, plan, record)))
