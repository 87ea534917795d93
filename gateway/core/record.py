"""What happened to one request. The layers fill it in, and telemetry reads it once at the end."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.core.draws import Checked, DiscardedDraw, Flaw
from gateway.core.events import Usage
from gateway.core.keys import Admission, Key
from gateway.core.names import Change
from gateway.core.turn import Json, Message

CLIENT_LEFT = 499  # nginx's status for it


def new_id() -> str:
    return os.urandom(12).hex()


class Outcome(NamedTuple):
    """Of one choice."""

    tokens: int
    reasoning_tokens: int
    finish_reason: str | None  # None if it was left unfinished
    loops: Sequence[str]  # the kind of each part that looped
    budgets_spent: int
    malformed_calls: Sequence[str]  # causes
    repairs: Sequence[str]
    is_empty: bool
    checked: Checked | None = None


@dataclass(slots=True)
class Record:
    api: str
    request_id: str = field(default_factory=new_id)
    reply_id: str | None = None  # the `id` in the reply's body
    upstream_headers: dict[str, str] = field(default_factory=dict)
    key: Key | None = None
    admission: Admission | None = None  # if the key has a quota
    user: str | None = None  # whom the client says it acts for
    rollout: str | None = None
    model: str = ""  # a name that an upstream serves, never the client's own text
    status: int = 200  # of the failure, even when it came after a stream's 200; or CLIENT_LEFT
    error_code: str | None = None
    error_message: str | None = None
    may_log_message: bool = False  # it holds no text of the request
    changes: frozenset[Change] = frozenset()
    ignored_fields: frozenset[str] = frozenset()  # as the client named them
    prompt_ids: Sequence[int] = ()  # on the chat route they come with vLLM's first chunk
    prompt_text: str | None = None  # this and the next only when the client asks for them
    prompt_logprobs: object = None
    usage: Usage = field(default_factory=Usage)
    finish_reasons: list[str] = field(default_factory=list)
    retries: int = 0  # of upstream requests, before their first token
    resumes: int = 0  # of choices whose replica broke off
    loops: list[str] = field(default_factory=list)  # the kind of part that looped
    budgets_spent: int = 0
    malformed_calls: list[str] = field(default_factory=list)  # causes
    repairs: list[str] = field(default_factory=list)  # names from core.names, each once for a choice
    empty_answers: int = 0
    schema_failures: Sequence[Flaw] = ()  # of calls and answers that were not drawn again, or to no avail
    unchecked: int = 0  # calls and answers whose schema could not be applied in full
    redraws: Sequence[str] = ()  # the outcome of each
    discarded: Sequence[DiscardedDraw] = ()
    discarded_tokens: int = 0
    # These two only if the request is traced, or the observer reads sampling.
    sampling: Json | None = None  # as it was sent to vLLM, under vLLM's names
    default_sampling: Json | None = None  # what vLLM is known to use for the rest
    is_traced: bool = False  # settled on arrival, since a reload may switch the trace
    traced: Json = field(default_factory=dict)  # the body, the prompt and the output, if it is traced
    messages: Sequence[Message] = ()  # likewise, for a span
    # Moments on time.perf_counter's clock; 0 until they happen.
    started: float = field(default_factory=time.perf_counter)
    first_token: float = 0.0
    last_token: float = 0.0
    own_seconds: float = 0.0  # spent decoding, rendering and parsing, as against waiting

    def note_prompt(self, ids: Sequence[int]) -> None:
        self.prompt_ids, self.usage.prompt_tokens = ids, len(ids)

    def note_outcome(self, outcome: Outcome) -> None:
        self.usage.completion_tokens += outcome.tokens
        self.usage.reasoning_tokens += outcome.reasoning_tokens
        if outcome.finish_reason:
            self.finish_reasons.append(outcome.finish_reason)
        self.loops += outcome.loops
        self.budgets_spent += outcome.budgets_spent
        self.malformed_calls += outcome.malformed_calls
        self.repairs += outcome.repairs
        self.empty_answers += outcome.is_empty
        if checked := outcome.checked:
            self.schema_failures = [*self.schema_failures, *checked.schema_failures]
            self.unchecked += checked.unchecked
            self.redraws = [*self.redraws, *checked.redraws]
            self.discarded = [*self.discarded, *checked.discarded]
            self.discarded_tokens += sum(draw.tokens for draw in checked.discarded)

    @property
    def key_name(self) -> str | None:
        return self.key.name if self.key else None

    @property
    def spent_tokens(self) -> int:
        """A prompt that was refused cost vLLM nothing."""
        was_read = self.status in (200, CLIENT_LEFT) or self.first_token
        return self.usage.completion_tokens + self.discarded_tokens + (self.usage.prompt_tokens if was_read else 0)

    @property
    def answer_tokens(self) -> int:
        return self.usage.completion_tokens - self.usage.reasoning_tokens


class Observer:
    """Told about requests and upstreams. This one ignores everything."""

    traces = False
    reads_sampling = False  # also of requests that are not traced

    def request_routed(self, record: Record) -> None:
        """The request's model is known. Called at most once, and not for a request refused before that."""

    def request_ended(self, record: Record) -> None:
        """Called once for every request."""

    def upstream_added(self, url: str) -> None:
        """A replica is watched from now on. During a reload, two may have the same URL."""

    def upstream_removed(self, url: str) -> None:
        """It no longer is."""

    def upstream_checked(self, url: str, healthy: bool) -> None:
        """An upstream's health was found out."""
