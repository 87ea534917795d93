"""Steering on the token route, where any reply can be carried on from its tokens.

A thinking budget, a grammar that has not taken hold, a loop and a dead replica all come to the same:
end this upstream request, and ask again with the tokens so far.
"""

import copy
from enum import Enum, auto

from gateway.core.events import Logprob
from gateway.core.names import Repair
from gateway.core.turn import Json
from gateway.generation.output import Mark
from gateway.generation.steering import Redrawable, Verdict
from gateway.generation.token_output import TokenOutput
from gateway.grammar.planned import Grammar, Timing
from gateway.parsing.written import Place
from gateway.planning.defaults import skipped_thought
from gateway.planning.plan import TokenPlan
from gateway.profiles.schema import Thinking
from gateway.vllm.chunks import Ask, Chunk, Ending, ReportedUsage

_MOST_THOUGHTS_CLOSED = 3
_ROOM_FOR_A_CALL = 64  # tokens past the budget; a call that is still open then is taken for a draft
_GO_ON = Verdict.GO_ON  # looking a member up costs as much as the rest of a token's checks


class Phase(Enum):
    UNDECIDED = auto()  # there is a grammar, and the model has not shown whether it will think
    REASONING = auto()  # there is a grammar, and the model thinks
    SETTLED = auto()  # vLLM enforces the grammar, if there is one


_SETTLED = Phase.SETTLED


class TokenSteering(Redrawable):
    output: TokenOutput

    def __init__(self, plan: TokenPlan, choice: int) -> None:
        super().__init__()
        self.output = TokenOutput(plan, choice, plan.start, plan.vocabulary, plan.prompt.token_ids)
        self._plan = plan
        self._choice = choice
        self._model = plan.served.model
        self._tokenizer = plan.vocabulary.tokenizer
        self._budget = plan.turn.reasoning.budget if self._model.profile.thinking else None
        self._thoughts_closed = 0
        # Where the model was last asked, or the answer's grammar took hold, and the grammar for a request from there.
        self._asked_at = Mark()
        self._grammar: Json | None = plan.grammar.of_first_request if plan.grammar else None
        self._answer_due_at: int | None = None  # in tokens, once the model has tried to end an empty turn there
        if not plan.grammar or plan.grammar.timing is Timing.NOW:
            self._enter(_SETTLED)
        else:
            self._enter(Phase.REASONING if self._is_reasoning() else Phase.UNDECIDED)

    def next_ask(self) -> Ask | None:
        output, limit = self.output, self._plan.max_tokens
        if self._budget == 0 and not output.is_finished and output.mid_thought:
            self._spend_budget()
        if output.is_finished:
            return None
        written = tuple(output.ids)
        if limit and len(written) >= limit:
            self._finish("length")
            return None
        self._asked_at = output.mark()
        room, may_end = limit and limit - len(written), self._answer_due_at != len(written)
        return Ask(self._choice, written, room, self._grammar, may_end_at_once=may_end)

    def take(self, chunk: Chunk) -> Verdict:
        output, ending, logprobs = self.output, chunk.ending, chunk.logprobs
        ids = chunk.ids[:-1] if ending and ending.by_stop_token else chunk.ids
        # It takes none in a reply with a grammar, so only the limits apply, and they would find nothing to do.
        if self._budget is None and not logprobs and output.add_plain(ids):
            return self._end(chunk, ending) if ending else _GO_ON
        for n, token_id in enumerate(ids):
            if self._phase is _SETTLED:
                output.add(token_id, logprobs[n] if logprobs else None)
                verdict = self._apply_limits()
            else:
                verdict = self._take_before_answer(token_id, logprobs[n] if logprobs else None)
            if verdict is not _GO_ON:
                return verdict
        return self._end(chunk, ending) if ending else _GO_ON

    def can_recover(self) -> bool:
        """vLLM starts a grammar at the end of the prompt, so half way it needs one for what is left."""
        if self._phase is not _SETTLED or self.output.is_unsent(self._asked_at):
            return True
        if grammar := self._plan.grammar:
            # In free text, a new grammar allows just what the old one still did.
            return self.output.mid_answer if grammar.leaves_text_free else self._rest_of_answer() is not None
        return not self._plan.turn.structured_outputs

    def recover(self) -> None:
        if self._phase is not _SETTLED:
            self._grammar = None  # the thought may have broken off within a marker, or at a token that it refused
        elif (self._grammar or self._plan.turn.structured_outputs) and not self.output.rewind(self._asked_at):
            # If there was one only for a call that has been drawn again, the rest is checked.
            self._grammar = self._rest_of_answer()
            if not self._grammar:
                self._constrain()

    def take_usage(self, usage: ReportedUsage) -> None:
        """The gateway has every token, so it counts them itself."""

    def unsent_from(self, place: Place | None) -> Mark | None:
        mark = self.output.mark_before(place) if place else self._asked_at
        return mark if mark and self.output.is_unsent(mark) else None

    def redrawn(self, place: Place | None, grammar: Grammar | None, *, orders_keys: bool) -> "TokenSteering":
        twin = copy.copy(self)
        if not place:
            twin.output = self.output.copy_up_to(self._asked_at)
            return twin
        output, lead = self.output.copy_before(place, is_exact=grammar is not None)
        twin.output = output
        # Between calls the grammar has the model write it, so that it can use its usual token, such as `}},`.
        if lead and not place.follows_call:
            output.inject(self._tokenizer.encode(lead))
            lead = ""
        twin._enter(_SETTLED)
        is_unwritten = not output.ids
        if grammar and (is_unwritten or (twin._is_reasoning() and not place.follows_call)):
            # A vLLM with a reasoning parser applies no grammar until it has seen a thought end.
            output.inject(self._tokenizer.encode(skipped_thought(self._model, output.state.name)))
            if is_unwritten:
                output.count_as(0)
        twin._grammar, state = None, output.state.name
        if grammar:
            twin._grammar = grammar.for_call(state, follows_call=place.follows_call, lead=lead, orders_keys=orders_keys)
        return twin

    def _rest_of_answer(self) -> Json | None:
        """The grammar for it, if the answer is JSON. That misses some of the schema, but the whole is checked."""
        grammar, checks, output = self._plan.grammar, self._plan.checks, self.output
        if not (grammar and checks) or checks.answer_schema is None or output.calls or output.open_call:
            return None
        if not (answer := output.checked_answer):
            is_unbegun = output.mid_answer and not checks.answer_prefill
            return grammar.from_state(output.state.name) if is_unbegun else None
        # The parser holds back blanks, half a character, and what may begin a stop string.
        _, found, held_back = self._tokenizer.decode(output.ids).rpartition(answer)
        is_whole = found and not held_back.endswith("\N{REPLACEMENT CHARACTER}")
        return grammar.after(checks.answer_prefill + answer + held_back) if is_whole else None

    def _apply_limits(self) -> Verdict:
        """Stop strings, loops and the thinking budget."""
        output = self.output
        if output.is_stopped:
            return self._finish("stop")
        if output.is_looping:
            return self._end_loop()
        if self._budget is None or output.reasoning_tokens < self._budget:
            return _GO_ON
        if output.reasoning_tokens >= self._budget + _ROOM_FOR_A_CALL:
            output.drop_draft()
        return self._spend_budget() if output.mid_thought else _GO_ON

    def _take_before_answer(self, token_id: int, logprob: Logprob | None) -> Verdict:
        output = self.output
        if self._phase is Phase.UNDECIDED:
            output.add(token_id, logprob)
            return self._see_if_model_thinks()
        # Where reasoning ends with plain text, one token can end it and begin the answer.
        closing = next(filter(None, (self._closing_part(closer, token_id) for closer, _ in output.state.markers)), "")
        if closing and not self._grammar_allows_thought():
            return self._write(closing, None)  # else that token would be ahead of the grammar
        output.add(token_id, logprob)
        if closing:
            self._enter(_SETTLED)
            return self._apply_limits()
        if self._is_reasoning() or output.is_stopped:
            return self._apply_limits()
        return (
            self._note_grammar_holds(output.mark(), output.state.name) if self._has_taken_hold() else self._constrain()
        )

    def _see_if_model_thinks(self) -> Verdict:
        if self._is_reasoning():
            self._enter(Phase.REASONING)
            return self._apply_limits()
        if not self.output.has_begun:
            return _GO_ON
        if self._answers_under_grammar():
            return self._note_grammar_holds(Mark(), self._plan.start.state)
        return _GO_ON if self._grammar_allows_thought() else self._start_over()

    def _grammar_allows_thought(self) -> bool:
        return bool(self._grammar and self._plan.grammar and self._plan.grammar.timing is Timing.AROUND_THOUGHT)

    def _answers_under_grammar(self) -> bool:
        """For a model that has not thought. Such a grammar takes any first token, but a second only if both fit."""
        return self._grammar_allows_thought() and len(self.output.ids) > 1

    def _has_taken_hold(self) -> bool:
        """Whether the thought has ended in a way that starts this request's grammar."""
        closers = self._plan.grammar.closers if self._grammar and self._plan.grammar else ()
        return any(closer in self._tokenizer.decode(self.output.ids[-len(closer) :]) for closer in closers)

    def _note_grammar_holds(self, since: Mark, state: str) -> Verdict:
        assert self._plan.grammar
        self._enter(_SETTLED)
        self._asked_at, self._grammar = since, self._plan.grammar.from_state(state)
        return self._apply_limits()

    def _start_over(self) -> Verdict:
        """The model chose not to think, so what it wrote must be written again under the grammar."""
        self.output.rewind(Mark())
        verdict = self._write(skipped_thought(self._model, self._plan.start.state), None)
        self.output.count_as(0)  # like a template's empty thought, it is no output
        return verdict

    def _close_thought(self, stop_reason: str | None = None) -> Verdict:
        thinking = self._model.profile.thinking
        self._thoughts_closed += 1
        if not thinking or self._thoughts_closed > _MOST_THOUGHTS_CLOSED:
            return self._finish("length", stop_reason)
        return self._write(self._closer(thinking), stop_reason)

    def _end(self, chunk: Chunk, ending: Ending) -> Verdict:
        output = self.output
        if self._phase is Phase.UNDECIDED:
            if self._answers_under_grammar():
                self._note_grammar_holds(Mark(), self._plan.start.state)
            elif ending.reason == "stop" or output.has_begun:
                return self._start_over()
        elif self._phase is Phase.REASONING and ending.reason == "stop":
            return self._close_thought()
        before_stop = output.mark() if output.is_empty and self._owes_answer(ending) else None
        if ending.by_stop_token:
            output.add_stop_token(chunk.ids[-1], chunk.logprobs[-1:])
        self._finish(ending.reason, ending.stop_reason)
        # Only the end shows whether text that the parser held back was a call.
        if before_stop and output.is_empty and not output.is_stopped:
            self._ask_for_answer(before_stop)
        return Verdict.LEAVE

    def _owes_answer(self, ending: Ending) -> bool:
        """Whether the model has ended its turn of its own accord, in or after reasoning, and for the first time."""
        plan, turn = self._plan, self._plan.turn
        if ending.reason != "stop" or self._answer_due_at is not None or plan.is_clients_stop(ending.stop_reason):
            return False
        if turn.sampling.is_models_own and not turn.sampling.redraws:
            return False
        has_clients_grammar = not plan.grammar and turn.structured_outputs
        return plan.may_think and bool(self.output.ids or self._is_reasoning()) and not has_clients_grammar

    def _ask_for_answer(self, before_stop: Mark) -> None:
        if not (thinking := self._model.profile.thinking):
            return
        output = self.output = self.output.copy_up_to(before_stop)
        output.note_repair(Repair.EMPTY_TURN)
        self._thoughts_closed += 1
        closer = self._closer(thinking)
        if not output.mid_thought:
            written = self._tokenizer.decode(output.ids[-len(closer) :])
            closer = _rest_of(closer, written) or (closer if self._is_reasoning() else "")
        self._write(closer, None)
        self._answer_due_at = len(output.ids)

    def _end_loop(self) -> Verdict:
        self._note_loop()
        if self._is_reasoning() and self.output.open_part != "call":
            return self._close_thought("repetition")
        return self._finish("length", "repetition")

    def _spend_budget(self) -> Verdict:
        self._budgets_spent += 1
        return self._close_thought()

    def _closer(self, thinking: Thinking) -> str:
        # Leaving room for a call also lets the model think again, so it gets that room once.
        if self._plan.tools and self._thoughts_closed == 1 and thinking.close_for_calls:
            return thinking.close_for_calls
        return thinking.close

    def _write(self, text: str, stop_reason: str | None) -> Verdict:
        """End the reasoning in the model's stead, unless that would leave it no room for an answer."""
        output, limit = self.output, self._plan.max_tokens
        ids = self._tokenizer.encode(text)
        if limit and len(output.ids) + len(ids) >= limit:
            return self._finish("length", stop_reason)
        output.inject(ids)
        return self._constrain()

    def _constrain(self) -> Verdict:
        """Ask again, and under the plan's grammar if it has one."""
        if grammar := self._plan.grammar:
            self._enter(_SETTLED)
            self._grammar = grammar.from_state(self.output.state.name)
        return Verdict.LEAVE

    def _enter(self, phase: Phase) -> None:
        self._phase = phase
        self.output.hold_events(phase is Phase.UNDECIDED)

    def _closing_part(self, closer: str, token_id: int) -> str:
        """The start of the token's text that completes the closer, if other text follows it."""
        if not closer.isascii():
            return ""
        text = self._tokenizer.decode([token_id])
        if closer[-1] not in text.rstrip()[:-1]:
            return ""
        before = self._tokenizer.decode(self.output.ids[-len(closer) :])[1 - len(closer) :]
        at = (before + text).find(closer)
        return text[: at + len(closer) - len(before)] if at >= 0 else ""

    def _is_reasoning(self) -> bool:
        return self.output.state.part == "reasoning"


def _rest_of(closer: str, written: str) -> str:
    """What is left of a closer that the text ends within; empty if it ends within none."""
    closer = closer.lstrip()
    return next((closer[n:] for n in range(len(closer), 0, -1) if written.endswith(closer[:n])), "")
