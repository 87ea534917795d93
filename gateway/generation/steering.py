"""Deciding, token by token, what a choice asks of vLLM next. No I/O."""

from abc import ABC, abstractmethod
from enum import Enum, auto

from gateway.core.events import FinishReason
from gateway.core.record import Outcome
from gateway.generation.output import Output
from gateway.vllm.chunks import Ask, Chunk, ReportedUsage


class Verdict(Enum):
    GO_ON = auto()  # keep reading this upstream request
    LEAVE = auto()  # drop the rest of it. `next_ask` says whether another follows.


class Steering(ABC):
    output: Output

    def __init__(self) -> None:
        self._loops: list[str] = []
        self._budgets_spent = 0

    @abstractmethod
    def next_ask(self) -> Ask | None:
        """The upstream request that carries the choice on; None once it is finished."""

    @abstractmethod
    def take(self, chunk: Chunk) -> Verdict: ...

    @abstractmethod
    def recover(self) -> bool:
        """The upstream request broke off. Get ready for `next_ask`, or say that no request could go on rightly."""

    @abstractmethod
    def take_usage(self, usage: ReportedUsage) -> None: ...

    def outcome(self) -> Outcome:
        return self.output.outcome(self._loops, self._budgets_spent)

    def _finish(self, reason: FinishReason, stop_reason: str | int | None = None) -> Verdict:
        self.output.finish(reason, stop_reason)
        return Verdict.LEAVE

    def _note_loop(self) -> None:
        self._loops.append(self.output.open_part or "content")
