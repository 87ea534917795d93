from gateway.apis.chat.decode import decode_chat
from gateway.apis.chat.request import ChatRequest
from gateway.apis.chat.variants import chat_encoder
from gateway.apis.endpoint import Encoder, TurnEndpoint
from gateway.core.record import Record
from gateway.core.turn import Json, Turn
from gateway.planning.plan import Plan


class ChatCompletions(TurnEndpoint):
    api = "chat"
    path = "/v1/chat/completions"
    shapes = (ChatRequest,)

    def decode(self, body: Json) -> Turn:
        return decode_chat(body, self.settings)

    def encoder(self, plan: Plan, record: Record) -> Encoder:
        return chat_encoder(plan, record)
