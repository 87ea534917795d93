"""From events to chat completions and their chunks."""

import time
from collections.abc import Sequence

import orjson

from gateway import open_webui
from gateway.apis.chat.decode import Presentation
from gateway.apis.endpoint import DONE, sse
from gateway.apis.errors import openai_error
from gateway.apis.logprobs import logprob_entry
from gateway.apis.turn_endpoint import Encoder
from gateway.core.errors import GatewayError
from gateway.core.events import Answer, Event, Finished, Logprob, PartDelta, PartStart, Tokens, Usage, collect
from gateway.core.record import Record, new_id
from gateway.core.turn import Json
from gateway.planning.plan import Plan
from gateway.vllm.weight_versions import VersionedBackend

_ARGUMENTS = b'{"tool_calls":[{"index":%d,"function":{"arguments":%b}}]}'
_REASONING = b'{"reasoning":%b,"reasoning_content":%b}'
_AFTER_DELTA = b',"logprobs":null,"finish_reason":null}]}\n\n'


class ChatEncoder(Encoder):
    def __init__(self, shown: Presentation, plan: Plan, record: Record) -> None:
        self.reply_id = f"chatcmpl-{new_id()}"
        self._shown = shown
        self._plan = plan
        self._record = record
        self._shows_reasoning = plan.turn.reporting.reasoning
        self._head = {
            "id": self.reply_id,
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": plan.served.name,
        }
        # Deltas are written by hand after this, as there is one per token.
        self._before_delta: list[bytes] = []
        self._call_index = [-1] * plan.turn.sampling.n
        self._thoughts: list[list[str]] = []
        self._answers: list[Answer] = []

    def start(self) -> bytes:
        head, choices = orjson.dumps(self._head)[:-1], range(self._plan.turn.sampling.n)
        self._before_delta = [b'data: %b,"choices":[{"index":%d,"delta":' % (head, n) for n in choices]
        self._thoughts = [[] for _ in choices]
        extra = self._prompt_fields()
        opening = {"role": "assistant", "content": self._shown.text_before}
        return b"".join(sse(self._chunk(choice, opening) | extra) for choice in choices)

    def encode(self, events: Sequence[Event]) -> bytes:
        if len(events) == 1 and type(event := events[0]) is PartDelta:
            return self._delta(event)
        return b"".join([self._delta(event) if type(event) is PartDelta else self._other(event) for event in events])

    def end(self) -> bytes:
        if not (self._shown.streams_usage or self._plan.turn.reporting.token_counts):
            return DONE
        return sse(self._head | {"choices": [], "usage": _usage_body(self._record.usage)}) + DONE

    def fail(self, error: GatewayError) -> bytes:
        return sse(openai_error(error)) + DONE

    def collect(self, events: Sequence[Event]) -> None:
        self._answers = self._answers or [Answer() for _ in self._call_index]
        collect(events, self._answers)

    def whole(self) -> Json:
        choices = [self._choice(index, answer) for index, answer in enumerate(self._answers)]
        body = self._head | {"object": "chat.completion", "choices": choices, "usage": _usage_body(self._record.usage)}
        return body | self._prompt_fields()

    def _prompt_fields(self) -> Json:
        turn, record = self._plan.turn, self._record
        fields: Json = {"prompt_token_ids": list(record.prompt_ids)} if turn.reporting.token_ids else {}
        if turn.reporting.prompt_text:
            fields["prompt_text"] = record.prompt_text
        if turn.reporting.prompt_logprobs is not None:
            fields["prompt_logprobs"] = record.prompt_logprobs
        return fields

    def _delta(self, event: PartDelta) -> bytes:
        text = orjson.dumps(event.text)
        if event.kind == "content":
            delta = b'{"content":' + text + b"}"
        elif event.kind == "call":
            delta = _ARGUMENTS % (self._call_index[event.choice], text)
        elif self._shows_reasoning:
            delta = _REASONING % (text, text)
            if self._plan.tools:
                self._thoughts[event.choice].append(event.text)
        else:
            return b""
        return self._before_delta[event.choice] + delta + _AFTER_DELTA

    def _other(self, event: Event) -> bytes:
        if isinstance(event, PartStart) and event.kind == "call":
            self._call_index[event.choice] += 1
            call = {"index": self._call_index[event.choice], **_call(event.call_id, event.name, "")}
            return self._reasoning_details(event.choice) + sse(self._chunk(event.choice, {"tool_calls": [call]}))
        if isinstance(event, Tokens):
            return sse(self._chunk(event.choice, {}, **self._token_fields(event.ids, event.logprobs)))
        if isinstance(event, Finished):
            return sse(self._chunk(event.choice, {}, finish_reason=event.reason, stop_reason=event.stop_reason))
        return b""

    def _reasoning_details(self, choice: int) -> bytes:
        reasoning = "".join(self._thoughts[choice])
        self._thoughts[choice] = []
        return sse(self._chunk(choice, open_webui.reasoning_delta(reasoning))) if reasoning else b""

    def _chunk(self, choice: int, delta: Json, **fields: object) -> Json:
        return self._head | {
            "choices": [{"index": choice, "delta": delta, "logprobs": None, "finish_reason": None, **fields}]
        }

    def _choice(self, index: int, answer: Answer) -> Json:
        reasoning = (answer.reasoning or None) if self._shows_reasoning else None
        calls = [_call(call.call_id, call.name, call.text) for call in answer.calls]
        content = self._shown.text_before + answer.content or (None if calls else "")
        message: Json = {
            "role": "assistant",
            "content": content,
            "refusal": None,
            "reasoning": reasoning,
            "reasoning_content": reasoning,
        }
        if calls:
            message["tool_calls"] = calls
        choice = {
            "index": index,
            "message": message,
            "logprobs": None,
            "finish_reason": answer.finish_reason,
            "stop_reason": answer.stop_reason,
        }
        if self._plan.turn.reporting.weight_versions:
            choice["weight_versions"] = self._weight_versions(index, answer.token_ids)
        return choice | self._token_fields(answer.token_ids, answer.logprobs)

    def _weight_versions(self, choice: int, ids: list[int]) -> list[Json] | None:
        backend = self._plan.backend
        spans = backend.spans(choice, ids) if isinstance(backend, VersionedBackend) else ()
        return [{"version": version, "start": start, "end": end} for version, start, end in spans] or None

    def _token_fields(self, ids: list[int], logprobs: list[Logprob]) -> Json:
        fields: Json = {"token_ids": ids} if self._plan.turn.reporting.token_ids else {}
        if self._plan.turn.reporting.top_logprobs is not None:
            fields["logprobs"] = {"content": [*map(logprob_entry, logprobs)], "refusal": None}
        return fields


class _ReshapingEncoder(ChatEncoder):
    """For the few requests that want each chunk in another shape. It spares the others a test for each token."""

    def __init__(self, shown: Presentation, plan: Plan, record: Record) -> None:
        super().__init__(shown, plan, record)
        self._ids: list[list[int]] = [[] for _ in range(plan.turn.sampling.n)]

    def encode(self, events: Sequence[Event]) -> bytes:
        reporting = self._plan.turn.reporting
        for event in events:
            if isinstance(event, Tokens):
                self._ids[event.choice] += event.ids
        if not reporting.token_ids and reporting.top_logprobs is None:
            events = [event for event in events if not isinstance(event, Tokens)]
        return super().encode(events)

    def _delta(self, event: PartDelta) -> bytes:
        delta: Json = {"content": event.text}
        if event.kind == "call":
            delta = {"tool_calls": [{"index": self._call_index[event.choice], "function": {"arguments": event.text}}]}
        elif event.kind == "reasoning":
            delta = {"reasoning": event.text, "reasoning_content": event.text}
        is_shown = bool(super()._delta(event))
        return sse(self._chunk(event.choice, delta)) if is_shown else b""

    def _chunk(self, choice: int, delta: Json, **fields: object) -> Json:
        if fields.get("finish_reason") and self._plan.turn.reporting.weight_versions:
            fields["weight_versions"] = self._weight_versions(choice, self._ids[choice])
        chunk = super()._chunk(choice, delta, **fields)
        if self._shown.function_call:
            _as_function_call(chunk["choices"][0], delta)
        if self._plan.turn.reporting.token_counts:
            prompt, written = self._record.usage.prompt_tokens, len(self._ids[choice])
            chunk["usage"] = {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}
        return chunk

    def _choice(self, index: int, answer: Answer) -> Json:
        choice = super()._choice(index, answer)
        _as_function_call(choice, choice["message"])
        return choice


def chat_encoder(shown: Presentation, plan: Plan, record: Record) -> ChatEncoder:
    reporting = plan.turn.reporting
    is_reshaped = shown.function_call or reporting.token_counts or reporting.weight_versions
    return (_ReshapingEncoder if is_reshaped else ChatEncoder)(shown, plan, record)


def _as_function_call(choice: Json, message: Json) -> None:
    if calls := message.pop("tool_calls", None):
        message["function_call"] = calls[0]["function"]
    if choice["finish_reason"] == "tool_calls":
        choice["finish_reason"] = "function_call"


def _usage_body(usage: Usage) -> Json:
    cached = usage.cached_tokens
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        **({} if cached is None else {"prompt_tokens_details": {"cached_tokens": cached}}),
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
