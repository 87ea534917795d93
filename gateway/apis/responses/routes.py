from gateway.apis.agents import codex_needs_it_streamed, is_codex
from gateway.apis.decoding import Decoded
from gateway.apis.endpoint import Endpoint
from gateway.apis.exchange import Exchange
from gateway.apis.responses.decode import decode_responses
from gateway.apis.responses.encode import ResponsesEncoder
from gateway.apis.responses.output import echo, new_response
from gateway.apis.responses.request import ResponsesRequest
from gateway.apis.responses.state import State
from gateway.apis.responses.tokens import TokensEncoder
from gateway.apis.turn_endpoint import Delivery, Encoder, TurnEndpoint
from gateway.core.errors import GatewayError
from gateway.core.events import Usage
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.planning.plan import Plan


class _ResponsesEndpoint(Endpoint):
    shapes = (ResponsesRequest,)
    field_names = {"messages": "input", "response_format": "text.format"}


class InputTokens(_ResponsesEndpoint):
    api = "responses_input_tokens"
    path = "/v1/responses/input_tokens"

    async def answer(self, exchange: Exchange) -> None:
        with State(self.settings, exchange, may_store=False) as state:
            turn = decode_responses(await state.whole_body(await exchange.json()), self.settings).turn
            count = await self.pipeline.count_prompt_tokens(turn, exchange.record)
        await exchange.respond({"object": "response.input_tokens", "input_tokens": count})


class Responses(_ResponsesEndpoint, TurnEndpoint[Json]):
    api = "responses"
    path = "/v1/responses"

    async def answer(self, exchange: Exchange) -> None:
        """The store is around the reply: it adds to the request, and has the response before the client does."""
        delivery = Delivery(exchange)
        with State(self.settings, exchange, may_store=True) as state:
            await delivery.run(await self.ask(await state.whole_body(await exchange.json()), exchange, delivery))
        encoder = delivery.encoder
        assert isinstance(encoder, ResponsesEncoder)
        if is_codex(exchange.headers):
            encoder.complete_after_cut_call()  # it answers such a call with an error, but quits at `incomplete`
        encoder.settle(is_stored=await state.save(encoder.whole()))
        await delivery.end()

    def decode(self, body: Json, exchange: Exchange) -> Decoded[Json]:
        return decode_responses(body, self.settings)

    def encoder(self, shown: Json, plan: Plan, record: Record) -> Encoder:
        response, reporting = new_response() | echo(plan, shown), plan.turn.reporting
        if reporting.token_ids or reporting.top_logprobs is not None:
            return TokensEncoder(response, plan, record)
        return ResponsesEncoder(response, plan.tools, record.usage, reporting.reasoning)

    def fails_in_stream(self, error: GatewayError, exchange: Exchange) -> bool:
        return exchange.streaming or codex_needs_it_streamed(error, exchange.headers)

    def error_event(self, error: GatewayError, record: Record) -> bytes:
        # Stream helpers refuse any event before response.created, and would hide the cause.
        encoder = ResponsesEncoder(new_response(), {}, Usage())
        record.reply_id = encoder.reply_id
        return encoder.start() + encoder.fail(error)
