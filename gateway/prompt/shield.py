"""Keeps request text from becoming control tokens.

Before rendering, the first character of each marker in request text is swapped for a secret run of digits,
which survives whatever a template does to it (trimming, tojson, upper case). Markers that are whole after
rendering are therefore the template's own.
"""

import re
import secrets
from collections.abc import Collection, Sequence
from typing import Any

from gateway.core.markers import any_of
from gateway.template.inspection import Edits

_SECRET = f"{secrets.randbelow(10**24):024d}"
_DIGITS = 7  # of the swapped character's code, after the secret
MARKER_SHAPE = r"<[|｜][^\s<>]{1,60}>|<[^\s<>]{1,60}[|｜]>"
_OPEN_SHAPE = re.compile(r"<[^\s<>]*\Z")
_LONGEST_OF_A_SHAPE = 64
_CLOSING_SIGNS = re.compile(r"\W*\Z")


def is_shielded(text: str) -> bool:
    return _SECRET in text


def unshield(text: str) -> str:
    return "".join(unshielded_pieces(text)) if _SECRET in text else text


def unshielded_pieces(text: str) -> list[str]:
    """Each but the first begins with a character that was swapped, unless a template has cut its code off."""
    pieces = text.split(_SECRET)
    for n, piece in enumerate(pieces[1:], 1):
        code = piece[:_DIGITS]
        pieces[n] = chr(int(code)) + piece[_DIGITS:] if len(code) == _DIGITS and code.isdecimal() else _SECRET + piece
    return pieces


class Shield:
    def __init__(self, markers: Collection[str], edits: Sequence[Edits] = (), *, by_shape: bool = False) -> None:
        """With `by_shape`, all that has the usual shape of a marker counts as one."""
        source = f"{any_of(markers)}|{MARKER_SHAPE}" if by_shape else any_of(markers)
        self._by_shape = by_shape
        self.pattern = re.compile(source)
        self.splitter = re.compile(f"({source})")
        any_case = any(edit.changes_case for edit in edits)
        self._finder = re.compile(source, re.I) if any_case else self.pattern
        self._prefixes = {marker[:n] for marker in markers for n in range(1, len(marker))}
        self._last_characters = {prefix[-1] for prefix in self._prefixes}
        self._first_characters = re.compile(any_of({marker[0] for marker in markers}))
        self._longest = max([*map(len, markers), _LONGEST_OF_A_SHAPE if by_shape else 0])
        self._removed = {text for edit in edits for text in edit.removed}.difference(markers)
        # A template that writes "<", a key and ">" makes a marker of the right key.
        rests = self._rests_after_literals(markers, edits)
        self._rest = re.compile(rf"\s*+{any_of(rests)}") if rests else None
        self._rests_without_closing_signs = _without_closing_signs(rests)

    def text(self, text: str) -> str:
        if not self._longest:
            return text
        starts = self._whole_markers(text)
        body = text.rstrip()
        if body[-1:] in self._last_characters:
            starts += self._unfinished_markers(body)
        if self._by_shape and (opening := _OPEN_SHAPE.search(body, max(0, len(body) - self._longest))):
            starts.append(opening.start())
        if self._rest and (self._rest.match(text) or body.lstrip() in self._rests_without_closing_signs):
            starts.append(len(text) - len(text.lstrip()))
        if self._removed and any(removed in text for removed in self._removed):
            # Once the template has taken that out, any opening character may begin a marker.
            starts += [found.start() for found in self._first_characters.finditer(text)]
        return _swap(text, starts) if starts else text

    def value(self, value: Any) -> Any:
        """A copy of a JSON value with all its strings shielded, keys too."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return value

    def lifted(self, rendered: str) -> str | None:
        """The text without its shielding, or None if it would then hold other markers."""
        pieces = unshielded_pieces(rendered)
        plain, place = "".join(pieces), 0
        for before in pieces[:-1]:
            place += len(before)
            start = max(0, place - self._longest)
            while (match := self.pattern.search(plain, start, place + self._longest)) and match.start() <= place:
                if match.end() > place:
                    return None
                start = match.start() + 1
        return plain

    def _whole_markers(self, text: str) -> list[int]:
        """Where they start, overlapping ones too."""
        starts = []
        match = self._finder.search(text)
        while match:
            starts.append(match.start())
            match = self._finder.search(text, match.start() + 1)
        return starts

    def _unfinished_markers(self, text: str) -> list[int]:
        """Half a marker at the end could be completed by the text that the template puts next."""
        candidates = self._first_characters.finditer(text, max(0, len(text) - self._longest))
        return [found.start() for found in candidates if text[found.start() :] in self._prefixes]

    def _rests_after_literals(self, markers: Collection[str], edits: Sequence[Edits]) -> set[str]:
        """What would complete a marker that one of the template's own literals begins."""
        literals = {literal for edit in edits for literal in edit.literals}
        endings = {literal[-n:] for literal in literals for n in range(1, self._longest)}
        rests = set()
        for head in endings & self._prefixes:
            rests |= {marker.removeprefix(head) for marker in markers if marker.startswith(head)}
        return rests - {""}


def _without_closing_signs(rests: Collection[str]) -> set[str]:
    """The template may write some or all of a marker's closing signs too."""
    shortened = set()
    for rest in rests:
        if signs := _CLOSING_SIGNS.search(rest):
            shortened |= {rest[:end] for end in range(signs.start(), len(rest))}
    return shortened - {""}


def _swap(text: str, starts: list[int]) -> str:
    pieces, done = [], 0
    for start in sorted(set(starts)):
        pieces += [text[done:start], f"{_SECRET}{ord(text[start]):0{_DIGITS}d}"]
        done = start + 1
    return "".join([*pieces, text[done:]])
