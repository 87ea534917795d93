"""Telling whether what a model repeats stands in its prompt."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterator

# From Thai on, many scripts have no spaces, so each letter counts as a word.
_WORD = re.compile(r"[^\W_\u0e00-\U0010ffff]+|[^\W_]")
_WORDS_COUNTED = 8
_ROOM_FOR_LAYOUT = 200  # characters


def stands_in(prompt: str, repeated: Callable[[int], str]) -> bool:
    """Whether the prompt has the words of one period in a row, whatever their case and punctuation.

    `repeated` gives the text of so many periods. It may begin anywhere, even within a word.
    """
    words = _words(repeated(4))
    length = len(words) - len(_words(repeated(3)))
    if not length:
        # Such as emoji. Punctuation stands in any prompt.
        symbols = {character for character in set(repeated(2)) if unicodedata.category(character) == "So"}
        return bool(symbols) and all(symbol in prompt for symbol in symbols)
    # Splitting all of a long prompt into words would hold up every stream.
    passages = _passages(prompt.casefold(), words[1 : 1 + length], reach=len(repeated(2)) + _ROOM_FOR_LAYOUT)
    known = "|".join(f" {' '.join(_words(passage))} " for passage in passages)
    start = 1  # the first word may be a part of one
    while start <= length:
        skipped = _unknown_lead(words[start : start + length], known)
        if not skipped:
            return True
        start += skipped
    return False


def _passages(prompt: str, words: list[str], reach: int) -> Iterator[str]:
    """The parts of the prompt that are within reach of a rare one of the words."""
    longest = sorted(dict.fromkeys(words), key=len)[-_WORDS_COUNTED:]
    word = min(longest, key=prompt.count)
    first = prompt.find(word)
    while first >= 0:
        last = first
        while (later := prompt.rfind(word, last + 1, last + 2 * reach)) >= 0:
            last = later
        yield prompt[max(0, first - reach) : last + reach]
        first = prompt.find(word, last + 1)


def _unknown_lead(words: list[str], known: str) -> int:
    """How many words must go from the front for the rest to be known. No match can begin among them."""
    return bisect_left(range(len(words)), True, key=lambda n: f" {' '.join(words[n:])} " in known)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())
