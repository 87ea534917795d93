from functools import partial

from gateway.apis.agents import codex_needs_it_streamed
from gateway.apis.endpoint import Encoder, Endpoint, TurnEndpoint
from gateway.apis.exchange import Exchange
from gateway.apis.responses.decode import decode_responses
from gateway.apis.responses.encode import FIELD_NAMES, ResponsesEncoder
from gateway.apis.responses.output import echo, new_response
from gateway.apis.responses.request import ResponsesRequest
from gateway.apis.responses.state import State
from gateway.apis.typed import in_own_terms
from gateway.core.errors import GatewayError
from gateway.core.events import Usage
from gateway.core.record import Record
from gateway.core.turn import Json, Turn
from gateway.planning.plan import Plan


class _StoringEncoder(ResponsesEncoder):
    """A client may go on from a response, on any worker, as soon as it has seen its end."""

    def __init__(self, state: State, plan: Plan, record: Record) -> None:
        super().__init__(new_response() | echo(plan) | state.echo(), plan.tools, record.usage)
        self._state = state

    async def kept_end(self) -> bytes:
        return self.last_event(await self.kept(self.finished()))

    async def kept(self, whole: Json) -> Json:
        return await self._state.save(whole)


class InputTokens(Endpoint):
    api = "responses_input_tokens"
    path = "/v1/responses/input_tokens"
    shapes = (ResponsesRequest,)

    async def answer(self, exchange: Exchange) -> None:
        state = State(self.settings, exchange, await exchange.json())
        body = await state.whole_body()
        try:
            count = await self.pipeline.count_prompt_tokens(decode_responses(body, self.settings), exchange.record)
        except GatewayError as error:
            state.name_as_sent(error)
            raise in_own_terms(error, FIELD_NAMES) from None
        await exchange.respond({"object": "response.input_tokens", "input_tokens": count})


class Responses(TurnEndpoint):
    api = "responses"
    path = "/v1/responses"
    shapes = (ResponsesRequest,)

    async def answer(self, exchange: Exchange) -> None:
        state = State(self.settings, exchange, await exchange.json())
        body = await state.whole_body()
        try:
            await self.answer_body(exchange, body, partial(_StoringEncoder, state))
        except GatewayError as error:
            state.name_as_sent(error)
            raise

    def decode(self, body: Json) -> Turn:
        return decode_responses(body, self.settings)

    def encoder(self, plan: Plan, record: Record) -> Encoder:
        return ResponsesEncoder(new_response() | echo(plan), plan.tools, record.usage)

    def fails_in_stream(self, error: GatewayError, exchange: Exchange) -> bool:
        return exchange.streaming or codex_needs_it_streamed(error, exchange.headers)

    def error_body(self, error: GatewayError) -> Json:
        return super().error_body(in_own_terms(error, FIELD_NAMES))

    def error_event(self, error: GatewayError) -> bytes:
        # Stream helpers refuse any event before response.created, and would hide the cause.
        encoder = ResponsesEncoder(new_response(), {}, Usage())
        return encoder.start() + encoder.fail(error)
