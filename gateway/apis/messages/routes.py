from gateway.apis.agents import reserve_room_for_claude_code
from gateway.apis.endpoint import Encoder, Endpoint, TurnEndpoint
from gateway.apis.exchange import Exchange
from gateway.apis.messages.decode import decode_messages
from gateway.apis.messages.encode import PING, MessagesEncoder
from gateway.apis.messages.errors import anthropic_error
from gateway.apis.messages.request import CountRequest, MessagesRequest
from gateway.apis.typed import named_event
from gateway.core.errors import GatewayError
from gateway.core.record import Record
from gateway.core.turn import Json, Turn
from gateway.planning.plan import Plan


class _AnthropicEndpoint(Endpoint):
    def error_body(self, error: GatewayError) -> Json:
        return anthropic_error(error)

    def error_event(self, error: GatewayError) -> bytes:
        return named_event("error", anthropic_error(error))


class Messages(_AnthropicEndpoint, TurnEndpoint):
    api = "messages"
    path = "/v1/messages"
    shapes = (MessagesRequest,)

    def decode(self, body: Json) -> Turn:
        return decode_messages(body, self.settings)

    def fit_to_client(self, turn: Turn, exchange: Exchange) -> None:
        reserve_room_for_claude_code(turn, exchange.headers)
        exchange.heartbeat = lambda: PING  # while the model loads, and there is no encoder yet

    def encoder(self, plan: Plan, record: Record) -> Encoder:
        return MessagesEncoder(plan, record)


class CountTokens(_AnthropicEndpoint):
    api = "messages_count_tokens"
    path = "/v1/messages/count_tokens"
    shapes = (CountRequest,)

    async def answer(self, exchange: Exchange) -> None:
        turn = decode_messages(await exchange.json(), self.settings, shape=CountRequest)
        await exchange.respond({"input_tokens": await self.pipeline.count_prompt_tokens(turn, exchange.record)})
