"""Deciding, token by token, what a choice asks of vLLM next. No I/O."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto

from gateway.core.events import FinishReason
from gateway.core.record import Outcome
from gateway.generation.output import Mark, Output
from gateway.grammar.planned import Grammar
from gateway.parsing.written import Place
from gateway.vllm.chunks import Ask, Chunk, ReportedUsage


class Verdict(Enum):
    GO_ON = auto()  # keep reading this upstream request
    LEAVE = auto()  # drop the rest of it. `next_ask` says whether another follows.


class Steering(ABC):
    output: Output

    @abstractmethod
    def next_ask(self) -> Ask | None:
        """The upstream request that carries the choice on; None once it is finished."""

    @abstractmethod
    def take(self, chunk: Chunk) -> Verdict: ...

    @abstractmethod
    def can_recover(self) -> bool:
        """Whether another request could go on rightly, if this one broke off now."""

    @abstractmethod
    def recover(self) -> None:
        """It has, and one can: get ready for `next_ask`."""

    @abstractmethod
    def take_usage(self, usage: ReportedUsage) -> None: ...

    @abstractmethod
    def outcome(self) -> Outcome: ...

    def fall_back(self) -> bool:
        """The upstream request has failed for good. Whether the choice has something to deliver all the same."""
        return False


class Redrawable(Steering):
    """The steering of one route. Where it takes the place of a call, None stands for the answer."""

    def __init__(self) -> None:
        self._loops: Sequence[str] = ()
        self._budgets_spent = 0

    @abstractmethod
    def unsent_from(self, place: Place | None) -> Mark | None:
        """The point from which that would be drawn again; None if some of it has been sent."""

    @abstractmethod
    def redrawn(self, place: Place | None, grammar: Grammar | None, *, orders_keys: bool) -> "Redrawable":
        """Another steering, which goes on from that point."""

    def outcome(self) -> Outcome:
        return self.output.outcome(self._loops, self._budgets_spent)

    def _finish(self, reason: FinishReason, stop_reason: str | int | None = None) -> Verdict:
        self.output.finish(reason, stop_reason)
        return Verdict.LEAVE

    def _note_loop(self) -> None:
        self._loops = [*self._loops, self.output.open_part or "content"]
