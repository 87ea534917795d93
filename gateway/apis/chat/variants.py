"""The encoders for the few requests that want a chat reply in another shape."""

from collections.abc import Sequence

import orjson

from gateway.apis.chat.decode import Presentation
from gateway.apis.chat.encode import ChatEncoder
from gateway.apis.endpoint import sse
from gateway.core.events import Event, Tokens
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.planning.plan import Plan


def chat_encoder(shown: Presentation, plan: Plan, record: Record) -> ChatEncoder:
    if shown.function_call or plan.turn.reporting.token_counts:
        return _ReshapingEncoder(shown, plan, record)
    return ChatEncoder(shown, plan, record)


class _ReshapingEncoder(ChatEncoder):
    """Reads each chunk back to change it, which spares the usual encoder a test for each token."""

    def __init__(self, shown: Presentation, plan: Plan, record: Record) -> None:
        super().__init__(shown, plan, record)
        self._tokens = [0] * plan.turn.sampling.n

    def start(self) -> bytes:
        return self._reshaped(super().start())

    def encode(self, events: Sequence[Event]) -> bytes:
        turn = self._plan.turn
        for event in events:
            if isinstance(event, Tokens):
                self._tokens[event.choice] += len(event.ids)
        if not turn.reporting.token_ids and turn.reporting.top_logprobs is None:
            events = [event for event in events if not isinstance(event, Tokens)]
        return self._reshaped(super().encode(events))

    def whole(self) -> Json:
        body = super().whole()
        if self._shown.function_call:
            for choice in body["choices"]:
                _as_function_call(choice, choice["message"])
        return body

    def _reshaped(self, events: bytes) -> bytes:
        chunks = [orjson.loads(event.removeprefix(b"data: ")) for event in events.split(b"\n\n") if event]
        for chunk in chunks:
            choice = chunk["choices"][0]
            if self._shown.function_call:
                _as_function_call(choice, choice["delta"])
            if self._plan.turn.reporting.token_counts:
                prompt, written = self._record.usage.prompt_tokens, self._tokens[choice["index"]]
                chunk["usage"] = {
                    "prompt_tokens": prompt,
                    "completion_tokens": written,
                    "total_tokens": prompt + written,
                }
        return b"".join(map(sse, chunks))


def _as_function_call(choice: Json, message: Json) -> None:
    if calls := message.pop("tool_calls", None):
        message["function_call"] = calls[0]["function"]
    if choice["finish_reason"] == "tool_calls":
        choice["finish_reason"] = "function_call"
