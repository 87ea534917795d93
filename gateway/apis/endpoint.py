"""What every route shares: the life of a request, from its body to its record."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping

import orjson
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from gateway.apis.errors import error_headers, holds_no_request_text, openai_error
from gateway.apis.exchange import ClientLeft, Exchange
from gateway.core.errors import GatewayError
from gateway.core.keys import Admission
from gateway.core.record import CLIENT_LEFT, Record
from gateway.core.turn import Json
from gateway.pipeline import Pipeline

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
    field_names: Mapping[str, str] = {}  # the API's own, where the pipeline calls a field by its name in chat

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.settings = pipeline.settings

    @abstractmethod
    async def answer(self, exchange: Exchange) -> None: ...

    def error_body(self, error: GatewayError) -> Json:
        return openai_error(error)

    def error_event(self, error: GatewayError, record: Record) -> bytes:
        """The end of a stream that failed before it had an encoder."""
        return sse(self.error_body(error)) + DONE

    def fails_in_stream(self, error: GatewayError, exchange: Exchange) -> bool:
        return exchange.streaming

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(self.api, self.pipeline, scope, receive, send)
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
        if error.param and error.param in self.field_names:
            error.rename(error.param, self.field_names[error.param])
        if exchange.error_event:
            await exchange.write(exchange.error_event(error), last=True)
        elif self.fails_in_stream(error, exchange):
            await exchange.write(self.error_event(error, exchange.record), last=True)
        else:
            await exchange.respond(self.error_body(error), error.status, error_headers(error))

    async def refuse(self, error: GatewayError, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer without reading the body."""
        exchange = Exchange(self.api, self.pipeline, scope, receive, send)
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
