"""What a reply is made of.

Each choice is a row of parts, one open at a time, and then one Finished. An unstreamed reply is these
events, collected. They are not frozen because one is made per token, and frozen ones cost more.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

PartKind = Literal["reasoning", "content", "call"]
FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(slots=True)
class PartStart:
    choice: int
    kind: PartKind
    call_id: str = ""
    name: str = ""


@dataclass(slots=True)
class PartDelta:
    choice: int
    kind: PartKind
    text: str  # for a call, a piece of its JSON arguments


@dataclass(slots=True)
class Spoilt:
    """The open call has no single reading. Its deltas so far begin a JSON object, and later ones are any text."""

    choice: int
    bridge: str  # what would lead from them to one more member of that object
    keys: Sequence[str]  # that it has
    seal: str  # the end of its last delta, which is the gateway's own and keeps a client from completing the JSON


@dataclass(slots=True)
class PartEnd:
    choice: int
    kind: PartKind
    complete: bool = True  # False for a call that was cut or malformed


@dataclass(slots=True)
class Logprob:
    token: bytes
    logprob: float
    top: tuple["Logprob", ...] = ()
    label: str = ""  # shown in place of the token's text
    is_inserted: bool = False  # by the gateway, so the model gave it no probability

    @classmethod
    def of_inserted(cls, token: bytes) -> "Logprob":
        """Clients need a number. This is the one by which OpenAI's API and vLLM say that there is none."""
        return cls(token, -9999.0, is_inserted=True)


@dataclass(slots=True)
class Tokens:
    """The tokens behind the events around it. Sent only when ids or logprobs were asked for."""

    choice: int
    ids: list[int]
    logprobs: list[Logprob]


@dataclass(slots=True)
class Finished:
    choice: int
    reason: FinishReason
    stop_reason: str | int | None = None  # the stop string or token id, or "repetition"


Event = PartStart | PartDelta | Spoilt | PartEnd | Tokens | Finished


@dataclass(slots=True)
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int | None = None  # unless vLLM has told
    completion_tokens: int = 0  # reasoning included
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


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
