"""One request as a line of the trace."""

from datetime import UTC, datetime
from typing import Any

from gateway import exact_json
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.telemetry.request_log import bounded_names

VERSION = 2
LINE_START = b'{"trace_version":'
_MARKERS = ("markers", "prompt_markers")


def entry_of(record: Record, duration: float) -> Json:
    def milliseconds_until(moment: float) -> float | None:
        return round((moment - record.started) * 1000, 2) if moment else None

    return {
        "trace_version": VERSION,
        "time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "request_id": record.request_id,
        "reply_id": record.reply_id,
        "api": record.api,
        "model": record.model or None,
        "key_name": record.key_name,
        "user": record.user,
        "rollout": record.rollout,
        "status": record.status,
        "duration_ms": round(duration * 1000, 2),
        "first_token_ms": milliseconds_until(record.first_token),
        "last_token_ms": milliseconds_until(record.last_token),
        "overhead_ms": round(record.own_seconds * 1000, 2),
        "prompt_tokens": record.usage.prompt_tokens,
        "cached_tokens": record.usage.cached_tokens,
        "completion_tokens": record.usage.completion_tokens,
        "reasoning_tokens": record.usage.reasoning_tokens,
        "sampling": record.sampling or {},
        "default_sampling": record.default_sampling or {},
        "changes": sorted(record.changes),
        "ignored_fields": bounded_names(record.ignored_fields),
        "repairs": record.repairs,
        "malformed_calls": record.malformed_calls,
        "schema_failures": [flaw._asdict() for flaw in record.schema_failures],
        "unchecked_outputs": record.unchecked,
        "loops": record.loops,
        "thinking_budgets_spent": record.budgets_spent,
        "empty_answers": record.empty_answers,
        "retries": record.retries,
        "resumes": record.resumes,
        "error": record.error_message and {"code": record.error_code, "message": record.error_message},
        "prompt": None,
        "prompt_is_estimate": False,
        "choices": [],
        "discarded": [],
        **record.traced,
    }


def line_of(entry: Json, most_bytes: int) -> bytes:
    longest = most_bytes
    line = exact_json.dumps(entry)
    while len(line) >= most_bytes:
        longest //= 2
        # A body may be long by its keys alone.
        kept = entry if longest > 1024 else entry | {"request": None, "sampling": {}}
        line = exact_json.dumps(_shortened(kept, longest) | {"shortened": True})
    return line + b"\n"


def _shortened(value: Any, longest: int) -> Any:
    """Texts lose their middle, and lists their end."""
    if isinstance(value, dict):
        return {key: [] if key in _MARKERS else _shortened(item, longest) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, longest) for item in value[: longest // 256]]
    if isinstance(value, str) and len(value) > max(longest, 256):
        kept = max(longest, 256) // 2
        return f"{value[:kept]}[{len(value) - 2 * kept:,} characters left out]{value[-kept:]}"
    return value
