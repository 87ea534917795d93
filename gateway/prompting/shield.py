"""Keeps request text from becoming control tokens.

Before rendering, the first character of each marker in request text is swapped for a secret run of digits,
which survives whatever a template does to it (trimming, tojson, upper case). Markers that are whole after
rendering are therefore the template's own.
"""

import re
import secrets
from collections.abc import Collection
from typing import Any

from gateway.core.markers import any_of

_SECRET = f"{secrets.randbelow(10**24):024d}"
_SWAPPED = re.compile(rf"{_SECRET}(\d{{7}})")


def is_shielded(text: str) -> bool:
    return _SECRET in text


def unshield(text: str) -> str:
    return _SWAPPED.sub(lambda match: chr(int(match[1])), text) if _SECRET in text else text


class Shield:
    def __init__(self, markers: Collection[str]) -> None:
        self.pattern = re.compile(any_of(markers))
        self._prefixes = {marker[:n] for marker in markers for n in range(1, len(marker))}
        self._last_characters = {prefix[-1] for prefix in self._prefixes}
        self._first_characters = re.compile(any_of({marker[0] for marker in markers}))
        self._longest = max(map(len, markers), default=0)

    def text(self, text: str) -> str:
        starts = []
        match = self.pattern.search(text)
        while match:
            starts.append(match.start())
            match = self.pattern.search(text, match.start() + 1)
        # Half a marker at the end could be completed by the text that the template puts next.
        body = text.rstrip()
        if body[-1:] in self._last_characters:
            candidates = self._first_characters.finditer(body, max(0, len(body) - self._longest))
            starts += [found.start() for found in candidates if body[found.start() :] in self._prefixes]
        if not starts:
            return text
        pieces, done = [], 0
        for start in sorted(set(starts)):
            pieces += [text[done:start], f"{_SECRET}{ord(text[start]):07d}"]
            done = start + 1
        return "".join([*pieces, text[done:]])

    def value(self, value: Any) -> Any:
        """A copy of a JSON value with all its strings shielded, keys too."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return value
