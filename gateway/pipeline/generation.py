"""One choice on the token route.

It usually takes one upstream request. When the gateway closes a thought, or an answer is held to a grammar,
a further request carries on from the tokens so far.
"""

from time import perf_counter

from gateway.core.events import Event, FinishReason, Logprob
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.pipeline.output import Output
from gateway.pipeline.plan import Plan
from gateway.upstream import errors
from gateway.upstream.pool import Pool
from gateway.upstream.stream import EventStream

_MOST_THOUGHTS_CLOSED = 3


class Generation:
    def __init__(self, plan: Plan, choice: int, pool: Pool, record: Record) -> None:
        assert plan.target.model.vocabulary
        self._plan = plan
        self._choice = choice
        self._pool = pool
        self._record = record
        self._model = plan.target.model
        self._vocabulary = plan.target.model.vocabulary
        self._output = Output(plan, choice, plan.start)
        self._stream: EventStream | None = None
        self._budget = plan.turn.thinking_budget if self._model.profile.thinking else None
        self._thoughts_closed = 0
        self._last_events: list[Event] = []
        self._finished = False

    async def read(self) -> list[Event] | None:
        """The events that one read from vLLM brought, which may be none; None at the end."""
        if not self._stream and not self._finished:
            if self._budget == 0 and self._output.machine.mid_thought:
                self._spend_budget()
            if not self._finished:
                self._stream = await self._pool.stream(
                    self._plan.target.served_name, self._plan.path, self._body(), self._record
                )
        if stream := self._stream:
            chunks = await stream.read()
            if chunks:
                self._take(stream, chunks)
            else:
                self.close()
        if not self._finished:
            return self._output.drain()
        events, self._last_events = self._last_events, []
        return events if events or self._stream else None

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None

    def count_usage(self) -> None:
        self._record.usage.completion_tokens += len(self._output.ids)
        self._record.usage.reasoning_tokens += self._output.reasoning_tokens

    def _body(self) -> Json:
        body, written = dict(self._plan.body), self._output.ids
        if self._choice and body.get("seed") is not None:
            body["seed"] = (body["seed"] + self._choice + 2**63) % 2**64 - 2**63  # as vLLM seeds its own choices
        if written:
            body["prompt"] = body["prompt"] + written
            if body["max_tokens"]:
                body["max_tokens"] -= len(written)
            if body.get("min_tokens"):
                body["min_tokens"] = max(0, body["min_tokens"] - len(written))
        return body

    def _take(self, stream: EventStream, chunks: list[Json]) -> None:
        record = self._record
        began = perf_counter()
        if not self._finished:
            record.first_token, record.last_token = record.first_token or began, began
        for chunk in chunks:
            if not chunk["choices"]:
                self._take_usage(chunk.get("usage") or {})
            elif self._stream is stream and not self._finished:
                self._take_tokens(chunk["choices"][0])
        record.own_seconds += perf_counter() - began

    def _take_usage(self, usage: Json) -> None:
        # A later request finds this reply's own tokens in the cache, which says nothing about the prompt.
        if self._choice == 0 and not self._thoughts_closed:
            self._record.usage.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0

    def _take_tokens(self, choice: Json) -> None:
        output, ids, reason = self._output, choice.get("token_ids"), choice.get("finish_reason")
        if ids is None:
            if choice.get("text"):
                raise errors.broken("sent no token ids; the gateway needs a vLLM that knows return_token_ids")
            ids = []
        logprobs = choice.get("logprobs")
        stop_at = len(ids) - 1 if reason == "stop" and ids and self._is_stop(ids[-1], choice) else -1
        for n, token_id in enumerate(ids):
            if logprobs:
                output.logprobs.append(self._logprob(token_id, logprobs, n))
            if n == stop_at:
                output.ids.append(token_id)
                break
            output.add(token_id)
            if (output.writer.stopped or output.looping or self._budget is not None) and self._intervene():
                return
        if reason == "stop":
            self._finish("stop", choice.get("stop_reason"))
        elif reason:
            self._finish("length", "repetition" if reason == "repetition" else None)

    def _is_stop(self, token_id: int, choice: Json) -> bool:
        vocabulary = self._vocabulary
        return (
            token_id == choice.get("stop_reason")
            or token_id in vocabulary.stop_ids
            or token_id in vocabulary.special_ids
        )

    def _intervene(self) -> bool:
        """End the upstream request when there is cause, and say so."""
        output = self._output
        mid_thought = output.machine.mid_thought
        if output.writer.stopped:
            self._finish("stop", None)
        elif output.detokenizer.mid_character:
            return False
        elif output.looping:
            output.forget_loop()
            self._record.loops.append(output.writer.open_kind or "content")
            if mid_thought and self._model.profile.thinking:
                self._close_thought("repetition")
            else:
                self._finish("length", "repetition")
        elif mid_thought and self._budget is not None and output.reasoning_tokens >= self._budget:
            self._spend_budget()
        else:
            return False
        self.close()
        return True

    def _spend_budget(self) -> None:
        self._record.budgets_spent += 1
        self._close_thought(None)

    def _close_thought(self, stop_reason: str | None) -> None:
        output, thinking, limit = self._output, self._model.profile.thinking, self._plan.body["max_tokens"]
        assert thinking
        # Leaving room for a call also lets the model think again, so it gets that room once.
        for_calls = thinking.close_for_calls if self._plan.tools and not self._thoughts_closed else None
        closer = self._vocabulary.tokenizer.encode(for_calls or thinking.close)
        self._thoughts_closed += 1
        if self._thoughts_closed > _MOST_THOUGHTS_CLOSED or (limit and len(output.ids) + len(closer) >= limit):
            self._finish("length", stop_reason)
            return
        thought = output.reasoning_tokens
        for token_id in closer:
            output.add(token_id)
            if self._plan.turn.top_logprobs is not None:
                output.logprobs.append(Logprob(self._vocabulary.tokenizer.token_bytes(token_id), 0.0))
        output.reasoning_tokens = thought
        output.forget_loop()

    def _finish(self, reason: FinishReason, stop_reason: str | int | None) -> None:
        self._finished = True
        self._last_events = self._output.finish(reason, stop_reason, self._record)

    def _logprob(self, token_id: int, logprobs: Json, n: int) -> Logprob:
        token_bytes = self._vocabulary.tokenizer.token_bytes
        # vLLM lists the sampled token too, even when it is not among the best.
        ranked = sorted((logprobs["top_logprobs"][n] or {}).items(), key=lambda item: -item[1])[
            : self._plan.turn.top_logprobs
        ]
        top = tuple(Logprob(token_bytes(int(name.removeprefix("token_id:"))), value) for name, value in ranked)
        return Logprob(token_bytes(token_id), logprobs["token_logprobs"][n], top)
