"""/v1/completions with token ids: the token route."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateway.core.errors import UpstreamError, unusable
from gateway.core.events import Logprob
from gateway.core.prompt import followed_by
from gateway.core.turn import Json
from gateway.vllm.backend import MOST_STOP_STRINGS, Backend, TokenFacts
from gateway.vllm.chunks import Ask, Chunk
from gateway.vllm.refusals import context_length_in
from gateway.vllm.server import ServerFacts

# For no limit and no known context. Left out, max_tokens would be 16, and vLLM's refusal of a huge one names it.
_MORE_THAN_ANY_CONTEXT = 2**30


@dataclass(frozen=True, slots=True)
class CompletionsBackend(Backend):
    path = "/v1/completions"

    tokens: TokenFacts
    prompt_ids: Sequence[int]
    tokens_per_chunk: int

    def body(self, ask: Ask) -> Json:
        body = self._token_fields(ask)
        body["prompt"] = followed_by(self.prompt_ids, ask.written)
        body["max_tokens"] = ask.pause_after or ask.max_tokens or _MORE_THAN_ANY_CONTEXT
        if "logprobs" in body:
            body["return_tokens_as_token_ids"] = True
        return body

    def chunk(self, payload: Json, ask: Ask) -> Chunk:
        choice = payload["choices"][0]
        ids = choice.get("token_ids")
        if ids is None and choice.get("text"):
            raise unusable("sent no token ids, though it was asked for them")
        chunk = Chunk([] if ids is None else self._checked_ids(ids))
        if choice.get("logprobs"):
            try:
                chunk.logprobs = self._logprobs(chunk.ids, choice["logprobs"])
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
                raise unusable("sent logprobs that cannot be read") from None
        if choice.get("finish_reason") or (chunk.ids and chunk.ids[-1] in self.stop_ids):
            chunk.ending = self._ending(choice, chunk.ids)
        return chunk

    def lesson_in(self, refusal: UpstreamError, facts: ServerFacts) -> ServerFacts:
        if not (facts.context_length or self.sampling.max_tokens):
            facts = replace(facts, context_length=context_length_in(refusal))
        return Backend.lesson_in(self, refusal, facts)

    def _token_fields(self, ask: Ask) -> Json:
        fields = self._shared_fields(ask)
        if fields.get("min_tokens"):
            fields["min_tokens"] = max(0, fields["min_tokens"] - len(ask.written))
        if not ask.may_end_at_once:
            fields["min_tokens"] = fields.get("min_tokens") or 1
        if ask.pause_at:
            fields["stop"] = list(ask.pause_at[:MOST_STOP_STRINGS])
        if self.reporting.top_logprobs is not None:
            fields["logprobs"] = self.reporting.top_logprobs
        if self.tokens_per_chunk > 1:
            fields["stream_interval"] = self.tokens_per_chunk
        return fields

    def _logprobs(self, ids: list[int], logprobs: Json) -> list[Logprob]:
        return [
            self._logprob(token_id, logprobs["token_logprobs"][n], logprobs["top_logprobs"][n] or {})
            for n, token_id in enumerate(ids)
        ]

    def _logprob(self, token_id: int, logprob: float, others: dict[str, float]) -> Logprob:
        best = sorted(others.items(), key=lambda item: -item[1])
        if "logprob_token_ids" not in self.sampling.fields:
            best = best[: self.reporting.top_logprobs]  # vLLM lists the sampled token too, even if it is not among them
        top = tuple(self._entry(int(name.removeprefix("token_id:")), value) for name, value in best)
        return self._entry(token_id, logprob, top)

    def _entry(self, token_id: int, logprob: float, top: tuple[Logprob, ...] = ()) -> Logprob:
        label = f"token_id:{token_id}" if self.reporting.tokens_as_ids else ""
        return Logprob(self.tokens.tokenizer.token_bytes(token_id), logprob, top, label)
