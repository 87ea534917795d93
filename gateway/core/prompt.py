"""A rendered conversation."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


def packed(token_ids: Iterable[int]) -> "array[int]":
    """4 bytes for each, where a list takes 40. JSON needs `default=list` for it."""
    return array("I", token_ids)


@dataclass(slots=True)
class Prompt:
    text: str
    token_ids: Sequence[int]
    # The model's own turn so far, with control tokens as marker characters (see core.markers).
    # The parser's first state comes from it.
    tail: str

    def shrink(self) -> None:
        """Keep only what a reply needs, since hundreds of long prompts may be held for minutes. The text goes."""
        self.text, self.token_ids = "", packed(self.token_ids)

    def followed_by(self, written: Sequence[int]) -> Sequence[int]:
        return packed(self.token_ids) + packed(written) if written else self.token_ids
