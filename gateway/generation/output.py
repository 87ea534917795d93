"""What one choice has written so far: parsed, counted and watched for loops."""

import copy
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple, Self

from gateway.core.events import Event, Finished, FinishReason, Logprob, PartDelta, PartKind, Tokens
from gateway.core.names import Repair
from gateway.core.record import Outcome
from gateway.grammar.planned import Timing
from gateway.models.model import Vocabulary
from gateway.parsing.detokenize import Detokenizer
from gateway.parsing.loops import CHECK_EVERY, LoopGuard
from gateway.parsing.machine import Machine, Start
from gateway.parsing.syntax import State, Syntax
from gateway.parsing.writer import PartWriter
from gateway.parsing.written import Place, WrittenCall
from gateway.planning.checks import Checks
from gateway.planning.plan import Plan


class Mark(NamedTuple):
    """A point in an output, to go back to. By default its beginning."""

    ids: int = 0
    logprobs: int = 0
    events: int = 0
    reasoning_tokens: int = 0
    characters: int = 0  # that the parser has been fed


class Output(ABC):
    """Only its own methods change it. TokenOutput reads the model's tokens, and TextOutput text from vLLM."""

    def __init__(
        self, plan: Plan, choice: int, start: Start, syntax: Syntax, own_stops: Sequence[str], prompt_ids: Sequence[int]
    ) -> None:
        turn = plan.turn
        self._plan = plan
        self._choice = choice
        self._start = start
        self._syntax = syntax
        self._own_stops = own_stops
        self._prompt_ids = prompt_ids
        self._guards_loops = plan.guards_loops
        self._reports_tokens = turn.reporting.needs_tokens
        # An unstreamed reply keeps its events to the end, so that any part of it can be written again.
        self._keeps_events = not turn.stream
        self._uncounted = 0  # where the ids are not what the model is said to have written
        self._finish_reason: FinishReason | None = None
        self._finished: Finished | None = None  # until it is drained
        self._sent_events = self._sent_ids = self._sent_logprobs = 0
        self._own_repairs: frozenset[Repair] = frozenset()  # as against the parser's
        self._checks = plan.checks
        self._held_from: Mark | None = None
        self._sent_answer: list[str] = []  # only where it is checked
        self._begin()

    @property
    def ids(self) -> Sequence[int]:
        return self._ids

    @property
    def text(self) -> str:
        """As vLLM sent it, where the gateway does not read tokens."""
        return ""

    @property
    def token_count(self) -> int:
        return len(self._ids) - self._uncounted

    @property
    def reasoning_tokens(self) -> int:
        return self._reasoning_tokens

    @property
    def open_part(self) -> PartKind | None:
        return self._writer.open_kind

    @property
    def is_stopped(self) -> bool:
        """By a stop string, or by one call too many. A sample that is kept runs on, or it would end in half a call."""
        writer = self._writer
        if not writer.stopped:
            return False
        may_run_on = self._plan.turn.sampling.is_models_own and not self._own_stops  # those would now go unseen
        return bool(writer.stop_string or writer.calls_loop or not may_run_on)

    @property
    def is_looping(self) -> bool:
        return self._is_looping

    @property
    def is_finished(self) -> bool:
        return self._finish_reason is not None

    @property
    def finish_reason(self) -> FinishReason | None:
        return self._finish_reason

    @property
    def calls(self) -> Sequence[WrittenCall]:
        """Those that have ended. The same list only ever grows."""
        return self._writer.ended_calls

    @property
    def open_call(self) -> WrittenCall | None:
        return self._writer.open_call

    @property
    def possible_call(self) -> Place | None:
        """Where text begins that may yet turn out to be a call."""
        return None

    @property
    def faults(self) -> Sequence[str]:
        return self._writer.faults

    @property
    def promised_answer(self) -> str | None:
        """An answer that should fit a schema or be a call, once the model itself has ended it."""
        if not (self._finished and self._finish_reason == "stop" and self._checks):
            return None
        is_promised = self._checks.answer_schema is not None or self._plan.turn.must_call
        if not is_promised or self._plan.is_clients_stop(self._finished.stop_reason):
            return None
        return "".join([*self._sent_answer, *_answer_in(self._writer.events)])

    @property
    def has_sent_anything(self) -> bool:
        return bool(self._sent_events or self._sent_ids or self._sent_logprobs)

    def has_answer_after(self, mark: Mark) -> bool:
        return any(map(str.strip, _answer_in(self._writer.events[mark.events - self._sent_events :])))

    def hold_from(self, mark: Mark | None) -> None:
        """Nothing past the mark leaves, since it may be drawn again."""
        self._held_from = mark

    def count_as(self, tokens: int) -> None:
        """vLLM's own count, which may know of tokens whose ids it did not send."""
        self._uncounted = len(self._ids) - tokens

    def drain(self) -> list[Event]:
        """The events that are ready for the client."""
        if self._keeps_events:
            return []
        events = self._checked_events(self._checks) if self._checks else self._writer.take_events()
        self._sent_events += len(events)
        if self._reports_tokens:
            events += self._unsent_tokens()
        if self._finished and not self._held_from:
            events.append(self._finished)
            self._finished = None
        return events

    def finish(self, reason: FinishReason, stop_reason: str | int | None) -> None:
        writer = self._writer
        if not writer.stopped:
            self._end_text(cut=reason == "length")
        writer.finish(cut=reason == "length")
        if writer.calls_loop:
            reason, stop_reason = "length", "repetition"
        elif self.is_stopped:
            reason = "stop"
            stop_reason = None if writer.stop_string in self._own_stops else writer.stop_string
        if reason == "stop" and writer.calls:
            reason = "tool_calls"
        self._finish_reason, self._finished = reason, Finished(self._choice, reason, stop_reason)
        self._keeps_events = False

    def outcome(self, loops: Sequence[str] = (), budgets_spent: int = 0) -> Outcome:
        """The arguments are what steering has counted."""
        writer, is_finished = self._writer, self.is_finished
        return Outcome(
            tokens=self.token_count,
            reasoning_tokens=self._reasoning_tokens,
            finish_reason=self._finish_reason,
            loops=[*loops, "call"] if writer.calls_loop else loops,
            budgets_spent=budgets_spent,
            malformed_calls=writer.faults if is_finished else (),
            repairs=sorted(writer.repairs | self._own_repairs) if is_finished else (),
            is_empty=is_finished and writer.written <= {"reasoning"},
        )

    def _begin(self) -> None:
        """With nothing written."""
        turn = self._plan.turn
        self._ids: list[int] = []
        self._logprobs: list[Logprob] = []
        self._reasoning_tokens = 0
        self._within_grammars_answer = False
        self._writer = PartWriter(
            self._choice,
            self._syntax.markers.spell,
            [*(turn.sampling.stop or ()), *self._own_stops],
            include_stop=turn.sampling.include_stop,
            most_calls=None if turn.parallel_tool_calls else 1,
            guards_calls=self._guards_loops and bool(self._plan.tools),
        )
        self._machine = self._new_machine(self._start)
        self._forget_loop()

    def _new_machine(self, start: Start) -> Machine:
        plan, repairs = self._plan, self._plan.repairs_valid_output
        return Machine(
            self._syntax,
            start,
            self._writer,
            plan.tools,
            retypes=repairs,
            # Under a grammar, an answer is meant as one, and a call made of it would escape its tool's schema.
            reads_answer_as_call=repairs and not plan.grammar,
            # So would a call in a thought.
            reads_calls_in_thought=not plan.grammar or plan.grammar.timing is Timing.NOW,
        )

    def _forget_loop(self) -> None:
        vocabulary, writer = self._plan.served.model.vocabulary, self._writer
        self._is_looping, self._guard = False, None
        if self._guards_loops:
            pieces = vocabulary.pieces if vocabulary else None
            self._guard = LoopGuard(pieces, lambda: writer.open_kind == "call", self._prompt_ids)

    def _feed(self, text: str) -> None:
        if self._within_grammars_answer:
            self._writer.text(text)
            return
        self._machine.feed(text)
        grammar = self._plan.grammar
        if grammar and grammar.constrains_answer and self._writer.open_kind == "content":
            # A grammar allows a marker within a JSON string, so from here on markers are text.
            self._machine.finish(cut=False)
            self._within_grammars_answer = True

    @abstractmethod
    def _end_text(self, *, cut: bool) -> None:
        """Give up waiting for the rest of anything."""

    def _checked_events(self, checks: Checks) -> list[Event]:
        count = self._writer.ready_events
        if self._held_from:
            count = min(count, max(self._held_from.events - self._sent_events, 0))
        events = self._writer.take_events(count) if count else []
        if checks.answer_schema is not None:
            self._sent_answer += _answer_in(events)
        return events

    def _unsent_tokens(self) -> list[Event]:
        last_id, last_logprob = self._held_from[:2] if self._held_from else (None, None)
        ids, logprobs = self._ids[self._sent_ids : last_id], self._logprobs[self._sent_logprobs : last_logprob]
        self._sent_ids += len(ids)
        self._sent_logprobs += len(logprobs)
        return [Tokens(self._choice, ids, logprobs)] if ids or logprobs else []


def _answer_in(events: Sequence[Event]) -> list[str]:
    return [event.text for event in events if isinstance(event, PartDelta) and event.kind == "content"]


class TokenOutput(Output):
    _trail: list[Mark]  # before each token in which a call may have begun
    _draft_dropped_at: int  # in tokens

    def __init__(
        self, plan: Plan, choice: int, start: Start, vocabulary: Vocabulary, prompt_ids: Sequence[int] = ()
    ) -> None:
        model, sampling = plan.served.model, plan.turn.sampling
        self._vocabulary = vocabulary
        self._skipped_ids: frozenset[int] = frozenset()
        if sampling.skip_special_tokens:
            self._skipped_ids = vocabulary.special_ids.difference(model.syntax.markers.by_id)
        # A stop string could end the reply at any token, and under a grammar steering must see each one.
        has_grammar = plan.grammar or plan.turn.structured_outputs
        self._takes_plain_tokens = not (sampling.stop or model.stop_texts or self._skipped_ids or has_grammar)
        super().__init__(plan, choice, start, model.syntax, model.stop_texts, prompt_ids)

    @property
    def state(self) -> State:
        """Of the profile's table."""
        return self._machine.state

    @property
    def is_looping(self) -> bool:
        """Not while a character is half written, since nothing can be added there."""
        return self._is_looping and not self._detokenizer.mid_character

    @property
    def has_begun(self) -> bool:
        """Whether the model has got past the markers that lead to its first part."""
        return bool(self._machine.state.part or self._writer.written or self._is_looping)

    @property
    def mid_thought(self) -> bool:
        """Whether the model is thinking, and is within neither a character, a marker nor a call."""
        return self._machine.mid_thought and not self._detokenizer.mid_character

    @property
    def mid_answer(self) -> bool:
        """The same for the text of an answer with no call before it."""
        is_settled = self._machine.settled and not self._detokenizer.mid_character
        return is_settled and self._machine.state.part == "content" and not self._writer.calls

    @property
    def possible_call(self) -> Place | None:
        machine = self._machine
        is_open = machine.settled_up_to < machine.fed or self._detokenizer.mid_character
        return Place(machine.settled_up_to) if is_open else None

    @property
    def is_empty(self) -> bool:
        """Of an answer and of calls."""
        return self._writer.written <= {"reasoning"}

    def add(self, token_id: int, logprob: Logprob | None = None) -> None:
        machine = self._machine
        before = self.mark() if self._plan.tools else None
        self._ids.append(token_id)
        if logprob:
            self._logprobs.append(logprob)
        was_thinking = machine.state.part == "reasoning"
        if token_id not in self._skipped_ids:
            self._feed(self._detokenizer.step(token_id))
        if was_thinking and machine.state.part == "reasoning" and self._writer.open_kind != "call":
            self._reasoning_tokens += 1
        if self._guard and self._guard.feed(token_id):
            self._is_looping = True
        if before and self._may_begin_call(before):
            self._trail.append(before)

    def add_plain(self, ids: list[int]) -> bool:
        """`add` for all the tokens at once, if they only make the open part longer, as most do. Else do nothing."""
        guard, kind = self._guard, self._writer.open_kind
        if not (self._takes_plain_tokens and kind) or self._is_looping:
            return False
        if len(ids) > 1 and not self._keeps_events:
            return False  # a stream has an event for each token
        if guard and len(guard.unchecked) + len(ids) >= CHECK_EVERY:
            return False
        text = self._detokenizer.whole_text(ids)
        if text is None or not self._machine.carry_on(text):
            return False
        self._ids += ids
        if guard:
            guard.unchecked += ids
        if kind != "call" and self._machine.state.part == "reasoning":
            self._reasoning_tokens += len(ids)
        return True

    def add_stop_token(self, token_id: int, logprobs: Sequence[Logprob]) -> None:
        """It counts, but is no part of the text."""
        self._ids.append(token_id)
        self._logprobs += logprobs

    def inject(self, ids: Sequence[int]) -> None:
        """Tokens that the gateway writes in the model's stead. They end any loop, and are no reasoning."""
        reasoning_tokens, has_logprobs = self._reasoning_tokens, self._plan.turn.reporting.top_logprobs is not None
        token_bytes = self._vocabulary.tokenizer.token_bytes
        for token_id in ids:
            self.add(token_id, Logprob.of_inserted(token_bytes(token_id)) if has_logprobs else None)
        self._reasoning_tokens = reasoning_tokens
        self._forget_loop()

    def drop_draft(self) -> None:
        """A call within a thought that is held back, and any later one there, is taken for reasoning."""
        if self._machine.is_in_draft and not self._detokenizer.mid_character:
            self._machine.drop_draft()
            self._draft_dropped_at = len(self._ids)

    def hold_events(self, is_provisional: bool) -> None:
        """While it may yet be thrown away, no event leaves."""
        self._keeps_events = is_provisional or not self._plan.turn.stream

    def mark(self) -> Mark:
        events = self._sent_events + len(self._writer.events)
        return Mark(len(self._ids), len(self._logprobs), events, self._reasoning_tokens, self._machine.fed)

    def mark_before(self, place: Place) -> Mark | None:
        """Before the token in which a call begins."""
        trail = self._trail
        n = bisect_left(trail, place.offset, key=lambda mark: mark.characters)
        if n < len(trail) and trail[n].characters == place.offset:
            return trail[n]
        return trail[n - 1] if n else None

    def is_unsent(self, mark: Mark) -> bool:
        """All that follows it."""
        return self._sent_events <= mark.events and self._sent_ids <= mark.ids

    def copy_up_to(self, mark: Mark) -> Self:
        """An output that goes on from a mark, after which nothing has been sent."""
        twin = copy.copy(self)
        twin._finish_reason = twin._finished = twin._held_from = None
        twin._sent_answer = [*self._sent_answer]
        twin.hold_events(is_provisional=False)
        twin.rewind(mark)
        return twin

    def copy_before(self, place: Place, *, is_exact: bool) -> tuple[Self, str]:
        """Where a token holds both earlier text and the call's beginning, it stays.

        With `is_exact` it goes, and that text is returned too.
        """
        mark = self.mark_before(place)
        assert mark
        twin = self.copy_up_to(mark)
        if earlier := place.offset - mark.characters:
            token_id = self._ids[mark.ids]
            piece = self._vocabulary.pieces[token_id]
            if is_exact and isinstance(piece, str):
                return twin, piece[:earlier]
            twin.add(token_id, self._logprobs[mark.logprobs] if self._logprobs else None)
        return twin, ""

    def note_repair(self, repair: Repair) -> None:
        self._own_repairs |= {repair}

    def rewind(self, mark: Mark) -> bool:
        """Go back to the mark, unless something later has been sent. A parser cannot be copied, so it reads anew."""
        if not self.is_unsent(mark):
            return False
        ids, logprobs, draft_dropped_at = self._ids[: mark.ids], self._logprobs[: mark.logprobs], self._draft_dropped_at
        trail = [each for each in self._trail if each.ids < mark.ids]
        self._begin()
        for count, token_id in enumerate(ids, 1):
            self.add(token_id)
            if count == draft_dropped_at:
                self.drop_draft()
        self._forget_loop()
        self._logprobs, self._reasoning_tokens, self._trail = logprobs, mark.reasoning_tokens, trail
        self._writer.take_events(self._sent_events)
        return True

    def _begin(self) -> None:
        super()._begin()
        self._detokenizer = Detokenizer(self._vocabulary.pieces)
        self._trail, self._draft_dropped_at = [], 0

    def _may_begin_call(self, before: Mark) -> bool:
        """The token that has just been added."""
        writer = self._writer
        latest = writer.open_call or (writer.ended_calls[-1] if writer.ended_calls else None)
        return bool(self.possible_call or (latest and latest.place.offset >= before.characters))

    def _end_text(self, *, cut: bool) -> None:
        self._feed(self._detokenizer.flush())
        self._machine.finish(cut)
