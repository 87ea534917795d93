"""One choice on the token route.

It usually takes one upstream request. When the gateway closes a thought, a further request carries on from the
tokens so far. A grammar comes with such a request too, once the thought is over: so reasoning stays free, and a
vLLM with --reasoning-parser, which skips grammars until it has seen a thought end, applies it all the same.
A grammar that only governs calls waits longer, where it can: until a call begins.
"""

from collections.abc import Set

from gateway.core.events import Logprob
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.pipeline.choice import Choice
from gateway.pipeline.defaults import skipped_thought
from gateway.pipeline.output import Output
from gateway.pipeline.plan import Plan
from gateway.prompting.grammar.turn import structured_outputs
from gateway.upstream import errors
from gateway.upstream.pool import Pool
from gateway.upstream.stream import EventStream

_MOST_THOUGHTS_CLOSED = 3


class Generation(Choice):
    def __init__(self, plan: Plan, index: int, pool: Pool, record: Record) -> None:
        super().__init__(plan, index, pool, record, Output(plan, index, plan.start))
        assert self._model.vocabulary
        self._tokenizer = self._model.vocabulary.tokenizer
        self._budget = plan.turn.thinking_budget if self._model.profile.thinking else None
        self._thoughts_closed = 0
        self._grammar_waits = bool(plan.constrained_by) and "structured_outputs" not in plan.body
        self._awaited_openers: Set[int] = frozenset()
        self._calling = False
        if self._grammar_waits:
            self._output.machine.calls_in_thought = False
            # Until the model begins a thought, what it writes may have to be written again under the grammar.
            self._output.provisional = self._output.machine.state.part != "reasoning"

    async def _open(self) -> EventStream | None:
        if self._budget == 0 and self._output.machine.mid_thought:
            self._spend_budget()
        if self._finished:
            return None
        self._awaited_openers = frozenset()
        body, written = self._own_body(), self._output.ids
        if written:
            if body["max_tokens"] and len(written) >= body["max_tokens"]:
                self._finish("length", None)
                return None
            body["prompt"] = body["prompt"] + written
            body["max_tokens"] = body["max_tokens"] and body["max_tokens"] - len(written)
            if body.get("min_tokens"):
                body["min_tokens"] = max(0, body["min_tokens"] - len(written))
        if self._plan.constrained_by and not self._grammar_waits and "structured_outputs" not in body:
            model, state = self._model, self._output.machine.state.name
            body["structured_outputs"] = structured_outputs(
                self._plan.turn, model.profile, model.syntax.markers, state, calling=self._calling
            )
            self._calling = False
        return await self._request(body)

    def _take_usage(self, usage: Json) -> None:
        # A later request also finds this reply's own tokens in the cache.
        self._note_cached_tokens(usage)
        self._record.usage.cached_tokens = min(self._record.usage.cached_tokens, len(self._plan.prompt.token_ids))

    def _take_chunk(self, chunk: Json) -> None:
        choice = chunk["choices"][0]
        output, ids, reason = self._output, choice.get("token_ids"), choice.get("finish_reason")
        if ids is None:
            if choice.get("text"):
                raise errors.broken("sent no token ids; the gateway needs a vLLM that knows return_token_ids")
            ids = []
        logprobs = choice.get("logprobs")
        ends_with_stop = reason == "stop" and ids and self._is_stop_token(ids[-1], choice)
        for n, token_id in enumerate(ids[:-1] if ends_with_stop else ids):
            if self._grammar_waits and (closing := self._closing_part_of(token_id)):
                self._grammar_waits = False
                self._write(self._tokenizer.encode(closing), None)
                self.close()
                return
            if token_id in self._awaited_openers:
                # The grammar writes this token again. A second free choice would make calls rarer than they are.
                self._calling = True
                self.close()
                return
            if logprobs:
                output.logprobs.append(self._logprob(token_id, logprobs, n))
            output.add(token_id)
            watchful = output.writer.stopped or output.looping or self._grammar_waits or self._budget is not None
            if watchful and self._intervene():
                self.close()
                return
        if reason == "stop" and self._grammar_waits:
            # The model gave up before the answer that the request insists on.
            self._start_over() if output.provisional else self._close_thought(None)
            self.close()
        elif reason:
            if ends_with_stop:
                output.ids.append(ids[-1])
                output.logprobs += [self._logprob(ids[-1], logprobs, -1)] if logprobs else []
            self._finish_as_told(choice)

    def _closing_part_of(self, token_id: int) -> str:
        """Where a thought's closer is plain text, one token can end it and begin the answer, ahead of the grammar."""
        state = self._output.machine.state
        for closer, _ in state.markers if state.part == "reasoning" else ():
            if closer.isascii() and closer[-1] in (text := self._tokenizer.decode([token_id])).rstrip()[:-1]:
                before = self._tokenizer.decode(self._output.ids[-len(closer) :])[1 - len(closer) :]
                if (at := (before + text).find(closer)) >= 0:
                    return text[: at + len(closer) - len(before)]
        return ""

    def _intervene(self) -> bool:
        """Whether there was cause to end the upstream request."""
        output = self._output
        part, mid_thought = output.machine.state.part, output.machine.mid_thought
        output.provisional = output.provisional and part != "reasoning"
        if output.provisional:
            if part is None and not (output.writer.written or output.looping):
                return False
            self._start_over()
        elif output.writer.stopped:
            self._finish("stop", None)
        elif self._grammar_waits and part != "reasoning":
            self._grammar_waits = False
            calls = self._model.syntax.calls
            if (
                calls
                and output.machine.state.calls
                and not (self._plan.turn.must_call or self._plan.has_answer_grammar)
            ):
                self._awaited_openers = calls.opener_ids
            return not self._awaited_openers
        elif output.detokenizer.mid_character:
            return False
        elif output.looping:
            self._record.loops.append(output.writer.open_kind or "content")
            if output.writer.open_kind != "call" and part == "reasoning" and self._model.profile.thinking:
                self._close_thought("repetition")
            else:
                self._finish("length", "repetition")
        elif mid_thought and self._budget is not None and output.reasoning_tokens >= self._budget:
            self._spend_budget()
        else:
            return False
        return True

    def _start_over(self) -> None:
        """The model chose not to think."""
        self._output = Output(self._plan, self._index, self._plan.start)
        self._grammar_waits = False
        self._write(self._tokenizer.encode(skipped_thought(self._model, self._plan.start.state)), None)
        self._output.usage_correction = -len(self._output.ids)  # like a template's empty thought, it is no output

    def _spend_budget(self) -> None:
        self._record.budgets_spent += 1
        self._close_thought(None)

    def _close_thought(self, stop_reason: str | None) -> None:
        thinking = self._model.profile.thinking
        assert thinking
        # Leaving room for a call also lets the model think again, so it gets that room once.
        for_calls = thinking.close_for_calls if self._plan.tools and not self._thoughts_closed else None
        self._thoughts_closed += 1
        self._grammar_waits = False
        if self._thoughts_closed > _MOST_THOUGHTS_CLOSED:
            self._finish("length", stop_reason)
        else:
            self._write(self._tokenizer.encode(for_calls or thinking.close), stop_reason)

    def _write(self, ids: list[int], stop_reason: str | None) -> None:
        """Write tokens in the model's stead, unless they would leave it no room."""
        output, limit = self._output, self._plan.body["max_tokens"]
        if limit and len(output.ids) + len(ids) >= limit:
            self._finish("length", stop_reason)
            return
        thought = output.reasoning_tokens
        for token_id in ids:
            output.add(token_id)
            if self._plan.turn.top_logprobs is not None:
                output.logprobs.append(Logprob(self._tokenizer.token_bytes(token_id), 0.0))
        output.reasoning_tokens = thought
        output.forget_loop()

    def _logprob(self, token_id: int, logprobs: Json, n: int) -> Logprob:
        token_bytes = self._tokenizer.token_bytes
        # vLLM lists the sampled token too, even when it is not among the best.
        ranked = sorted((logprobs["top_logprobs"][n] or {}).items(), key=lambda item: -item[1])
        best = ranked[: self._plan.turn.top_logprobs]
        top = tuple(Logprob(token_bytes(int(name.removeprefix("token_id:"))), value) for name, value in best)
        return Logprob(token_bytes(token_id), logprobs["token_logprobs"][n], top)
