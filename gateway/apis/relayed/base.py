"""What the relayed routes share: one request to a replica of the model, and its answer passed back."""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.apis.body import check_count, validated
from gateway.apis.endpoint import Endpoint
from gateway.apis.exchange import Exchange
from gateway.apis.fields import refuse_operator_fields
from gateway.apis.relayed.requests import Named
from gateway.core.errors import GatewayError, UpstreamError
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.models.served import ServedModel
from gateway.upstream.transport import Body, Whole
from gateway.vllm import refusals
from gateway.vllm.relayed import note_usage, read_answer


class Relayed(Endpoint):
    """A route with a JSON body."""

    counted: tuple[str, ...] = ()  # the fields that list prompts, of which there may be `limits.messages`
    may_answer_in_text = False

    async def answer(self, exchange: Exchange) -> None:
        await self.relay_json(exchange, await exchange.json())

    async def relay_json(self, exchange: Exchange, body: Json) -> None:
        for name in self.counted:
            items = body.get(name)
            if isinstance(items, list) and items and not isinstance(items[0], int):
                check_count(items, self.settings.limits.messages, name)
        refuse_operator_fields(body, self.settings)
        served = await self.pipeline.route(validated(Named, body).model, exchange.record)
        await self.relay(exchange, served, body | {"model": served.upstream_name})

    async def relay(self, exchange: Exchange, served: ServedModel, body: Body | None) -> None:
        with self.naming_a_missing_route(served):
            whole = await self.pipeline.failover(served, exchange.record).relay(self.path, body)
        content_type = whole.headers.get(b"content-type", b"application/json")
        if content_type.startswith(b"application/octet-stream"):
            await exchange.respond(whole.data, headers=_binary_headers(whole, exchange.record), media_type=content_type)
        elif content_type.startswith(b"text/") and self.may_answer_in_text:
            await exchange.respond(whole.data, media_type=content_type)
        else:
            answer = read_answer(whole.data)
            note_usage(answer, exchange.record)
            is_renamed = served.is_alias and "model" in answer
            await exchange.respond(answer | {"model": served.name} if is_renamed else whole.data)

    @contextmanager
    def naming_a_missing_route(self, served: ServedModel) -> Iterator[None]:
        """vLLM has only the routes that its model can serve, and says no more than "Not Found" of the others."""
        try:
            yield
        except UpstreamError as error:
            if not refusals.is_missing_route(error, served.upstream_name):
                raise
            message = f"The vLLM that serves the {served.server.kind} model {served.name!r} has no route {self.path}."
            raise GatewayError(404, message, code="unsupported_route", param="model") from None


def _binary_headers(whole: Whole, record: Record) -> list[tuple[bytes, bytes]]:
    """With `encoding_format: bytes`, the shapes and the usage come in a header."""
    metadata = whole.headers.get(b"metadata")
    if not metadata:
        return []
    note_usage(read_answer(metadata), record)
    return [(b"metadata", metadata)]
