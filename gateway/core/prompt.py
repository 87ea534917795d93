"""A rendered conversation."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Prompt:
    text: str
    token_ids: list[int]
    # The model's own turn so far, with control tokens as marker characters (see core.markers).
    # The parser's first state comes from it.
    tail: str
