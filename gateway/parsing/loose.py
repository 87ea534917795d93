"""Reading a literal of a call in which the model has left out, doubled or cut short a word."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gateway.parsing.cursor import Cursor, Reader
from gateway.profiles.forms import is_punctuation

Spell = Callable[[str], str]

_SHORTEST_STUMP = 2  # a lone `<` could be anything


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


def ends_in_piece_of(text: str, spelled_words: Iterable[str]) -> bool:
    """Whether the end of a value may be what is left of a marker."""
    return any(text.endswith(word[:length]) for word in spelled_words for length in range(1, len(word) + 1))
