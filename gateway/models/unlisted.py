"""Asking the replicas about a name that none has listed. It may be an adapter that is new, or loads on first use."""

import asyncio
from time import monotonic

from gateway.core.errors import UpstreamError
from gateway.upstream.pool import Pool
from gateway.upstream.replica import Replica
from gateway.vllm.chat import TOKENIZE_PATH, asking_for_model
from gateway.vllm.refusals import is_missing_model

_LONGEST_NAME = 256  # that vLLM's refusal repeats whole


async def look_for(name: str, pool: Pool) -> None:
    """Returns once those that may have it have listed their models again."""
    if len(name) <= _LONGEST_NAME:
        await asyncio.gather(*(_look_at(replica, name, pool) for replica in pool.replicas if replica.health.is_up))


async def _look_at(replica: Replica, name: str, pool: Pool) -> None:
    try:
        await replica.ask(TOKENIZE_PATH, asking_for_model(name))
    except UpstreamError as error:
        if is_missing_model(error, name):
            return
    asked_at = monotonic()

    def has_listed() -> bool:
        if replica.health.checked_at < asked_at:
            replica.wants_check.set()
        return replica.health.checked_at >= asked_at

    await pool.wait_for(has_listed, replica.check_seconds)
