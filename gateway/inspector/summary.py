"""Sums over requests: use by key and model, latency, and what was saved against what stayed spoilt."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from math import ceil
from operator import attrgetter

from gateway.core.turn import Json
from gateway.inspector.row import Row
from gateway.inspector.wording import fault_in_words, rescue_in_words

_MOST_GROUPS = 50
_LEAST_STEPS, _MOST_STEPS = 30, 90
_STEP_SECONDS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 2 * 3600, 6 * 3600, 86400, 7 * 86400)


def summary_of(rows: Sequence[Row]) -> Json:
    return {
        "total": _use(rows),
        "saved": _causes((row.rescues for row in rows if row.outcome == "saved"), rescue_in_words),
        "spoilt": _causes((row.faults for row in rows if row.outcome == "spoilt"), fault_in_words),
        "failed": _causes((row.faults for row in rows if row.outcome in ("failed", "abandoned")), fault_in_words),
        "by_key": _use_by(rows, "key_name"),
        "by_model": _use_by(rows, "model"),
        "timeline": _timeline(rows) if rows else None,
    }


def _causes(names: Iterable[tuple[str, ...]], in_words: Callable[[str], str]) -> list[Json]:
    counts = Counter(name for each in names for name in each)
    return [{"name": name, "count": count, "words": in_words(name)} for name, count in counts.most_common()]


def _use_by(rows: Sequence[Row], field: str) -> Json:
    groups = defaultdict[str, list[Row]](list)
    for name, row in zip(map(attrgetter(field), rows), rows, strict=True):
        groups[name].append(row)
    largest = sorted(groups, key=lambda name: (-len(groups[name]), name))[:_MOST_GROUPS]
    return {"groups": [{"name": name} | _use(groups[name]) for name in largest], "more": len(groups) - len(largest)}


def _use(rows: Sequence[Row]) -> Json:
    """Latency is that of the requests that were answered, since a refusal takes no time."""
    answered = [row for row in rows if row.status == 200]
    counted = [row for row in rows if row.cached_tokens is not None]
    return {
        "requests": len(rows),
        "outcomes": Counter(map(attrgetter("outcome"), rows)),
        "prompt_tokens": sum(map(attrgetter("prompt_tokens"), rows)),
        "completion_tokens": sum(map(attrgetter("completion_tokens"), rows)),
        "cached_share": _share(counted),
        "duration_ms": _percentiles([row.duration_ms for row in answered]),
        "first_token_ms": _percentiles([row.first_token_ms for row in answered if row.first_token_ms is not None]),
    }


def _share(counted: Sequence[Row]) -> float | None:
    prompt_tokens = sum(row.prompt_tokens for row in counted)
    return sum(row.cached_tokens or 0 for row in counted) / prompt_tokens if prompt_tokens else None


def _percentiles(values: list[float]) -> Json | None:
    values.sort()
    return {f"p{n}": values[ceil(len(values) * n / 100) - 1] for n in (50, 95, 99, 100)} if values else None


def _timeline(rows: Sequence[Row]) -> Json:
    times = [row.time for row in rows]
    first, last = min(times), max(times)
    least = (last - first) / _MOST_STEPS
    step = _STEP_SECONDS[bisect_left(_STEP_SECONDS, least)] if least <= _STEP_SECONDS[-1] else ceil(least)
    start = min(first // step, last // step - _LEAST_STEPS + 1) * step
    steps = [Counter[str]() for _ in range(int((last - start) // step) + 1)]
    for row in rows:
        steps[int((row.time - start) // step)][row.outcome] += 1
    return {"start": start, "step_seconds": step, "steps": steps}
