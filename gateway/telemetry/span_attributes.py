"""A request's record in the words of OpenTelemetry's GenAI conventions."""

from collections.abc import Iterator

from gateway import exact_json
from gateway.core.record import CLIENT_LEFT, Record
from gateway.core.turn import Json, Message

_OPERATIONS = {"chat": "chat", "responses": "chat", "messages": "chat", "completions": "text_completion"}
_FRACTIONS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
_COUNTS = {"max_tokens": "max_tokens", "seed": "seed", "n": "choice.count"}
# Spans wait in memory while the collector is down, and a collector refuses a large batch.
_MOST_CHARACTERS = 32_000  # of the input, and of the output
_LEAST_PART = 50  # what a part counts for, however short


def request_attributes(record: Record) -> tuple[str, Json]:
    """The span's name, and what a sampler may go by."""
    operation = _OPERATIONS.get(record.api, record.api)
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": "vllm",
        "gen_ai.request.model": record.model or None,
        "gateway.api": record.api,
        "gateway.request_id": record.request_id,
        "gateway.key_name": record.key_name,
    }
    return f"{operation} {record.model}".strip(), _given(attributes)


def outcome_attributes(record: Record) -> Json:
    """None holds text of the request or the reply."""
    usage, sampling = record.usage, (record.default_sampling or {}) | (record.sampling or {})
    attributes: Json = {
        "http.response.status_code": record.status,
        "gen_ai.response.id": record.reply_id,
        "gen_ai.response.finish_reasons": record.finish_reasons,
        "gen_ai.response.time_to_first_chunk": record.first_token - record.started if record.first_token else None,
        "gateway.changes": sorted(map(str, record.changes)),
        "gateway.repairs": [*map(str, record.repairs)],
        "gateway.malformed_calls": [*map(str, record.malformed_calls)],
        "gateway.redraws": [*map(str, record.redraws)],
        "gateway.loops": record.loops,
        "gateway.retries": record.retries or None,
        "gateway.resumes": record.resumes or None,
    }
    if record.status != 200:
        is_gone = record.status == CLIENT_LEFT
        attributes["error.type"] = "client_left" if is_gone else record.error_code or str(record.status)
    if record.model and (record.status == 200 or record.first_token):
        attributes["gen_ai.response.model"] = record.model
    if record.spent_tokens:
        attributes |= {
            "gen_ai.usage.input_tokens": usage.prompt_tokens,
            "gen_ai.usage.output_tokens": usage.completion_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        }
    # On /v1/completions the values are the client's, of any type, and one that OTLP cannot hold would lose a batch.
    numbers = {name: value for name, value in sampling.items() if type(value) in (int, float) and abs(value) < 2**63}
    attributes |= {f"gen_ai.request.{name}": float(numbers[name]) for name in _FRACTIONS if name in numbers}
    attributes |= {f"gen_ai.request.{own}": int(numbers[name]) for name, own in _COUNTS.items() if name in numbers}
    return _given(attributes)


def message_attributes(record: Record) -> Json:
    inputs = [{"role": each.role, "parts": [*_input_parts(each)]} for each in record.messages]
    if not inputs and (prompt := record.traced.get("prompt")):
        inputs = [{"role": "user", "parts": [{"type": "text", "content": prompt}]}]
    outputs = [
        {"role": "assistant", "parts": _output_parts(choice), "finish_reason": choice.get("finish_reason") or "error"}
        for choice in record.traced.get("choices", ())
    ]
    named: dict[str, list[Json]] = {"gen_ai.input.messages": inputs, "gen_ai.output.messages": outputs}
    return {name: exact_json.dumps(_latest(messages)).decode() for name, messages in named.items() if messages}


def _input_parts(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        yield {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
        return
    if message.reasoning:
        yield {"type": "reasoning", "content": message.reasoning}
    for part in filter(None, message.parts):
        yield {"type": "text", "content": part} if isinstance(part, str) else {"type": part.kind}
    for call in message.tool_calls:
        yield {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}


def _output_parts(choice: Json) -> list[Json]:
    parts = [
        {"type": "tool_call", "id": part["id"], "name": part["name"], "arguments": part["text"]}
        if part["kind"] == "call"
        else {"type": "reasoning" if part["kind"] == "reasoning" else "text", "content": part["text"]}
        for part in choice["parts"]
    ]
    return parts or [{"type": "text", "content": choice["output"]}]


def _latest(messages: list[Json]) -> list[Json]:
    """As many as there is room for, from the end. A text that does not fit loses its start."""
    kept: list[Json] = []
    room = _MOST_CHARACTERS
    for message in reversed(messages):
        parts = []
        for part in reversed(message["parts"]):
            if room <= 0:
                break
            texts = {key: value for key, value in part.items() if key != "type" and isinstance(value, str)}
            parts.append(part | {key: f"…{text[-room:]}" for key, text in texts.items() if len(text) > room})
            room -= _LEAST_PART + sum(map(len, texts.values()))
        kept.append(message | {"parts": parts[::-1]})
        if (room := room - _LEAST_PART) <= 0:
            break
    return kept[::-1]


def _given(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None and value != []}
