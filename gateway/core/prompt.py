"""A rendered conversation."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    _IdArray = array[int]
else:
    _IdArray = array  # takes no type argument before Python 3.12

LONG_PROMPT = 1024  # ids; hundreds of such prompts may be held for minutes, so they are packed, and their text dropped


def packed(token_ids: Iterable[int]) -> "array[int]":
    """4 bytes for each, where a list takes 40. orjson needs a `default` for it."""
    return token_ids if isinstance(token_ids, array) else array("I", token_ids)


class BlockIds(_IdArray):
    """Packed ids that know their JSON, since writing a long prompt's anew is much of what an agent's turn costs."""

    json_pieces: list[bytes]  # of each block, without the brackets; shared with the cache of blocks


def followed_by(prompt_ids: Sequence[int], written: Sequence[int]) -> Sequence[int]:
    return packed(prompt_ids) + packed(written) if written else prompt_ids


@dataclass(frozen=True, slots=True)
class Prompt:
    text: str
    token_ids: Sequence[int]
