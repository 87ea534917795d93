"""Telling whether what a model repeats stands in its prompt."""

import re
from bisect import bisect_left
from collections.abc import Callable

# From Thai on, many scripts have no spaces, so each letter counts as a word.
_WORD = re.compile(r"[^\W_\u0e00-\U0010ffff]+|[^\W_]")


def stands_in(prompt: str, repeated: Callable[[int], str]) -> bool:
    """Whether the prompt has the words of one period in a row, whatever their case and punctuation.

    `repeated` gives the text of so many periods. It may begin anywhere, even within a word.
    """
    words = _words(repeated(4))
    length = len(words) - len(_words(repeated(3)))
    if not length:
        return False
    known = f" {' '.join(_words(prompt))} "
    start = 1  # the first word may be a part of one
    while start <= length:
        skipped = _unknown_lead(words[start : start + length], known)
        if not skipped:
            return True
        start += skipped
    return False


def _unknown_lead(words: list[str], known: str) -> int:
    """How many words must go from the front for the rest to be known. No match can begin among them."""
    return bisect_left(range(len(words)), True, key=lambda n: f" {' '.join(words[n:])} " in known)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())
