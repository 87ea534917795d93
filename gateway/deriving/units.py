"""Comparing rendered text without cutting a marker or a word in two. Blanks are layout, and never differ."""

import re
from collections.abc import Iterable

from gateway.core.markers import any_of

# For markers that are no tokens of their own.
_LOOKS = r"<[^<>\s{}=\"]+>|\[\|\w+\|\]|\[/?[A-Z][A-Z_ ]{2,}\]"


class Units:
    def __init__(self, tokens: Iterable[str]) -> None:
        self.tokens = frozenset(tokens)
        marker = f"{any_of(self.tokens)}|{_LOOKS}"
        self.marker = re.compile(marker)
        self._unit = re.compile(rf"{marker}|\{{[a-z]+\}}|\w+|\S")
        # Some families spell a tag as a word between two tokens.
        self._tag = re.compile(rf"\s*(?:(?:{marker})(?:\w+(?:{marker}))?|.+?(?=\s*(?:{marker}|\Z)))", re.S)

    def spans(self, text: str) -> list[re.Match[str]]:
        return list(self._unit.finditer(text))

    def split(self, text: str) -> list[str]:
        return self._unit.findall(text)

    def markers(self, text: str) -> list[str]:
        return self.marker.findall(text)

    def first_tag(self, text: str) -> str:
        """The marker that the text begins with, or else its words up to the first marker."""
        match = self._tag.match(text)
        return match[0].strip() if match else ""

    def reaches_into_tag(self, closer: str) -> bool:
        """Whether it ends with the start of the next tag: a bracket, or the token that some put before every tag."""
        units = self.split(closer)
        return units.count("<") > units.count(">") or (len(units) > 1 and units[0] == units[-1] and len(units[0]) > 1)

    def common_start(self, text: str, *others: str) -> str:
        """The start of the text that the others have too, with no blanks at its end."""
        spans, count = self.spans(text), 0
        for units in zip([span[0] for span in spans], *map(self.split, others), strict=False):
            if len(set(units)) > 1:
                break
            count += 1
        return text[: spans[count - 1].end()] if count else ""

    def common_end(self, text: str, *others: str) -> str:
        spans, count = self.spans(text), 0
        backwards = [self.split(other)[::-1] for other in others]
        for units in zip([span[0] for span in reversed(spans)], *backwards, strict=False):
            if len(set(units)) > 1:
                break
            count += 1
        return text[spans[-count].start() :] if count else ""


def after(start: str, text: str) -> str | None:
    """What follows the start, whatever the blanks; None if the text does not begin so."""
    if text.startswith(start):
        return text[len(start) :]
    at = 0
    for character in "".join(start.split()):
        while text[at : at + 1].isspace():
            at += 1
        if not text.startswith(character, at):
            return None
        at += 1
    return text[at:]


def before(end: str, text: str) -> str | None:
    found = after(end[::-1], text[::-1])
    return None if found is None else found[::-1]


def twin(opener: str) -> str:
    """The closing tag that goes with an opening one."""
    signs = len(opener) - len(opener.lstrip("<[|｜◁"))
    return f"{opener[:signs]}/{opener[signs:]}"


def leading_blanks(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]
