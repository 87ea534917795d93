"""Which weights sampled which tokens. vLLM tells that in the last chunk of a request, so not for one that is closed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import groupby, takewhile
from operator import eq
from typing import Self

from gateway.core.errors import unusable
from gateway.core.turn import Json
from gateway.vllm.chunks import Ask, Chunk
from gateway.vllm.completions import CompletionsBackend

Span = tuple[str, int, int]  # a weight version, and the first and the end of the tokens that it sampled


def tells_versions(choice: Json) -> bool:
    """So does the last chunk of a request that is aborted for new weights."""
    return bool(choice.get("weight_versions"))


@dataclass(slots=True)
class _Request:
    ids: list[int]  # of the reply, from its beginning
    spans: list[Span]


@dataclass(frozen=True, slots=True)
class VersionedBackend(CompletionsBackend):
    """Releases of vLLM that have no weight versions pass over the field that asks for them."""

    needs_last_chunk = True

    _requests: dict[int, list[_Request]] = field(default_factory=lambda: defaultdict(list))  # by choice

    @classmethod
    def like(cls, backend: CompletionsBackend) -> Self:
        return cls(**{each.name: getattr(backend, each.name) for each in fields(backend) if each.init})

    def body(self, ask: Ask) -> Json:
        self._requests[ask.choice].append(_Request(list(ask.written), []))
        return CompletionsBackend.body(self, ask) | {"return_weight_versions": True}

    def chunk(self, payload: Json, ask: Ask) -> Chunk:
        chunk, request, before = (
            CompletionsBackend.chunk(self, payload, ask),
            self._requests[ask.choice][-1],
            len(ask.written),
        )
        request.ids += chunk.ids
        try:
            for span in payload["choices"][0].get("weight_versions") or ():
                request.spans.append((str(span["version"]), before + int(span["start"]), before + int(span["end"])))
        except (LookupError, TypeError, ValueError):
            raise unusable("sent weight versions that cannot be read") from None
        return chunk

    def spans(self, choice: int, ids: Sequence[int]) -> list[Span]:
        """Over the ids of the finished choice."""
        spans: list[Span] = []
        end = 0
        for version, tokens in groupby(self._versions(choice, ids)):
            start, end = end, end + len(list(tokens))
            spans += [] if version is None else [(version, start, end)]
        return spans

    def _versions(self, choice: int, ids: Sequence[int]) -> list[str | None]:
        """For each id. A request counts as far as what it drew was kept."""
        versions: list[str | None] = [None] * len(ids)
        for request in self._requests[choice]:
            kept = sum(takewhile(bool, map(eq, request.ids, ids))) if request.spans else 0
            for version, start, end in request.spans:
                for n in range(max(start, 0), min(end, kept)):
                    versions[n] = version
        return versions
