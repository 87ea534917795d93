"""What one choice has written so far: parsed, counted and watched for loops."""

from gateway.core.events import Event, Finished, FinishReason, Logprob, Tokens
from gateway.core.record import Record
from gateway.parsing.detokenize import Detokenizer
from gateway.parsing.loops import LoopGuard
from gateway.parsing.machine import Machine, Start
from gateway.parsing.writer import PartWriter
from gateway.pipeline.plan import Plan


class Output:
    def __init__(self, plan: Plan, choice: int, start: Start) -> None:
        turn, model = plan.turn, plan.target.model
        assert model.vocabulary
        self.ids: list[int] = []
        self.logprobs: list[Logprob] = []
        self.reasoning_tokens = 0
        self.looping = False
        self.writer = PartWriter(
            choice,
            model.syntax.markers.spell,
            [*(turn.stop or ()), *model.stop_texts],
            include_stop=turn.include_stop,
            most_calls=None if turn.parallel_tool_calls else 1,
        )
        self.machine = Machine(model.syntax, start, self.writer, plan.tools)
        self.detokenizer = Detokenizer(model.vocabulary.pieces)
        self._choice = choice
        self._own_stops = model.stop_texts
        self._guard = LoopGuard() if turn.loop_guard else None
        self._skipped = (
            model.vocabulary.special_ids - model.syntax.markers.by_id.keys() if turn.skip_special_tokens else ()
        )
        self._reports_tokens = turn.return_token_ids or turn.top_logprobs is not None
        self._reported = 0

    def add(self, token_id: int) -> None:
        machine = self.machine
        self.ids.append(token_id)
        was_thinking = machine.state.part == "reasoning"
        if token_id not in self._skipped:
            machine.feed(self.detokenizer.step(token_id))
        if was_thinking and machine.state.part == "reasoning" and self.writer.open_kind != "call":
            self.reasoning_tokens += 1
        if self._guard and self._guard.feed(token_id):
            self.looping = True

    def forget_loop(self) -> None:
        self.looping = False
        self._guard = self._guard and LoopGuard()

    def drain(self) -> list[Event]:
        """The events since the last call."""
        events, self.writer.events = self.writer.events, []
        if self._reports_tokens and self._reported < len(self.ids):
            events.append(Tokens(self._choice, self.ids[self._reported :], self.logprobs[self._reported :]))
            self._reported = len(self.ids)
        return events

    def finish(self, reason: FinishReason, stop_reason: str | int | None, record: Record) -> list[Event]:
        writer = self.writer
        if not writer.stopped:
            self.machine.feed(self.detokenizer.flush())
            self.machine.finish(cut=reason == "length")
        writer.finish()
        if writer.stopped:
            reason, stop_reason = "stop", None if writer.stop_string in self._own_stops else writer.stop_string
        if reason == "stop" and writer.calls:
            reason = "tool_calls"
        record.finish_reasons.append(reason)
        record.malformed_calls += writer.faults
        record.empty_answers += writer.written <= {"reasoning"}
        return [*self.drain(), Finished(self._choice, reason, stop_reason)]
