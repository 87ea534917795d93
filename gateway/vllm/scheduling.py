"""How vLLM schedules a request: its priority, its data-parallel rank, and whether the engine runs at all."""

from collections.abc import Mapping
from contextlib import suppress

import orjson

from gateway.core.turn import Json

RANK_HEADER = "x-data-parallel-rank"
_PRIORITY_HEADER = "x-vllm-priority"  # it beats the body's field
_FIRST_PRIORITY = -(2**31)

# /health stays 200 while the engine sleeps or is paused. The first of these comes with the routes that put it to sleep.
# The second needs no flag, but 0.35 or newer, and makes an idle engine run the model.
IS_SLEEPING, HEALTH_GENERATE = "/is_sleeping", "/health_generate"


def says_sleeping(answer: bytes) -> bool | None:
    """Of IS_SLEEPING. None for an answer that is not vLLM's."""
    with suppress(ValueError, LookupError, TypeError):
        return bool(orjson.loads(answer)["is_sleeping"])
    return None


def as_follow_up(body: Json, headers: Mapping[str, str]) -> tuple[Json, Mapping[str, str]]:
    """One step ahead of the new requests of its own priority. Any policy but `priority` passes this over."""
    with suppress(KeyError, ValueError):
        return body, {**headers, _PRIORITY_HEADER: str(_ahead_of(int(headers[_PRIORITY_HEADER])))}
    priority = body.get("priority") or 0
    return (body | {"priority": _ahead_of(priority)} if isinstance(priority, int) else body), headers


def _ahead_of(priority: int) -> int:
    return priority - 1 if priority > _FIRST_PRIORITY else priority
