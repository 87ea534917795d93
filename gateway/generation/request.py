"""One upstream request of a choice."""

from gateway.core.turn import Json
from gateway.generation.pauses import BUDGET_SLACK, is_pause
from gateway.upstream.replica import Replica
from gateway.upstream.stream import EventStream
from gateway.vllm.backend import Backend
from gateway.vllm.chunks import Ask, Chunk


class UpstreamRequest:
    def __init__(self, ask: Ask, backend: Backend, stream: EventStream, replica: Replica) -> None:
        self.stream = stream
        self.replica = replica
        self.wanted = True  # once it is not, it is read only for the usage at its end
        self._ask = ask
        self._backend = backend
        self._tokens = 0
        self._ended = False

    @property
    def is_about_to_end(self) -> bool:
        """Whether reading on is worth its usage and its connection."""
        limit = self._ask.pause_after
        return self._ended or (limit is not None and limit - self._tokens <= BUDGET_SLACK)

    def chunk(self, payload: Json) -> Chunk:
        chunk = self._backend.chunk(payload, self._ask)
        self._tokens += len(chunk.ids)
        if chunk.ending:
            self._ended = True
            if not self._backend.renders_prompt and is_pause(chunk.ending, self._ask):
                chunk.ending = None
        return chunk
