"""A choice's output where the gateway reads the model's tokens, and can go back to any that is unsent."""

import copy
from bisect import bisect_left
from collections.abc import Sequence
from typing import Self

from gateway.core.events import Logprob
from gateway.core.names import Repair
from gateway.generation.output import Mark, Output
from gateway.models.model import Vocabulary
from gateway.parsing.detokenize import Detokenizer
from gateway.parsing.loops import CHECK_EVERY
from gateway.parsing.machine import Start
from gateway.parsing.syntax import State
from gateway.parsing.written import Place
from gateway.planning.plan import Plan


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
