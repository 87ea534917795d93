"""/v1/completions with token ids: the token route."""

import re
from dataclasses import replace

from gateway.core.errors import UpstreamError, unusable
from gateway.core.events import Logprob
from gateway.core.turn import Json
from gateway.generation.backends.base import MOST_STOP_STRINGS, Backend
from gateway.generation.chunks import Ask, Chunk
from gateway.planning.plan import Plan, TokenPlan
from gateway.upstream.failover import Failover, Tries
from gateway.upstream.replica import Replica
from gateway.upstream.stream import EventStream

# Tokens per chunk when no client is watching. vLLM and the gateway both pay mostly by the chunk.
_UNSTREAMED_INTERVAL = 8
_MORE_THAN_ANY_CONTEXT = 2**30
_CONTEXT_IN_REFUSAL = re.compile(r"(?:maximum context length is |max_model_len\D{1,20})(\d+)")


def tokens_per_chunk(plan: Plan) -> int:
    turn = plan.turn
    if "stream_interval" in turn.sampling:
        return int(turn.sampling["stream_interval"])
    needs_each_token = turn.stream or plan.grammar or turn.thinking_budget is not None or turn.top_logprobs is not None
    return 1 if needs_each_token or not isinstance(plan, TokenPlan) else _UNSTREAMED_INTERVAL


class CompletionsBackend(Backend):
    path = "/v1/completions"
    can_carry_on = True
    _plan: TokenPlan

    def body(self, ask: Ask) -> Json:
        plan = self._plan
        body = self._shared_fields(ask)
        body["prompt"] = plan.prompt.followed_by(ask.written)
        body["max_tokens"] = ask.pause_after or ask.max_tokens
        if body.get("min_tokens"):
            body["min_tokens"] = max(0, body["min_tokens"] - len(ask.written))
        if ask.pause_at:
            body["stop"] = list(ask.pause_at[:MOST_STOP_STRINGS])
        if plan.turn.top_logprobs is not None:
            body |= {"logprobs": plan.turn.top_logprobs, "return_tokens_as_token_ids": True}
        if (interval := tokens_per_chunk(plan)) > 1:
            body["stream_interval"] = interval
        return body

    async def open(self, ask: Ask, failover: Failover, tries: Tries | None) -> tuple[EventStream, Replica]:
        if ask.max_tokens:
            return await self._stream(self.body(ask), failover, tries)
        # No limit and no known context. Left out, max_tokens would be 16, and vLLM's refusal of a huge one names it.
        try:
            return await self._stream(self.body(replace(ask, max_tokens=_MORE_THAN_ANY_CONTEXT)), failover, tries)
        except UpstreamError as error:
            if not (error.status == 400 and (context := _CONTEXT_IN_REFUSAL.search(error.message))):
                raise
        room = int(context[1]) - len(self._plan.prompt.token_ids) - len(ask.written)
        return await self._stream(self.body(replace(ask, max_tokens=max(room, 1))), failover, tries)

    def chunk(self, payload: Json) -> Chunk:
        choice = payload["choices"][0]
        ids = choice.get("token_ids")
        if ids is None and choice.get("text"):
            raise unusable("sent no token ids, though it was asked for them")
        chunk = Chunk([] if ids is None else self._checked_ids(ids))
        if choice.get("logprobs"):
            chunk.logprobs = self._logprobs(chunk.ids, choice["logprobs"])
        if choice.get("finish_reason"):
            chunk.ending = self._ending(choice, chunk.ids)
        return chunk

    async def prompt_ids(self, failover: Failover) -> list[int]:
        return list(self._plan.prompt.token_ids)

    def _logprobs(self, ids: list[int], logprobs: Json) -> list[Logprob]:
        try:
            return [
                self._logprob(token_id, logprobs["token_logprobs"][n], logprobs["top_logprobs"][n] or {})
                for n, token_id in enumerate(ids)
            ]
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise unusable("sent logprobs that cannot be read") from None

    def _logprob(self, token_id: int, logprob: float, others: dict[str, float]) -> Logprob:
        turn = self._plan.turn
        best = sorted(others.items(), key=lambda item: -item[1])
        if "logprob_token_ids" not in turn.sampling:
            best = best[: turn.top_logprobs]  # vLLM lists the sampled token too, even when it is not among the best
        top = tuple(self._entry(int(name.removeprefix("token_id:")), value) for name, value in best)
        return self._entry(token_id, logprob, top)

    def _entry(self, token_id: int, logprob: float, top: tuple[Logprob, ...] = ()) -> Logprob:
        label = f"token_id:{token_id}" if self._plan.turn.tokens_as_ids else ""
        return Logprob(self._plan.vocabulary.tokenizer.token_bytes(token_id), logprob, top, label)
