"""From events to a response and its typed events."""

from collections.abc import Mapping, Sequence

import orjson

from gateway import exact_json
from gateway.apis.responses.output import closed_item, content_part, ending, opened_item
from gateway.apis.turn_endpoint import Encoder
from gateway.apis.typed import lacks_answer, named_event
from gateway.core.errors import GatewayError
from gateway.core.events import Event, Finished, Part, PartDelta, PartEnd, PartStart, Usage
from gateway.core.turn import Json, Tool

# By the type of item: the stem of its events' names, and the key of its whole text.
_STREAMS = {
    "reasoning": ("response.reasoning_text", "text"),
    "message": ("response.output_text", "text"),
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
}


class ResponsesEncoder(Encoder):
    has_heartbeat = True

    def __init__(self, response: Json, tools: Mapping[str, Tool], usage: Usage, shows_reasoning: bool = True) -> None:
        self.reply_id = response["id"]
        self._opening = response
        self._finished: Json | None = None
        self._tools = tools
        self._usage = usage
        self._shows_reasoning = shows_reasoning
        self._sequence = -1
        self._cut = False
        self._stop_reason: str | int | None = None
        self._parts: list[Part] = []
        self._output: list[Json] = []
        self._item: Json | None = None  # the open one
        self._delta_prefix = b""

    def start(self) -> bytes:
        payload = {"response": orjson.Fragment(exact_json.dumps(self._opening))}
        return self._event("response.created", payload) + self._event("response.in_progress", payload)

    def encode(self, events: Sequence[Event]) -> bytes:
        return b"".join([self._delta(event) if type(event) is PartDelta else self._other(event) for event in events])

    def heartbeat(self) -> bytes:
        return self._event("response.in_progress", {"response": self._opening | {"output": self._output}})

    def end(self) -> bytes:
        return self._event(f"response.{self.whole()['status']}", {"response": self.whole()})

    def whole(self) -> Json:
        if not self._finished:
            ended = ending(self._output, self._usage, cut=self._cut, stop_reason=self._stop_reason)
            self._finished = self._opening | ended
        return self._finished

    def complete_after_cut_call(self) -> None:
        """Only the call's item is then incomplete."""
        if self._parts and self._parts[-1].kind == "call" and not self._parts[-1].complete:
            self._cut = False

    def settle(self, *, is_stored: bool) -> None:
        self._finished = self.whole() | {"store": is_stored}

    def fail(self, error: GatewayError) -> bytes:
        """The open item gets no `done` events, as some clients run a call on them."""
        if self._item:
            self._output.append(closed_item(self._item, self._parts[-1], cut=True))
        failure = {"code": _failure_code(error), "message": error.message}
        response = self._opening | {"status": "failed", "error": failure, "output": self._output, "store": False}
        details = {"code": error.code, "message": error.message, "param": error.param}
        return self._event("error", details) + self._event("response.failed", {"response": response})

    def _delta(self, event: PartDelta) -> bytes:
        self._parts[-1].pieces.append(event.text)
        if not self._delta_prefix:
            return b""
        self._sequence += 1
        return b'%b,"delta":%b,"sequence_number":%d}\n\n' % (
            self._delta_prefix,
            orjson.dumps(event.text),
            self._sequence,
        )

    def _other(self, event: Event) -> bytes:
        if isinstance(event, PartStart):
            return self._close() + self._open(Part(event.kind, event.call_id, event.name))
        # Whether a text was cut shows only in the event after its end.
        if isinstance(event, PartEnd) and event.kind == "call":
            self._parts[-1].complete = event.complete
            return self._close()
        if isinstance(event, Finished):
            self._cut, self._stop_reason = event.reason == "length", event.stop_reason
            data = self._close()
            return data + self._open(Part("content")) + self._close() if lacks_answer(self._parts, self._cut) else data
        return b""

    def _open(self, part: Part) -> bytes:
        self._parts.append(part)
        if part.kind == "reasoning" and not self._shows_reasoning:
            self._delta_prefix = b""
            return b""
        self._item = item = opened_item(part, self._tools)
        data = self._event("response.output_item.added", {"output_index": len(self._output), "item": item})
        if part.kind != "call":
            data += self._event(
                "response.content_part.added", self._place(item) | {"part": content_part(part.kind, "")}
            )
        if item["type"] in ("custom_tool_call", "tool_search_call"):
            self._delta_prefix = b""  # their input comes in one piece
        else:
            # Deltas are written by hand after this, as there is one per token.
            sample = named_event(f"{_STREAMS[item['type']][0]}.delta", self._text_fields(item))
            self._delta_prefix = sample.removesuffix(b"}\n\n")
        return data

    def _close(self) -> bytes:
        if not self._item:
            return b""
        part = self._parts[-1]
        item, self._item = closed_item(self._item, part, cut=self._cut), None
        data = self._text_done(item, part) if item["type"] in _STREAMS else b""
        data += self._event("response.output_item.done", {"output_index": len(self._output), "item": item})
        self._output.append(item)
        return data

    def _text_done(self, item: Json, part: Part) -> bytes:
        (stem, key), fields = _STREAMS[item["type"]], self._text_fields(item)
        whole = item if part.kind == "call" else item["content"][0]
        data = b"" if self._delta_prefix else self._event(f"{stem}.delta", fields | {"delta": whole[key]})
        data += self._event(f"{stem}.done", fields | {key: whole[key]})
        if part.kind != "call":
            data += self._event("response.content_part.done", self._place(item) | {"part": whole})
        return data

    def _place(self, item: Json) -> Json:
        place = {"item_id": item["id"], "output_index": len(self._output)}
        return place | {"content_index": 0} if "content" in item else place

    def _text_fields(self, item: Json) -> Json:
        return self._place(item) | ({"logprobs": []} if item["type"] == "message" else {})

    def _event(self, name: str, payload: Json) -> bytes:
        self._sequence += 1
        return named_event(name, payload | {"sequence_number": self._sequence})


def _failure_code(error: GatewayError) -> str:
    if error.status >= 500:
        return "server_error"
    if error.status == 429:
        return "rate_limit_exceeded"
    return error.code if error.code == "context_length_exceeded" else "invalid_prompt"
