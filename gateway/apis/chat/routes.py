from gateway.apis.chat.decode import decode_chat, known_chat_runs
from gateway.apis.chat.request import ChatRequest
from gateway.apis.chat.variants import chat_encoder
from gateway.apis.endpoint import Encoder, TurnEndpoint
from gateway.core.record import Record
from gateway.core.turn import Json, Turn
from gateway.pipeline import Pipeline
from gateway.planning.plan import Plan


class ChatCompletions(TurnEndpoint):
    api = "chat"
    path = "/v1/chat/completions"
    shapes = (ChatRequest,)

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self._known = known_chat_runs()

    def decode(self, body: Json) -> Turn:
        return decode_chat(body, self.settings, self._known)

    def encoder(self, plan: Plan, record: Record) -> Encoder:
        return chat_encoder(plan, record)
