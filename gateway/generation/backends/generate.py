"""/inference/v1/generate: the token route with images, audio or video, whose placeholders vLLM expands."""

from gateway.core.errors import unusable
from gateway.core.events import Logprob
from gateway.core.turn import Json
from gateway.generation.backends.base import MOST_STOP_STRINGS
from gateway.generation.backends.chat import prompt_fields, rendered_ids
from gateway.generation.backends.completions import CompletionsBackend, tokens_per_chunk
from gateway.generation.chunks import Ask, Chunk
from gateway.planning.chat_route import conversation_for_vllm
from gateway.planning.defaults import template_arguments
from gateway.planning.media_parts import BESIDE_SAMPLING
from gateway.upstream.failover import Failover, Tries
from gateway.upstream.replica import Replica
from gateway.upstream.stream import EventStream
from gateway.vllm.questions import GENERATE_PATH

_OF_THE_REQUEST = ("model", "stream", "stream_options", "return_token_ids", *BESIDE_SAMPLING)


class GenerateBackend(CompletionsBackend):
    path = GENERATE_PATH
    _written = 0  # of the reply, in the current request's prompt

    def body(self, ask: Ask) -> Json:
        plan, server = self._plan, self._plan.served.server
        # This endpoint applies none of the server's defaults.
        defaults = plan.served.model.checkpoint.sampling if server.sampling is None else server.sampling
        sampling = defaults | self._shared_fields(ask)
        body = {name: sampling.pop(name) for name in _OF_THE_REQUEST if name in sampling}
        if "vllm_xargs" in sampling:
            sampling["extra_args"] = sampling.pop("vllm_xargs")
        # Left out, it is the rest of the context, which only vLLM knows.
        if limit := ask.pause_after or (plan.turn.max_tokens and ask.max_tokens):
            sampling["max_tokens"] = limit
        if sampling.get("min_tokens"):
            sampling["min_tokens"] = max(0, sampling["min_tokens"] - len(ask.written))
        if ask.pause_at:
            sampling["stop"] = list(ask.pause_at[:MOST_STOP_STRINGS])
        if plan.turn.top_logprobs is not None:
            sampling["logprobs"] = plan.turn.top_logprobs
        if (interval := tokens_per_chunk(plan)) > 1:
            sampling["stream_interval"] = interval
        if "structured_outputs" in sampling:
            body["reasoning_ended"] = True  # else a reasoning parser would hold the grammar back
        ids = plan.prompt.followed_by(ask.written)
        return body | {"token_ids": ids, "content_parts": plan.media, "sampling_params": sampling}

    async def open(self, ask: Ask, failover: Failover, tries: Tries | None) -> tuple[EventStream, Replica]:
        self._written = len(ask.written)
        return await self._stream(self.body(ask), failover, tries)

    def chunk(self, payload: Json) -> Chunk:
        chunk = super().chunk(payload)
        if expanded := payload.get("prompt_token_ids"):
            chunk.prompt_ids = self._checked_ids(expanded)[: len(expanded) - self._written]
        return chunk

    async def prompt_ids(self, failover: Failover) -> list[int]:
        """Only vLLM can expand the placeholders, and /tokenize takes media only in messages."""
        turn, served = self._plan.turn, self._plan.served
        arguments = template_arguments(turn, served).values | turn.template_kwargs
        fields = prompt_fields(turn, conversation_for_vllm(turn, served.model.profile), arguments)
        return await rendered_ids(served.upstream_name, fields, failover)

    def _logprobs(self, ids: list[int], logprobs: Json) -> list[Logprob]:
        try:
            entries = [logprobs["content"][n] for n in range(len(ids))]
            return [self._logprob(entry["token_id"], entry["logprob"], _others(entry)) for entry in entries]
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise unusable("sent logprobs that cannot be read") from None


def _others(entry: Json) -> dict[str, float]:
    return {str(other["token_id"]): other["logprob"] for other in entry.get("top_logprobs") or ()}
