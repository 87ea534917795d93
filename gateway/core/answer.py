"""Events, collected into whole answers."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gateway.core.events import Event, Finished, FinishReason, Logprob, PartDelta, PartEnd, PartKind, PartStart, Tokens


@dataclass(slots=True)
class Part:
    kind: PartKind
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    complete: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(slots=True)
class Answer:
    """One choice of a reply."""

    parts: list[Part] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    stop_reason: str | int | None = None

    @property
    def reasoning(self) -> str:
        return "".join([part.text for part in self.parts if part.kind == "reasoning"])

    @property
    def content(self) -> str:
        return "".join([part.text for part in self.parts if part.kind == "content"])

    @property
    def calls(self) -> list[Part]:
        return [part for part in self.parts if part.kind == "call"]


def collect(events: Iterable[Event], answers: list[Answer]) -> None:
    """Add each event to the answer of its choice."""
    for event in events:
        answer = answers[event.choice]
        if isinstance(event, PartDelta):
            answer.parts[-1].pieces.append(event.text)
        elif isinstance(event, PartStart):
            answer.parts.append(Part(event.kind, event.call_id, event.name))
        elif isinstance(event, PartEnd):
            answer.parts[-1].complete = event.complete
        elif isinstance(event, Tokens):
            answer.token_ids += event.ids
            answer.logprobs += event.logprobs
        elif isinstance(event, Finished):
            answer.finish_reason, answer.stop_reason = event.reason, event.stop_reason
