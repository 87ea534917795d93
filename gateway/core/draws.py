"""What checking a reply found, and what was thrown away for it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Flaw(NamedTuple):
    """Why a call or an answer is of no use. It holds no text of the model's own, so it may be logged."""

    cause: str  # of a malformed call; or `empty`; or `unchecked`, for a strict call that only a grammar can vouch for
    tool: str = ""  # a declared one; empty for an answer
    path: str = ""  # these two with the cause `schema`
    keyword: str = ""


class DiscardedDraw(NamedTuple):
    """Tokens that the model wrote and the client never got."""

    choice: int
    after_tokens: int  # of the reply
    tokens: int
    ids: Sequence[int]
    text: str  # only where vLLM sent text
    flaw: Flaw
    outcome: Literal["replaced", "failed"]  # a first draw that gave way to a better one, or a redraw that was none


class Checked(NamedTuple):
    """Of one choice."""

    schema_failures: Sequence[Flaw]  # in the draw that was kept
    unchecked: int  # calls and answers there whose schema could not be applied in full
    redraws: Sequence[str]  # `kept` or `failed`, for each
    discarded: Sequence[DiscardedDraw]
