from abc import ABC, abstractmethod
from enum import Enum, auto

from gateway.core.events import FinishReason
from gateway.core.record import Record
from gateway.generation.output import ChoiceOutput
from gateway.vllm.chunks import Ask, Chunk, ReportedUsage


class Verdict(Enum):
    GO_ON = auto()  # keep reading this upstream request
    ASK_AGAIN = auto()  # end it, and send `next_ask`
    FINISH = auto()


class Steering(ABC):
    def __init__(self, output: ChoiceOutput, record: Record) -> None:
        self.output = output
        self.finished = False
        self._record = record

    @abstractmethod
    def next_ask(self) -> Ask | None:
        """The upstream request that carries the choice on; None once it is finished."""

    @abstractmethod
    def take(self, chunk: Chunk) -> Verdict:
        """After any verdict but GO_ON, the rest of that upstream request must be dropped."""

    @abstractmethod
    def recover(self) -> bool:
        """The upstream request broke off. Get ready for `next_ask`, or say that no request could go on rightly."""

    @abstractmethod
    def take_usage(self, usage: ReportedUsage) -> None: ...

    def _finish(self, reason: FinishReason, stop_reason: str | int | None = None) -> Verdict:
        self.finished = True
        self.output.finish(reason, stop_reason, self._record)
        return Verdict.FINISH

    def _note_loop(self) -> None:
        self._record.loops.append(self.output.writer.open_kind or "content")
