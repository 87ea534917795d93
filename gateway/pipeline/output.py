"""What one choice has written so far: parsed, counted and watched for loops."""

from collections.abc import Callable, Mapping

from gateway.core.events import Event, Finished, FinishReason, Logprob, Tokens
from gateway.core.record import Record
from gateway.core.turn import Tool
from gateway.parsing.detokenize import Detokenizer, Pieces
from gateway.parsing.loops import LoopGuard
from gateway.parsing.machine import Machine, Start
from gateway.parsing.syntax import Syntax
from gateway.parsing.writer import PartWriter
from gateway.pipeline.plan import Plan

_NO_PIECES = Pieces(lambda _: b"", {})


class Output:
    """With `text_syntax`, the caller hands `feed` the text itself, and tokens are only counted."""

    def __init__(self, plan: Plan, choice: int, start: Start, text_syntax: Syntax | None = None) -> None:
        turn, model = plan.turn, plan.target.model
        syntax, vocabulary = text_syntax or model.syntax, None if text_syntax else model.vocabulary
        self.ids: list[int] = []
        self.logprobs: list[Logprob] = []
        self.usage_correction = 0  # where the ids are not what the model is said to have written
        self.reasoning_tokens = 0
        self.looping = False
        self.provisional = False  # holds all events back
        self._own_stops = model.stop_texts if vocabulary else model.profile.stop_tokens
        self.writer = PartWriter(
            choice,
            syntax.markers.spell,
            [*(turn.stop or ()), *self._own_stops],
            include_stop=turn.include_stop,
            most_calls=None if turn.parallel_tool_calls else 1,
        )
        self.machine = Machine(syntax, start, self.writer, plan.tools)
        self.detokenizer = Detokenizer(vocabulary.pieces if vocabulary else _NO_PIECES)
        self.feed: Callable[[str], None] = self._feed_until_answer if plan.has_answer_grammar else self.machine.feed
        self._choice = choice
        self._pieces = model.vocabulary.pieces if model.vocabulary else None
        self._guard = LoopGuard(self._pieces) if turn.loop_guard else None
        skips = vocabulary if turn.skip_special_tokens else None
        self._skipped = skips.special_ids - syntax.markers.by_id.keys() if skips else frozenset()
        self._reports_tokens = turn.return_token_ids or turn.top_logprobs is not None
        self._reported_ids = self._reported_logprobs = 0

    @property
    def token_count(self) -> int:
        return len(self.ids) + self.usage_correction

    def add(self, token_id: int) -> None:
        machine = self.machine
        self.ids.append(token_id)
        was_thinking = machine.state.part == "reasoning"
        if token_id not in self._skipped:
            self.feed(self.detokenizer.step(token_id))
        if was_thinking and machine.state.part == "reasoning" and self.writer.open_kind != "call":
            self.reasoning_tokens += 1
        if self._guard and self._guard.feed(token_id):
            self.looping = True

    def skip_thought(self, syntax: Syntax, tools: Mapping[str, Tool]) -> None:
        """vLLM has split the thought off, so the text that follows begins with the answer."""
        self.machine = Machine(syntax, Start("content"), self.writer, tools)
        if self.feed != self._feed_until_answer:
            self.feed = self.machine.feed

    def _feed_until_answer(self, text: str) -> None:
        """A grammar lets a marker stand in a JSON string, so within such an answer markers are text."""
        self.machine.feed(text)
        if self.writer.open_kind == "content":
            self.machine.finish(cut=False)
            self.feed = self.writer.text

    def count(self, ids: list[int]) -> None:
        """Tokens whose text has been fed already."""
        self.ids += ids
        self.usage_correction += not ids
        if self.writer.open_kind == "reasoning":
            self.reasoning_tokens += len(ids) or 1
        self.looping = bool(self._guard and any(map(self._guard.feed, ids)))

    def forget_loop(self) -> None:
        self.looping = False
        self._guard = self._guard and LoopGuard(self._pieces)

    def drain(self) -> list[Event]:
        """The events since the last call."""
        if self.provisional:
            return []
        events, self.writer.events = self.writer.events, []
        if self._reports_tokens:
            ids, logprobs = self.ids[self._reported_ids :], self.logprobs[self._reported_logprobs :]
            self._reported_ids, self._reported_logprobs = len(self.ids), len(self.logprobs)
            events += [Tokens(self._choice, ids, logprobs)] if ids or logprobs else []
        return events

    def finish(self, reason: FinishReason, stop_reason: str | int | None, record: Record) -> list[Event]:
        writer = self.writer
        self.provisional = False
        if not writer.stopped:
            self.feed(self.detokenizer.flush())
            self.machine.finish(cut=reason == "length")
        writer.end_call("cut" if reason == "length" else None)  # one that vLLM's parser split off
        writer.finish()
        if writer.stopped:
            reason, stop_reason = "stop", None if writer.stop_string in self._own_stops else writer.stop_string
        if reason == "stop" and writer.calls:
            reason = "tool_calls"
        record.finish_reasons.append(reason)
        record.malformed_calls += writer.faults
        record.empty_answers += writer.written <= {"reasoning"}
        return [*self.drain(), Finished(self._choice, reason, stop_reason)]
