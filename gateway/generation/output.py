"""What one choice has written so far: parsed, counted and watched for loops."""

from dataclasses import dataclass

from gateway.core.events import Event, Finished, FinishReason, Logprob, Tokens
from gateway.core.record import Record
from gateway.parsing.detokenize import Detokenizer, Pieces
from gateway.parsing.loops import CHECK_EVERY, LoopGuard
from gateway.parsing.machine import Machine, Start
from gateway.parsing.writer import PartWriter
from gateway.planning.plan import Plan

_NO_PIECES = Pieces(lambda _: b"", {})


@dataclass(frozen=True, slots=True)
class Mark:
    """A point in an output, to go back to."""

    ids: int
    logprobs: int
    events: int
    reasoning_tokens: int


class ChoiceOutput:
    """With `as_text`, the caller hands `feed` the text itself, and tokens are only counted."""

    def __init__(self, plan: Plan, choice: int, start: Start, *, as_text: bool = False) -> None:
        turn, model = plan.turn, plan.served.model
        vocabulary = None if as_text else model.vocabulary
        self.ids: list[int] = []
        self.texts: list[str] = []  # as vLLM sent them, where it is text that is parsed
        self.logprobs: list[Logprob] = []
        self.usage_correction = 0  # where the ids are not what the model is said to have written
        self.reasoning_tokens = 0
        self.looping = False
        self.provisional = False  # it may yet be thrown away, so no event leaves
        self._plan = plan
        self._choice = choice
        self._start = start
        self._syntax = model.text_syntax if as_text else model.syntax
        self._own_stops = model.stop_texts if vocabulary else model.profile.stop_tokens
        self.writer = PartWriter(
            choice,
            self._syntax.markers.spell,
            [*(turn.sampling.stop or ()), *self._own_stops],
            include_stop=turn.sampling.include_stop,
            most_calls=None if turn.parallel_tool_calls else 1,
            guards_calls=bool(plan.guards_loops and plan.tools),
        )
        self.machine = self._new_machine(start)
        self.detokenizer = Detokenizer(vocabulary.pieces if vocabulary else _NO_PIECES)
        self._guard = self._new_guard()
        self._skipped_ids: frozenset[int] = frozenset()
        if vocabulary and turn.sampling.skip_special_tokens:
            self._skipped_ids = vocabulary.special_ids.difference(self._syntax.markers.by_id)
        self._has_answer_grammar = bool(plan.grammar and plan.grammar.constrains_answer)
        self._within_grammars_answer = False
        # A stop string could end the reply at any token, and under a grammar steering must see each one.
        has_grammar = plan.grammar or turn.structured_outputs
        self._takes_plain_tokens = not (turn.sampling.stop or self._own_stops or self._skipped_ids or has_grammar)
        self._reports_tokens = (
            turn.reporting.token_ids or turn.reporting.top_logprobs is not None or turn.reporting.token_counts
        )
        # An unstreamed reply keeps its events to the end, so that any part of it can be written again.
        self._keeps_events = not turn.stream
        self._finished: Finished | None = None
        self._sent_events = 0
        self._sent_ids = 0
        self._sent_logprobs = 0

    @property
    def token_count(self) -> int:
        return len(self.ids) + self.usage_correction

    @property
    def has_sent_anything(self) -> bool:
        return bool(self._sent_events or self._sent_ids or self._sent_logprobs)

    def add(self, token_id: int) -> None:
        machine = self.machine
        self.ids.append(token_id)
        was_thinking = machine.state.part == "reasoning"
        if token_id not in self._skipped_ids:
            self.feed(self.detokenizer.step(token_id))
        if was_thinking and machine.state.part == "reasoning" and self.writer.open_kind != "call":
            self.reasoning_tokens += 1
        if self._guard and self._guard.feed(token_id):
            self.looping = True

    def add_plain(self, ids: list[int]) -> bool:
        """`add` for all the tokens at once, if they only make the open part longer, as most do. Else do nothing."""
        guard, kind = self._guard, self.writer.open_kind
        if not (self._takes_plain_tokens and kind):
            return False
        if len(ids) > 1 and not self._keeps_events:
            return False  # a stream has an event for each token
        if guard and len(guard.unchecked) + len(ids) >= CHECK_EVERY:
            return False
        text = self.detokenizer.whole_text(ids)
        if text is None or not self.machine.carry_on(text):
            return False
        self.ids += ids
        if guard:
            guard.unchecked += ids
        if kind != "call" and self.machine.state.part == "reasoning":
            self.reasoning_tokens += len(ids)
        return True

    def feed(self, text: str) -> None:
        if self._within_grammars_answer:
            self.writer.text(text)
            return
        self.machine.feed(text)
        if self._has_answer_grammar and self.writer.open_kind == "content":
            # A grammar allows a marker within a JSON string, so from here on markers are text.
            self.machine.finish(cut=False)
            self._within_grammars_answer = True

    def count(self, ids: list[int]) -> None:
        """Tokens whose text has been fed already. A chunk with no ids counts as one."""
        self.ids += ids
        if not ids:
            self.usage_correction += 1
        if self.writer.open_kind == "reasoning":
            self.reasoning_tokens += len(ids) or 1
        self.looping = bool(self._guard and any(map(self._guard.feed, ids)))

    def skip_reasoning(self) -> None:
        """vLLM has split the reasoning off, so the text that follows begins with the answer."""
        self.machine = self._new_machine(Start("content"))

    def forget_loop(self) -> None:
        self.looping = False
        self._guard = self._new_guard()

    def mark(self) -> Mark:
        events = self._sent_events + len(self.writer.events)
        return Mark(len(self.ids), len(self.logprobs), events, self.reasoning_tokens)

    def rewound(self, mark: Mark) -> "ChoiceOutput | None":
        """This output as it was at the mark; None if something later has been sent. A parser cannot be copied."""
        if self._sent_events > mark.events or self._sent_ids > mark.ids:
            return None
        earlier = ChoiceOutput(self._plan, self._choice, self._start)
        earlier.machine.calls_in_thought = self.machine.calls_in_thought
        for token_id in self.ids[: mark.ids]:
            earlier.add(token_id)
        earlier.forget_loop()
        earlier.logprobs = self.logprobs[: mark.logprobs]
        earlier.reasoning_tokens = mark.reasoning_tokens
        earlier.usage_correction = self.usage_correction
        del earlier.writer.events[: self._sent_events]
        earlier._sent_events = self._sent_events
        earlier._sent_ids = self._sent_ids
        earlier._sent_logprobs = self._sent_logprobs
        return earlier

    def drain(self) -> list[Event]:
        """The events that are ready for the client."""
        if self.provisional or self._keeps_events:
            return []
        events, self.writer.events = self.writer.events, []
        self._sent_events += len(events)
        if self._reports_tokens:
            events += self._unsent_tokens()
        if self._finished:
            events.append(self._finished)
            self._finished = None
        return events

    def finish(self, reason: FinishReason, stop_reason: str | int | None, record: Record) -> None:
        writer = self.writer
        self.provisional = self._keeps_events = False
        if not writer.stopped:
            self.feed(self.detokenizer.flush())
            self.machine.finish(cut=reason == "length")
        writer.end_call("cut" if reason == "length" else None)  # one that vLLM's parser split off
        writer.finish()
        if writer.calls_loop:
            reason, stop_reason = "length", "repetition"
            record.loops.append("call")
        elif writer.stopped:
            reason = "stop"
            stop_reason = None if writer.stop_string in self._own_stops else writer.stop_string
        if reason == "stop" and writer.calls:
            reason = "tool_calls"
        record.finish_reasons.append(reason)
        record.malformed_calls += writer.faults
        record.repairs += sorted(writer.repairs)
        if writer.written <= {"reasoning"}:
            record.empty_answers += 1
        self._finished = Finished(self._choice, reason, stop_reason)

    def _unsent_tokens(self) -> list[Event]:
        ids, logprobs = self.ids[self._sent_ids :], self.logprobs[self._sent_logprobs :]
        self._sent_ids, self._sent_logprobs = len(self.ids), len(self.logprobs)
        return [Tokens(self._choice, ids, logprobs)] if ids or logprobs else []

    def _new_machine(self, start: Start) -> Machine:
        plan = self._plan
        repairs = plan.repairs_valid_output
        # Under a grammar, an answer is meant as one, and a call made of it would escape its tool's schema.
        as_call = repairs and not plan.grammar
        return Machine(self._syntax, start, self.writer, plan.tools, retypes=repairs, reads_answer_as_call=as_call)

    def _new_guard(self) -> LoopGuard | None:
        if not self._plan.guards_loops:
            return None
        vocabulary, writer = self._plan.served.model.vocabulary, self.writer
        return LoopGuard(vocabulary.pieces if vocabulary else None, lambda: writer.is_in_call)
