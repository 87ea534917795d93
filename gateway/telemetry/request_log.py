"""One JSON line for each request, on standard output. It holds no text of a prompt or an answer, and no key."""

import heapq
import logging
import sys
from datetime import UTC, datetime
from itertools import compress

import orjson

from gateway.core.draws import Flaw
from gateway.core.record import Record
from gateway.core.turn import Json

# Only its level is used: a line that goes through `logging` costs several times as much.
_log = logging.getLogger("gateway.requests")
_FORMAT = orjson.OPT_UTC_Z | orjson.OPT_APPEND_NEWLINE


def bounded_names(names: frozenset[str]) -> list[str]:
    """A client chooses them, so it could fill the log."""
    return [name[:64] for name in heapq.nsmallest(20, names)]


def _flaw(flaw: Flaw) -> Json:
    return {name: value[:200] for name, value in flaw._asdict().items() if value}


def _checks(record: Record) -> Json:
    return {
        "schema_failures": [*map(_flaw, record.schema_failures[:20])],
        "unchecked_outputs": record.unchecked,
        "redraws": record.redraws,
        "discarded": [_flaw(draw.flaw) for draw in record.discarded[:20]],
        "discarded_tokens": record.discarded_tokens,
    }


def log_request(record: Record, duration: float) -> None:
    if not _log.isEnabledFor(logging.INFO):
        return
    usage = record.usage
    line = {
        "time": datetime.now(UTC),
        "request_id": record.request_id,
        "reply_id": record.reply_id,
        "api": record.api,
        "model": record.model or None,
        "status": record.status,
        "finish_reasons": record.finish_reasons,
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": usage.cached_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "answer_tokens": record.answer_tokens,
        "duration_ms": round(duration * 1000, 2),
        "first_token_ms": round((record.first_token - record.started) * 1000, 2) if record.first_token else None,
        "overhead_ms": round(record.own_seconds * 1000, 2),
    }
    if_any = {
        "error": record.error_code,
        "error_message": record.may_log_message and record.error_message,
        "key_name": record.key_name,
        "user": record.user,
        "rollout": record.rollout,
        "traceparent": record.upstream_headers.get("traceparent"),
        "changes": sorted(record.changes),
        "ignored_fields": record.ignored_fields and bounded_names(record.ignored_fields),
        "retries": record.retries,
        "resumes": record.resumes,
        "loops": record.loops,
        "thinking_budgets_spent": record.budgets_spent,
        "malformed_calls": record.malformed_calls,
        "repairs": record.repairs,
        "empty_answers": record.empty_answers,
    }
    line.update(compress(if_any.items(), if_any.values()))
    if record.schema_failures or record.redraws or record.unchecked:
        line |= {name: value for name, value in _checks(record).items() if value}
    try:
        # One write, so that the lines of several workers do not mix.
        sys.stdout.write(orjson.dumps(line, option=_FORMAT).decode())
        sys.stdout.flush()
    except (OSError, ValueError):
        _log.disabled = True
        logging.getLogger(__name__).warning("standard output cannot be written, so requests are no longer logged")
