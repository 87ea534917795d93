"""What every client API shares: the life of a request, from its body to its record."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from time import perf_counter

import orjson
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from gateway.apis.errors import error_headers, openai_error
from gateway.apis.exchange import ClientLeft, Exchange
from gateway.apis.loggable import holds_no_request_text
from gateway.core.answer import Answer
from gateway.core.errors import GatewayError, UpstreamError
from gateway.core.events import Event
from gateway.core.keys import Admission
from gateway.core.record import CLIENT_LEFT, Record
from gateway.core.turn import Json, Turn
from gateway.pipeline import Pipeline
from gateway.planning.plan import Plan

log = logging.getLogger(__name__)

DONE = b"data: [DONE]\n\n"


def sse(payload: Json) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(payload)


class Endpoint(ABC):
    """An ASGI application for one route."""

    api: str  # its name in metrics and logs
    path: str
    methods: tuple[str, ...] = ("POST",)
    shapes: tuple[type[BaseModel], ...] = ()  # of its body, for /openapi.json
    media_type = "application/json"

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.settings = pipeline.settings

    @abstractmethod
    async def answer(self, exchange: Exchange) -> None: ...

    def error_body(self, error: GatewayError) -> Json:
        return openai_error(error)

    def error_event(self, error: GatewayError) -> bytes:
        """The end of a stream that failed before it had an encoder."""
        return sse(self.error_body(error)) + DONE

    def fails_in_stream(self, error: GatewayError, exchange: Exchange) -> bool:
        return exchange.streaming

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(self.api, self.settings, scope, receive, send)
        try:
            await self._answer_or_fail(exchange)
        except ClientLeft:
            exchange.record.status = CLIENT_LEFT
        except asyncio.CancelledError:
            exchange.record.status = CLIENT_LEFT
            task = asyncio.current_task()
            if not (exchange.client_left and task and task.uncancel() == 0):
                raise
        finally:
            exchange.close()
            self.pipeline.observer.request_ended(exchange.record)

    async def _answer_or_fail(self, exchange: Exchange) -> None:
        try:
            if (key := exchange.record.key) and key.quota:
                exchange.record.admission = Admission(key.quota)
            await self.answer(exchange)
        except ClientLeft:
            raise
        except Exception as exception:
            # In no local of this frame: its traceback would then hold a refused prompt until a full collection.
            await self._fail(exchange, note_failure(exception, exchange.record))

    async def _fail(self, exchange: Exchange, error: GatewayError) -> None:
        if self.fails_in_stream(error, exchange):
            await exchange.write(self.error_event(error), last=True)
        else:
            await exchange.respond(self.error_body(error), error.status, error_headers(error))

    async def refuse(self, error: GatewayError, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer without reading the body."""
        exchange = Exchange(self.api, self.settings, scope, receive, send)
        await self._fail(exchange, note_failure(error, exchange.record))
        self.pipeline.observer.request_ended(exchange.record)


def note_failure(exception: Exception, record: Record) -> GatewayError:
    if isinstance(exception, GatewayError):
        error = exception
    else:
        log.error("request %s failed", record.request_id, exc_info=exception)
        error = GatewayError(
            500, f"The gateway failed. Its log has more under {record.request_id}.", code="internal_error"
        )
    record.status, record.error_code, record.error_message = error.status, error.code, error.message
    record.may_log_message = holds_no_request_text(error)
    return error


class Encoder(ABC):
    """Writes one reply in a client API's shape. `record.usage` is final in `end` and `whole`."""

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

    @abstractmethod
    def whole(self, answers: Sequence[Answer]) -> Json: ...

    async def kept_end(self) -> bytes:
        """`end`, once the reply is stored, for an API that stores it."""
        return self.end()

    async def kept(self, whole: Json) -> Json:
        """The same for what `whole` gave."""
        return whole


class TurnEndpoint(Endpoint):
    """A route that asks for an assistant turn."""

    @abstractmethod
    def decode(self, body: Json) -> Turn: ...

    @abstractmethod
    def encoder(self, plan: Plan, record: Record) -> Encoder: ...

    def fit_to_client(self, turn: Turn, exchange: Exchange) -> None:
        """For what depends on who asks."""

    async def answer(self, exchange: Exchange) -> None:
        await self.answer_body(exchange, await exchange.json(), self.encoder)

    async def answer_body(self, exchange: Exchange, body: Json, encoder_for: Callable[[Plan, Record], Encoder]) -> None:
        record, turn = exchange.record, self._turn_of(body, exchange)
        if turn.stream:
            exchange.keep_alive()
        changes_in_reading = record.changes.copy()
        plan = await self.pipeline.plan(turn, record)
        has_media = turn.has_media
        if not has_media:
            body.clear()  # it is not read again, and the callers would hold its text until the reply ends
        try:
            await self._send_reply(exchange, plan, encoder_for(plan, record))
        except UpstreamError as refusal:
            # A refusal with a code has another cause, such as a full context.
            if refusal.status not in (400, 422) or refusal.code or not has_media:
                raise
            exchange.heartbeat = None
            turn = self._turn_of(body, exchange)
            if not await self.pipeline.is_about_damaged_media(refusal, turn, plan.served):
                raise
            record.changes = changes_in_reading
            plan = await self.pipeline.plan(turn, record)
            await self._send_reply(exchange, plan, encoder_for(plan, record))

    def _turn_of(self, body: Json, exchange: Exchange) -> Turn:
        began = perf_counter()
        turn = self.decode(body)
        self.fit_to_client(turn, exchange)
        exchange.record.own_seconds += perf_counter() - began
        return turn

    async def _send_reply(self, exchange: Exchange, plan: Plan, encoder: Encoder) -> None:
        record = exchange.record
        if plan.turn.stream:
            await self._stream(exchange, plan, encoder)
        else:
            with self.pipeline.reply(plan, record) as reply:
                plan.turn.forget_history()
                answers = await reply.answers()
            began = perf_counter()
            whole = encoder.whole(answers)
            record.own_seconds += perf_counter() - began
            await exchange.respond(await encoder.kept(whole))

    async def _stream(self, exchange: Exchange, plan: Plan, encoder: Encoder) -> None:
        record, started = exchange.record, False

        def start() -> bytes:
            nonlocal started
            opening = b"" if started else encoder.start()
            started = True
            return opening

        # Nothing is sent before vLLM's first event, so that its refusal keeps its status.
        def deliver(events: list[Event]) -> Awaitable[None] | None:
            began = perf_counter()
            data = encoder.encode(events) if started else start() + encoder.encode(events)
            record.own_seconds += perf_counter() - began
            return exchange.write_now(data) if data else None

        if encoder.has_heartbeat:
            exchange.heartbeat = lambda: start() + encoder.heartbeat()
        try:
            with self.pipeline.reply(plan, record) as reply:
                plan.turn.forget_history()
                await reply.run(deliver)
            ending = await encoder.kept_end()
        except Exception as exception:
            if not started:
                raise
            ending = encoder.fail(note_failure(exception, record))
        await exchange.write(ending, last=True)
