from gateway.apis.agents import with_room_for_claude_code
from gateway.apis.decoding import Decoded
from gateway.apis.endpoint import Endpoint
from gateway.apis.exchange import Exchange
from gateway.apis.messages.decode import decode_messages
from gateway.apis.messages.encode import PING, MessagesEncoder, anthropic_error
from gateway.apis.messages.request import CountRequest, MessagesRequest
from gateway.apis.turn_endpoint import Encoder, TurnEndpoint
from gateway.apis.typed import named_event
from gateway.core.errors import GatewayError
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.planning.plan import Plan


class _AnthropicEndpoint(Endpoint):
    field_names = {"response_format": "output_config.format"}

    def error_body(self, error: GatewayError) -> Json:
        return anthropic_error(error)

    def error_event(self, error: GatewayError, record: Record) -> bytes:
        return named_event("error", anthropic_error(error))


class Messages(_AnthropicEndpoint, TurnEndpoint[bool]):
    api = "messages"
    path = "/v1/messages"
    shapes = (MessagesRequest,)

    def decode(self, body: Json, exchange: Exchange) -> Decoded[bool]:
        turn, shows_thinking = decode_messages(body, self.settings)
        exchange.heartbeat = lambda: PING  # while the model loads, and there is no encoder yet
        return Decoded(with_room_for_claude_code(turn, exchange.headers), shows_thinking)

    def encoder(self, shown: bool, plan: Plan, record: Record) -> Encoder:
        return MessagesEncoder(shown, plan, record)


class CountTokens(_AnthropicEndpoint):
    api = "messages_count_tokens"
    path = "/v1/messages/count_tokens"
    shapes = (CountRequest,)

    async def answer(self, exchange: Exchange) -> None:
        turn = decode_messages(await exchange.json(), self.settings, shape=CountRequest).turn
        await exchange.respond({"input_tokens": await self.pipeline.count_prompt_tokens(turn, exchange.record)})
