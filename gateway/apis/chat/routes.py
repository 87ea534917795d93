from gateway.apis.chat.decode import decode_chat
from gateway.apis.chat.encode import ChatEncoder
from gateway.apis.endpoint import Encoder, TurnEndpoint
from gateway.core.record import Record
from gateway.core.turn import Json, Turn
from gateway.pipeline.plan import Plan


class ChatCompletions(TurnEndpoint):
    api = "chat"
    path = "/v1/chat/completions"

    def decode(self, body: Json) -> Turn:
        return decode_chat(body, self.settings)

    def encoder(self, body: Json, plan: Plan, record: Record) -> Encoder:
        include_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        return ChatEncoder(
            plan, record, include_usage=include_usage, include_reasoning=body.get("include_reasoning") is not False
        )
