"""Cutting a prompt into blocks that tokenize alone as they do within it.

A tokenizer first splits a text at its added tokens, and then works on each piece alone. So a cut right before a control
token changes no id, as long as nothing that stands before that token bears on it.
"""

import re
from collections.abc import Iterator

from gateway.checkpoint.tokenizer import Tokenizer

LEAST_BLOCK = 8192  # characters


class Cutter:
    def __init__(self, tokenizer: Tokenizer, markers: re.Pattern[str]) -> None:
        self._tokenizer = tokenizer
        self._markers = markers
        self._stands_alone: dict[str, bool] = {}

    def blocks(self, text: str) -> Iterator[str]:
        """A cut depends only on the text before it, so a prompt that grows keeps all its blocks but the last."""
        start = 0
        match = self._markers.search(text, LEAST_BLOCK)
        while match:
            if self._may_cut_before(match[0]):
                yield text[start : match.start()]
                start = match.start()
            match = self._markers.search(text, max(start + LEAST_BLOCK, match.end()))
        yield text[start:]

    def _may_cut_before(self, marker: str) -> bool:
        if marker not in self._stands_alone:
            token = self._tokenizer.added[marker]
            is_plain = not (token.lstrip or token.normalized or self._needs_a_word_boundary(marker))
            self._stands_alone[marker] = is_plain and not self._may_be_overlapped(marker)
        return self._stands_alone[marker]

    def _needs_a_word_boundary(self, marker: str) -> bool:
        """Also if the tokenizer adds something to the start of a text that begins with it."""
        encode = self._tokenizer.encode
        return encode(f"a{marker}") != encode("a") + encode(marker) or len(encode(marker)) != 1

    def _may_be_overlapped(self, marker: str) -> bool:
        """By an added token that begins before it, or by another that begins with it."""
        for other in self._tokenizer.added:
            at = other.find(marker[0], 1 if other == marker else 0)
            while at >= 0:
                if other.startswith(marker, at) or marker.startswith(other[at:]):
                    return True
                at = other.find(marker[0], at + 1)
        return False
