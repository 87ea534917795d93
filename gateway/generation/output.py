"""What one choice has written so far: parsed, counted and watched for loops."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from gateway.core.events import Event, Finished, FinishReason, Logprob, PartDelta, PartKind, Tokens
from gateway.core.names import Repair
from gateway.core.record import Outcome
from gateway.grammar.planned import Timing
from gateway.parsing.loops import LoopGuard
from gateway.parsing.machine import Machine, Start
from gateway.parsing.syntax import Syntax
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
    def is_empty(self) -> bool:
        """Of an answer and of calls."""
        return self._writer.written <= {"reasoning"}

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
    def open_arguments(self) -> str:
        return self._writer.open_arguments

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
        return self.checked_answer

    @property
    def checked_answer(self) -> str:
        """As much as there is of an answer that should fit a schema."""
        return "".join([*self._sent_answer, *_answer_in(self._writer.events)])

    @property
    def has_sent_anything(self) -> bool:
        return bool(self._sent_events or self._sent_ids or self._sent_logprobs)

    def has_answer_after(self, mark: Mark) -> bool:
        return any(map(str.strip, _answer_in(self._writer.events[mark.events - self._sent_events :])))

    @property
    def unsent_events(self) -> Sequence[Event]:
        return self._writer.events

    def end_request(self) -> None:
        """Only the end shows whether text that the parser held back was a call."""
        self._end_text(cut=False)
        self._machine = self._new_machine(Start("content"))  # a parser ends only once

    def begin_answer(self, start: Start) -> None:
        """With the output of another request, which has a prompt of its own."""
        self._writer.boundary()
        self._machine = self._new_machine(start)
        self._own_repairs |= {Repair.EMPTY_TURN}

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
            is_empty=is_finished and self.is_empty,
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
