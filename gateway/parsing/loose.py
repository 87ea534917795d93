"""Reading a literal of a call in which the model has left out, doubled or cut short a word."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gateway.parsing.cursor import Cursor, Reader
from gateway.profiles.forms import is_punctuation

Spell = Callable[[str], str]

_SHORTEST_STUMP = 2  # a lone `<` could be anything
_LAST_TAG = re.compile(r"<(?P<closes>/?)(?P<name>[^\s<>/]*)[^<>\n]*>?")
_TAG_NAME = re.compile("[\\w:.\ud800-\udfff-]*")


@dataclass(slots=True)
class Fit:
    whole: int = 0  # words that were there, punctuation aside
    stumps: int = 0
    slips: int = 0


def loose_words(cursor: Cursor, words: Sequence[str], spell: Spell | None = None) -> Reader[Fit]:
    """Read what there is of the words. With `spell`, the mere beginning of one will do."""
    fit = Fit()
    for n, word in enumerate(words):
        following = words[n + 1 : n + 2]
        if (yield from cursor.attempt(cursor.words([word]))):
            if not is_punctuation(word):
                fit.whole += 1
                while word not in following and (yield from cursor.attempt(cursor.words([word]))):
                    fit.slips += 1
            continue
        fit.slips += 1
        if (
            spell
            and not (yield from cursor.any_ahead(following))
            and (yield from cursor.attempt(stump(cursor, spell(word))))
        ):
            fit.stumps += 1
        elif spell and len(word) > 1 and is_punctuation(word):
            yield from cursor.literal(word[:-1])  # the quote of `">`
    while len(words) > 1 and fit.whole and not fit.slips and (yield from cursor.attempt(cursor.words(words))):
        fit.slips += 1
    return fit


def stump(cursor: Cursor, spelled: str) -> Reader[bool]:
    """The beginning of a word, but not all of it: a marker that is spelled out in full is text."""
    yield from cursor.blanks()
    length = 0
    while length < len(spelled) and (yield from cursor.literal(spelled[length])):
        length += 1
    return _SHORTEST_STUMP <= length < len(spelled)


def stray_closers(cursor: Cursor, known: Sequence[Sequence[str]]) -> Reader[bool]:
    """Read any closing tags, up to one of the `known` rows of words."""

    def closing_tag() -> Reader[bool]:
        if not (yield from cursor.ahead(cursor.words(["</"]))) or (yield from cursor.any_ahead(*known)):
            return False
        yield from cursor.words(["</"])
        return bool((yield from cursor.run(_TAG_NAME))) and (yield from cursor.literal(">"))

    found = False
    while (yield from cursor.attempt(closing_tag())):
        found = True
    return found


def ends_in_stray_tag(text: str) -> bool:
    """Whether a value that lacks its closer may have another tag in that place: any but one that it has opened."""
    before, bracket, rest = text.rstrip().rpartition("<")
    if not ((tag := _LAST_TAG.fullmatch(bracket + rest)) and tag["name"]) or rest.endswith("/>"):
        return False
    if not rest.endswith(">"):
        return rest.isalpha() or rest.endswith("=")
    return not (tag["closes"] and f"<{tag['name']}" in before)


def ends_in_piece_of(text: str, spelled_words: Iterable[str]) -> bool:
    """Whether the end of a value may be what is left of a marker."""
    return any(text.endswith(word[:length]) for word in spelled_words for length in range(1, len(word) + 1))
