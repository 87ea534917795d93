from gateway.apis.chat.decode import Presentation, decode_chat
from gateway.apis.chat.encode import chat_encoder
from gateway.apis.chat.request import ChatRequest
from gateway.apis.decoding import Decoded
from gateway.apis.exchange import Exchange
from gateway.apis.turn_endpoint import Encoder, TurnEndpoint
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.planning.plan import Plan


class ChatCompletions(TurnEndpoint[Presentation]):
    api = "chat"
    path = "/v1/chat/completions"
    shapes = (ChatRequest,)

    def decode(self, body: Json, exchange: Exchange) -> Decoded[Presentation]:
        return decode_chat(body, self.settings)

    def encoder(self, shown: Presentation, plan: Plan, record: Record) -> Encoder:
        return chat_encoder(shown, plan, record)
