"""From events to a message and its stream."""

from collections.abc import Sequence

import orjson

from gateway.apis import thoughts
from gateway.apis.messages.spoilt_calls import can_refuse, notice_of, refused_input
from gateway.apis.turn_endpoint import Encoder
from gateway.apis.typed import lacks_answer, named_event
from gateway.core.errors import GatewayError
from gateway.core.events import Event, Finished, FinishReason, Part, PartDelta, PartEnd, PartStart, Spoilt
from gateway.core.record import Record, new_id
from gateway.core.turn import Json
from gateway.planning.plan import Plan

# Deltas are written by hand, as there is one per token.
_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{%b:%b}}\n\n'
_DELTA_KEYS = {
    "reasoning": b'"type":"thinking_delta","thinking"',
    "content": b'"type":"text_delta","text"',
    "call": b'"type":"input_json_delta","partial_json"',
    "signature": b'"type":"signature_delta","signature"',
}
PING = named_event("ping", {})
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class MessagesEncoder(Encoder):
    has_heartbeat = True

    def __init__(self, shows_thinking: bool, plan: Plan, record: Record) -> None:
        self.reply_id = f"msg_{new_id()}"
        self._plan = plan
        self._usage = record.usage
        self._shows_thinking = shows_thinking
        self._parts: list[Part] = []
        self._spoilt: dict[int, Spoilt] = {}  # by the number of the call's block
        self._is_holding = False  # the last part is a call whose block has not begun
        self._has_spoilt_call = False
        self._finished: Finished | None = None

    def start(self) -> bytes:
        return named_event("message_start", {"message": self._message([], None, None)})

    def encode(self, events: Sequence[Event]) -> bytes:
        return b"".join([self._text(event) if type(event) is PartDelta else self._other(event) for event in events])

    def heartbeat(self) -> bytes:
        """The SDKs do not pass a ping on, so an open block, such as a hidden thought, gets an empty delta too."""
        if self._parts and not (self._finished or self._is_holding):
            return PING + _DELTA % (len(self._parts) - 1, _DELTA_KEYS[self._parts[-1].kind], b'""')
        return PING

    def end(self) -> bytes:
        assert self._finished
        delta = {"delta": self._stop(self._finished.reason, self._finished.stop_reason), "usage": self._usage_body()}
        return named_event("message_delta", delta) + named_event("message_stop", {})

    def fail(self, error: GatewayError) -> bytes:
        return named_event("error", anthropic_error(error))

    def whole(self) -> Json:
        assert self._finished
        return self._message(
            [self._whole_block(part, self._spoilt.get(n)) for n, part in enumerate(self._parts)],
            self._finished.reason,
            self._finished.stop_reason,
        )

    def _text(self, event: PartDelta) -> bytes:
        self._parts[-1].pieces.append(event.text)
        if event.kind == "call" and (self._is_holding or len(self._parts) - 1 in self._spoilt):
            return b""  # the SDKs parse the input after every piece, and raise on a fault
        return self._delta(event.kind, event.text) if event.kind != "reasoning" or self._shows_thinking else b""

    def _delta(self, kind: str, text: str) -> bytes:
        return _DELTA % (len(self._parts) - 1, _DELTA_KEYS[kind], orjson.dumps(text)) if text else b""

    def _other(self, event: Event) -> bytes:
        if isinstance(event, PartStart):
            data, part = self._close(), Part(event.kind, event.call_id, event.name)
            self._is_holding = event.kind == "call" and not can_refuse(self._plan.tools.get(event.name))
            opening = self._open(part)
            return data if self._is_holding else data + opening
        if isinstance(event, PartEnd) and self._is_holding:
            return self._release()
        if isinstance(event, Spoilt):
            self._spoilt[len(self._parts) - 1] = event
            self._has_spoilt_call = True
        elif isinstance(event, Finished):
            self._finished, cut = event, event.reason == "length"
            data = self._close()
            return data + self._open(Part("content")) + self._close() if lacks_answer(self._parts, cut) else data
        return b""

    def _open(self, part: Part) -> bytes:
        self._parts.append(part)
        return named_event("content_block_start", {"index": len(self._parts) - 1, "content_block": _empty_block(part)})

    def _release(self) -> bytes:
        """A call that was held back. If it is spoilt, any input would run, so it becomes text."""
        part, self._is_holding = self._parts.pop(), False
        if spoilt := self._spoilt.pop(len(self._parts), None):
            part = Part("content", pieces=[notice_of(part, spoilt)])
        return self._open(part) + self._delta(part.kind, part.text)

    def _refused_input(self, call: Part, spoilt: Spoilt) -> Json:
        return refused_input(self._plan.tools.get(call.name), call, spoilt)

    def _close(self) -> bytes:
        if not self._parts:
            return b""
        part, data = self._parts[-1], b""
        if spoilt := self._spoilt.get(len(self._parts) - 1):
            data = self._delta("call", spoilt.bridge + orjson.dumps(self._refused_input(part, spoilt)).decode()[1:])
        elif part.kind == "reasoning":
            data = self._delta("signature", self._signature(part))
        return data + named_event("content_block_stop", {"index": len(self._parts) - 1})

    def _signature(self, thought: Part) -> str:
        # Never empty, since some clients drop a thought that has none.
        return thoughts.pack("" if self._shows_thinking else thought.text)

    def _whole_block(self, part: Part, spoilt: Spoilt | None) -> Json:
        block = _empty_block(part)
        if part.kind == "content":
            return block | {"text": part.text}
        if part.kind == "reasoning":
            return block | {"thinking": part.text if self._shows_thinking else "", "signature": self._signature(part)}
        return block | {"input": self._refused_input(part, spoilt) if spoilt else orjson.Fragment(part.text)}

    def _message(self, content: list[Json], reason: FinishReason | None, stop: str | int | None) -> Json:
        return {
            "id": self.reply_id,
            "type": "message",
            "role": "assistant",
            "model": self._plan.served.name,
            "content": content,
            **self._stop(reason, stop),
            "usage": self._usage_body(),
        }

    def _stop(self, reason: FinishReason | None, stop: str | int | None) -> Json:
        if reason == "stop" and isinstance(stop, str):
            return {"stop_reason": "stop_sequence", "stop_sequence": stop}
        if reason == "length" and stop == "repetition":
            # Clients know only the API's own reasons, and this is the one field beside it that the SDKs keep.
            return {"stop_reason": "max_tokens", "stop_sequence": stop}
        if reason == "tool_calls" and self._has_spoilt_call:
            # It is the API's one way to say that a call is not whole.
            return {"stop_reason": "max_tokens", "stop_sequence": "invalid_arguments"}
        name = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", None: None}[reason]
        if reason == "length" and self._filled_context():
            name = "model_context_window_exceeded"
        return {"stop_reason": name, "stop_sequence": None}

    def _filled_context(self) -> bool:
        usage, context, asked = self._usage, self._plan.served.context_length, self._plan.turn.sampling.max_tokens
        return bool(context and usage.total_tokens >= context and usage.completion_tokens != asked)

    def _usage_body(self) -> Json:
        usage, cached = self._usage, self._usage.cached_tokens or 0
        return {
            "input_tokens": usage.prompt_tokens - cached,  # clients add the three up
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        }


def _empty_block(part: Part) -> Json:
    if part.kind == "call":
        return {"type": "tool_use", "id": part.call_id, "name": part.name, "input": {}}
    return (
        {"type": "text", "text": ""}
        if part.kind == "content"
        else {"type": "thinking", "thinking": "", "signature": ""}
    )


def anthropic_error(error: GatewayError) -> Json:
    kind = _TYPES.get(error.status) or ("api_error" if error.status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": error.message}}
