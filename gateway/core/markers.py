"""Text in which control tokens stay apart from the same letters in ordinary tokens.

Each control token that matters to parsing gets a lone surrogate as its marker character. Decoded UTF-8 never
holds one, so plain string matching on such text matches markers by token id.
"""

import re
from collections.abc import Iterable, Mapping

MARKER_CHARACTER = re.compile("[\ud800-\udfff]")


def any_of(literals: Iterable[str]) -> str:
    """A pattern for the longest of the literals, as a trie: vocabularies hold thousands of markers."""
    tails: dict[str, list[str]] = {}
    may_end = False
    for literal in literals:
        if literal:
            tails.setdefault(literal[0], []).append(literal[1:])
        else:
            may_end = True
    branches = [
        re.escape(first + rest[0]) if len(rest) == 1 else re.escape(first) + any_of(rest)
        for first, rest in tails.items()
    ]
    if not branches:
        return "" if may_end else "(?!)"
    return f"(?:{'|'.join(branches)}){'?' if may_end else ''}"


class Markers:
    def __init__(self, token_ids: Mapping[str, int]) -> None:
        self._characters = {text: chr(0xD800 + n) for n, text in enumerate(token_ids)}
        self._texts = {ord(character): text for text, character in self._characters.items()}
        self._pattern = re.compile(any_of(token_ids))
        self.by_id = {token_ids[text]: character for text, character in self._characters.items()}
        self.ids = {character: token_id for token_id, character in self.by_id.items()}

    def mark(self, trusted: str) -> str:
        """Replace markers by their characters, in text from a profile or a template."""
        return self._pattern.sub(lambda match: self._characters[match[0]], trusted)

    def spell(self, marked: str) -> str:
        return marked if marked.isascii() else marked.translate(self._texts)
