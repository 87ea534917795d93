"""How many images, audio clips and videos a prompt may hold.

That depends on vLLM's flags as well as on the checkpoint, and vLLM tells it only in a refusal.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic
from weakref import WeakKeyDictionary

from gateway.core.errors import UpstreamError
from gateway.core.record import Record
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.upstream.affinity import Assignment
from gateway.upstream.failover import Failover
from gateway.upstream.pool import Pool

_EMPTY = {"image": "data:image/png;base64,", "audio": "data:audio/wav;base64,", "video": "data:video/mp4;base64,"}
_TOO_MANY = 1000  # vLLM's default limit is 999, and it counts the items before it opens any
_LIMIT = re.compile(r"At most (\d+) \w+\(s\)")
_REMEMBER_SECONDS = 300  # vLLM may come back with other flags
_PATIENCE_SECONDS = 10


@dataclass(frozen=True, slots=True)
class _Answer:
    most: int | None  # None if vLLM named no limit
    expires: float


class MediaLimits:
    def __init__(self) -> None:
        self._answers: WeakKeyDictionary[LoadedModel, dict[str, _Answer]] = WeakKeyDictionary()

    async def of(self, served: ServedModel, kinds: Iterable[str], pool: Pool) -> dict[str, int]:
        """By kind. One whose limit is unknown is left out, and so left to vLLM."""
        answers = self._answers.setdefault(served.model, {})
        for kind in _EMPTY.keys() & kinds:
            if kind in answers and answers[kind].expires > monotonic():
                continue
            if answer := await _ask(served, kind, pool):
                answers[kind] = answer
        return {kind: answer.most for kind, answer in answers.items() if answer.most is not None}


async def _ask(served: ServedModel, kind: str, pool: Pool) -> _Answer | None:
    """None if vLLM is in no state to tell."""
    part = {"type": f"{kind}_url", f"{kind}_url": {"url": _EMPTY[kind]}}
    body = {"model": served.upstream_name, "messages": [{"role": "user", "content": [part] * _TOO_MANY}]}
    assignment = Assignment(served.upstream_name, checkpoint=served.server.checkpoint)
    most = None
    try:
        await Failover(pool, assignment, Record("setup")).post("/tokenize", body, _PATIENCE_SECONDS)
    except UpstreamError as error:
        if error.status > 500 or error.status == 429:
            return None
        if "is not a multimodal model" in error.message:
            most = 0
        elif limit := _LIMIT.search(error.message):
            most = int(limit[1])
    return _Answer(most, monotonic() + _REMEMBER_SECONDS)
