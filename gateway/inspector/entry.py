"""One request of a trace, of any version. What an earlier version did not record has its default."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict

from gateway.core.turn import Json

Spans = Sequence[tuple[int, int]]  # the start and end of each control token


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Part(_Frozen):
    kind: str
    text: str
    name: str = ""  # this and the next two are a call's
    id: str = ""
    complete: bool = True


class Choice(_Frozen):
    output: str
    markers: Spans = ()
    parts: Sequence[Part] = ()
    finish_reason: str | None = None
    stop_reason: str | int | None = None


class Flaw(_Frozen):
    cause: str
    tool: str = ""
    path: str = ""
    keyword: str = ""

    def __str__(self) -> str:
        problem = f"{self.keyword} fails at {self.path}" if self.path else self.cause
        return f"{self.tool}: {problem}" if self.tool else problem


class Discarded(_Frozen):
    """A draw that the client never got."""

    choice: int
    after_tokens: int  # of the reply
    tokens: int
    outcome: str
    flaw: Flaw
    output: str
    markers: Spans = ()


class Error(_Frozen):
    code: str | None = None
    message: str


class Entry(_Frozen):
    time: AwareDatetime  # of its end
    request_id: str
    reply_id: str | None = None
    api: str
    model: str | None = None
    key_name: str | None = None
    user: str | None = None
    rollout: str | None = None
    status: int
    error: Error | None = None

    duration_ms: float
    first_token_ms: float | None = None
    last_token_ms: float | None = None
    overhead_ms: float | None = None
    prompt_tokens: int = 0
    cached_tokens: int | None = None
    completion_tokens: int = 0
    reasoning_tokens: int | None = None

    path: str | None = None
    request: Json | None = None
    media_left_out: Sequence[str] = ()
    sampling: Json | None = None
    default_sampling: Json | None = None
    prompt: str | None = None
    prompt_markers: Spans = ()
    prompt_is_estimate: bool = False
    choices: Sequence[Choice] = ()
    discarded: Sequence[Discarded] = ()

    changes: Sequence[str] = ()
    ignored_fields: Sequence[str] = ()
    repairs: Sequence[str] = ()
    malformed_calls: Sequence[str] = ()
    schema_failures: Sequence[Flaw] = ()
    unchecked_outputs: int = 0
    loops: Sequence[str] = ()
    thinking_budgets_spent: int = 0
    empty_answers: int = 0
    retries: int = 0
    resumes: int = 0

    shortened: bool = False
    left_out_before: int = 0

    @property
    def ids(self) -> list[str]:
        return [self.request_id, self.reply_id] if self.reply_id else [self.request_id]

    @property
    def discarded_as_drawn(self) -> list[Discarded]:
        """The trace has a first draw after its failed redraws, since it is given up last."""
        return sorted(self.discarded, key=lambda draw: (draw.choice, draw.after_tokens, draw.outcome != "replaced"))

    def texts(self) -> Iterator[str]:
        """All that a search goes through."""
        yield from self.ids
        yield self.rollout or ""
        yield self.prompt or ""
        for choice in self.choices:
            yield choice.output
            yield from (part.text for part in choice.parts)
        yield from (draw.output for draw in self.discarded)
        if self.error:
            yield f"{self.error.code}\n{self.error.message}"
        yield from _strings(self.request)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def pieces(text: str, markers: Spans) -> list[str]:
    """Ordinary text and control tokens by turns. The first and the last are ordinary text, which may be empty."""
    found, done = [], 0
    for start, end in markers:
        found += [text[done:start], text[start:end]]
        done = end
    return [*found, text[done:]]
