import asyncio
from dataclasses import replace

from gateway.apis.endpoint import Encoder, Endpoint, TurnEndpoint
from gateway.apis.exchange import Exchange
from gateway.apis.messages.decode import decode_messages
from gateway.apis.messages.encode import MessagesEncoder
from gateway.apis.messages.errors import anthropic_error
from gateway.apis.messages.request import CountRequest
from gateway.apis.typed import named_event
from gateway.core.errors import GatewayError
from gateway.core.record import Record
from gateway.core.turn import Json, Turn
from gateway.pipeline.counting import count_prompt_tokens
from gateway.pipeline.plan import Plan, make_plan


class _AnthropicEndpoint(Endpoint):
    def error_body(self, error: GatewayError) -> Json:
        return anthropic_error(error)

    def error_event(self, error: GatewayError) -> bytes:
        return named_event("error", anthropic_error(error))


class Messages(_AnthropicEndpoint, TurnEndpoint):
    api = "messages"
    path = "/v1/messages"

    def decode(self, body: Json) -> Turn:
        return decode_messages(body, self.settings)

    def encoder(self, body: Json, plan: Plan, record: Record) -> Encoder:
        return MessagesEncoder(plan, record, shows_thinking=(body.get("thinking") or {}).get("display") != "omitted")


class CountTokens(_AnthropicEndpoint):
    api = "messages_count_tokens"
    path = "/v1/messages/count_tokens"

    async def answer(self, exchange: Exchange) -> None:
        record = exchange.record
        turn = decode_messages(await exchange.json(), self.settings, CountRequest)
        record.changes = turn.changes
        # A prompt that is too long is counted too: that is what clients ask for.
        target = replace(await self.pipeline.route(turn.model, record), context_length=None)
        plan = await asyncio.to_thread(make_plan, turn, target, self.settings)
        await exchange.respond({"input_tokens": await count_prompt_tokens(self.pipeline, plan, record)})
