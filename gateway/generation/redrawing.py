"""Checking a choice's calls and its answer, and letting the model write a spoilt one again.

Each draw has a steering and an output of its own. The first is read to the end of its turn, with nothing sent from
where the spoilt call began, so that it can still be delivered if no other draw is better.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.core.draws import Checked, DiscardedDraw, Flaw
from gateway.core.record import Outcome
from gateway.generation.judging import Judge, broken_promise
from gateway.generation.output import Mark
from gateway.generation.steering import Redrawable, Steering, Verdict
from gateway.parsing.written import Place, WrittenCall
from gateway.planning.checks import Checks
from gateway.planning.plan import Plan, TokenPlan
from gateway.vllm.chunks import Ask, Chunk, ReportedUsage

_LONGEST_HELD_CALL = 256  # tokens
_MOST_CALLS_REDRAWN = 8  # of one choice, since each may cost the rest of the turn again


class _Draw:
    """One version of the choice, from its beginning."""

    def __init__(self, steering: Redrawable, number: int = 0, constrained: frozenset[int] = frozenset()) -> None:
        self.steering = steering
        self.number = number
        self.constrained = constrained  # the calls that were drawn again under their schemas' grammar
        self.flaws: list[Flaw | None] = []  # for each call that has ended, and then for the answer
        self.unchecked = 0
        self.accepted = 0  # how many of those will be delivered as they are
        self._calls: Sequence[WrittenCall] = ()
        self._fits_so_far: dict[tuple[Place, int], bool] = {}

    def judge(self, judge: Judge) -> None:
        output = self.steering.output
        calls = output.calls
        if calls is not self._calls:  # it was rewound, or the loop guard has dropped some
            self._calls, self.flaws, self.unchecked = calls, [], 0
            self.accepted = min(self.accepted, len(calls))
        for n in range(len(self.flaws), len(calls)):
            self._note(*judge.call(calls[n], had_grammar=n in self.constrained))
        if not self.flaws and (answer := output.promised_answer) is not None:
            self._note(*judge.answer(answer))

    def may_stream(self, call: WrittenCall, tokens: int, judge: Judge) -> bool:
        """A call that is still being written, and is so long by now."""
        if tokens <= _LONGEST_HELD_CALL:
            return False
        if not judge.awaits_grammar(call.name):
            return True
        # Once sent, it can only pass or be an error. It is looked at again when its length has doubled.
        key = call.place, tokens.bit_length()
        if key not in self._fits_so_far:
            self._fits_so_far[key] = judge.fits_so_far(call._replace(arguments=self.steering.output.open_arguments))
        return self._fits_so_far[key]

    def place(self, n: int) -> Place | None:
        """None for the answer."""
        return self._calls[n].place if n < len(self._calls) else None

    def _note(self, flaw: Flaw | None, is_partial: bool) -> None:
        self.flaws.append(flaw)
        self.unchecked += is_partial


@dataclass(slots=True)
class _Trial:
    """The redraws of one call, or of the answer."""

    first: _Draw
    n: int  # its place among the first draw's flaws
    flaw: Flaw
    mark: Mark
    draws_left: int
    orders_keys: bool  # as the schema does, which can lose an optional one, and so is the last resort


class CheckedSteering(Steering):
    def __init__(self, plan: Plan, checks: Checks, choice: int, steering: Redrawable) -> None:
        self.output = steering.output
        self._choice = choice
        self._judge = Judge(plan, checks)
        self._holds_calls = self._judge.may_redraw_calls
        self._redraws_whole_reply = not isinstance(plan, TokenPlan)
        self._draw = _Draw(steering)  # that is being read
        self._asker = steering  # of the latest upstream request, whose usage comes after its draw has been judged
        self._trial: _Trial | None = None
        self._trials = 0
        self._redraws: list[str] = []
        self._discarded: list[DiscardedDraw] = []
        self._has_failed = False

    def next_ask(self) -> Ask | None:
        while True:
            draw = self._draw
            ask = draw.steering.next_ask()
            self._review()
            if self._draw is draw:
                self._asker = draw.steering
                return ask and ask._replace(draw=draw.number)

    def take(self, chunk: Chunk) -> Verdict:
        draw = self._draw
        verdict = draw.steering.take(chunk)
        self._review()
        return verdict if self._draw is draw else Verdict.LEAVE

    def can_recover(self) -> bool:
        return self._draw.steering.can_recover()

    def recover(self) -> None:
        self._draw.steering.recover()

    def fall_back(self) -> bool:
        if self._draw.steering.fall_back():
            self._review()
            return True
        if not (trial := self._trial) or self._judge.breaks_promise(trial.flaw):
            return False
        trial.draws_left = 0
        self._reject(trial, Flaw("cut"))
        self._review()
        return True

    def take_usage(self, usage: ReportedUsage) -> None:
        self._asker.take_usage(usage)

    def outcome(self) -> Outcome:
        draw, redraws, discarded = self._draw, self._redraws, self._discarded
        if trial := self._trial:
            redraws, discarded = [*redraws, "failed"], [*discarded, self._as_discarded(draw, trial, Flaw("cut"))]
            draw = trial.first
        output, outcome = draw.steering.output, draw.steering.outcome()
        failures = [flaw for flaw in draw.flaws if flaw and flaw.cause == "schema"]
        outcome = outcome._replace(checked=Checked(failures, draw.unchecked, redraws, discarded))
        if output.is_finished or self._has_failed:
            outcome = outcome._replace(malformed_calls=[*output.faults, *("schema" for flaw in failures if flaw.tool)])
        return outcome._replace(finish_reason=None) if trial or self._has_failed else outcome

    def _review(self) -> None:
        self._draw.judge(self._judge)
        if self._trial:
            self._review_redraw(self._trial)
        held_from = Mark() if self._trial else self._review_kept_draw()
        self.output = self._draw.steering.output
        self.output.hold_from(held_from)

    def _review_kept_draw(self) -> Mark | None:
        """From where nothing may be sent yet."""
        draw = self._draw
        while draw.accepted < len(draw.flaws):
            if flaw := draw.flaws[draw.accepted]:
                draws = self._judge.draws_for(flaw, follows_call=draw.accepted > 0)
                draws = draws if self._trials < _MOST_CALLS_REDRAWN else 0
                if draws and (mark := draw.steering.unsent_from(draw.place(draw.accepted))):
                    if not draw.steering.output.is_finished:
                        return mark
                    self._trials += 1
                    self._redraw(_Trial(draw, draw.accepted, flaw, mark, draws, self._judge.needs_ordered_keys(flaw)))
                    return Mark()
                self._put_up_with(flaw, was_sent_freely=bool(draws) and self._judge.awaits_grammar(flaw.tool))
            draw.accepted += 1
        return self._start_of_unfinished_call() if self._holds_calls else None

    def _start_of_unfinished_call(self) -> Mark | None:
        steering = self._draw.steering
        output = steering.output
        if output.is_finished:
            return None
        if (call := output.open_call) and (mark := steering.unsent_from(call.place)):
            tokens = (len(output.ids) or output.token_count) - mark.ids
            if not self._draw.may_stream(call, tokens, self._judge):
                return mark
        place = output.possible_call
        return steering.unsent_from(place) if place else None

    def _review_redraw(self, trial: _Trial) -> None:
        draw, output = self._draw, self._draw.steering.output
        is_whole = self._redraws_whole_reply or trial.first.place(trial.n) is None
        if not (output.is_finished or (len(draw.flaws) > trial.n and not is_whole)):
            return
        flaw = self._flaw_of_whole(draw, trial) if is_whole else self._flaw_of_call(draw, trial)
        breaks_promise = self._judge.breaks_promise
        # Where the first draw would be an error, any that can be delivered is better, even one that is cut off.
        if flaw and (breaks_promise(flaw) or not breaks_promise(trial.flaw)):
            self._reject(trial, flaw)
            return
        self._redraws.append("kept")
        self._discarded.append(self._as_discarded(trial.first, trial, trial.flaw, "replaced"))
        draw.accepted = len(draw.flaws) if is_whole else min(trial.n + 1, len(draw.flaws))
        self._trial = None

    def _flaw_of_whole(self, draw: _Draw, trial: _Trial) -> Flaw | None:
        flaws = [flaw for flaw in draw.flaws if flaw]
        worst = max(flaws, key=self._judge.breaks_promise, default=None)
        return worst if draw.flaws else self._flaw_of_words(draw, trial)

    def _flaw_of_call(self, draw: _Draw, trial: _Trial) -> Flaw | None:
        # What follows a call can also cast doubt on where it ended.
        for flaw, before in zip(draw.flaws, [*trial.first.flaws[: trial.n], None], strict=False):
            if flaw and not before:
                return flaw
        return None if len(draw.flaws) > trial.n else self._flaw_of_words(draw, trial)

    def _flaw_of_words(self, draw: _Draw, trial: _Trial) -> Flaw | None:
        """The model may answer in words this time, such as to ask for what it lacks. It may not just fall silent."""
        output = draw.steering.output
        if output.finish_reason == "length":
            return Flaw("cut")
        return None if output.has_answer_after(trial.mark) else Flaw("empty")

    def _redraw(self, trial: _Trial) -> None:
        first, place = trial.first, trial.first.place(trial.n)
        grammar = self._judge.grammar_for(trial.flaw) if place else None
        constrained = frozenset(n for n in first.constrained if n < trial.n) | ({trial.n} if grammar else set())
        steering = first.steering.redrawn(place, grammar, orders_keys=trial.orders_keys)
        self._draw, self._trial = _Draw(steering, len(self._redraws) + 1, constrained), trial
        trial.draws_left -= 1

    def _reject(self, trial: _Trial, flaw: Flaw) -> None:
        self._redraws.append("failed")
        self._discarded.append(self._as_discarded(self._draw, trial, flaw))
        if not trial.orders_keys and self._judge.needs_ordered_keys(
            flaw, had_grammar=trial.n in self._draw.constrained, is_last=not trial.draws_left
        ):
            trial.orders_keys, trial.draws_left = True, max(trial.draws_left, 1)
        if trial.draws_left:
            self._redraw(trial)
            return
        self._draw, self._trial = trial.first, None
        self._put_up_with(trial.flaw)
        trial.first.accepted += 1

    def _put_up_with(self, flaw: Flaw, *, was_sent_freely: bool = False) -> None:
        if self._judge.breaks_promise(flaw):
            self._has_failed = True
            raise broken_promise(flaw, was_sent_freely=was_sent_freely)

    def _as_discarded(
        self, draw: _Draw, trial: _Trial, flaw: Flaw, outcome: Literal["replaced", "failed"] = "failed"
    ) -> DiscardedDraw:
        output, mark = draw.steering.output, trial.mark
        ids = output.ids[mark.ids :]
        tokens = len(ids) if output.ids else output.token_count
        return DiscardedDraw(self._choice, mark.ids, tokens, ids, output.text, flaw, outcome)
