"""What steering and the back ends say to each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gateway.core.events import FinishReason, Logprob
from gateway.core.prompt import Prompt
from gateway.core.turn import Json


class Ask(NamedTuple):
    """What one upstream request asks for: the reply from here on."""

    choice: int = 0  # its number, among `n`
    written: Sequence[int] = ()  # the reply so far, which follows the prompt
    max_tokens: int | None = None
    grammar: Json | None = None  # vLLM's `structured_outputs`
    draw: int = 0  # how many others of this choice were begun before it
    may_end_at_once: bool = True
    after_thought: Json | None = None  # on the chat route, the reply so far as a message
    # Where vLLM should end the request though the reply may go on. See generation/pauses.py.
    pause_at: Sequence[str] = ()
    pause_after: int | None = None  # tokens


@dataclass(slots=True)
class Ending:
    reason: FinishReason
    stop_reason: str | int | None = None
    # Whether the chunk's last id is the token that ended the reply, which is no part of the text.
    by_stop_token: bool = False
    # vLLM's Rust front end says so only a chunk after that token, and its parsers may send more text before.
    is_foreseen: bool = False


@dataclass(slots=True)
class CallPiece:
    index: int
    name: str  # empty after a call's first piece
    arguments: str


@dataclass(slots=True)
class Parsed:
    """What only vLLM's chat endpoint sends: the text as its own parsers split it."""

    reasoning: str
    content: str
    calls: list[CallPiece]


@dataclass(slots=True)
class Chunk:
    ids: list[int]
    logprobs: Sequence[Logprob] = ()
    ending: Ending | None = None
    parsed: Parsed | None = None
    prompt: Prompt | None = None  # where vLLM has rendered it, or has expanded the placeholders of media


class ReportedUsage(NamedTuple):
    """vLLM's count for one request. It comes after the last chunk, so never for a request that the gateway closes."""

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int | None  # None without --enable-prompt-tokens-details
