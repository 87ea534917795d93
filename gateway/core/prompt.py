"""A rendered conversation."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    _IdArray = array[int]
else:
    _IdArray = array  # takes no type argument before Python 3.12

_WORTH_PACKING = 1024  # ids


def packed(token_ids: Iterable[int]) -> "array[int]":
    """4 bytes for each, where a list takes 40. orjson needs a `default` for it."""
    return token_ids if isinstance(token_ids, array) else array("I", token_ids)


class BlockIds(_IdArray):
    """Packed ids that know their JSON, since writing a long prompt's anew is much of what an agent's turn costs."""

    json_pieces: list[bytes]  # of each block, without the brackets; shared with the cache of blocks


@dataclass(slots=True)
class Prompt:
    text: str
    token_ids: Sequence[int]
    # The model's own turn so far, with control tokens as marker characters (see core.markers).
    # The parser's first state comes from it.
    tail: str

    def shrink(self) -> None:
        """Keep only what a reply needs, since hundreds of long prompts may be held for minutes. The text goes."""
        self.text = ""
        if len(self.token_ids) > _WORTH_PACKING:
            self.token_ids = packed(self.token_ids)

    def followed_by(self, written: Sequence[int]) -> Sequence[int]:
        return packed(self.token_ids) + packed(written) if written else self.token_ids
