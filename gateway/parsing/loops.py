"""Noticing that a model has fallen into a loop, at constant cost per token.

A loop is a stretch of tokens that was written twice in a row, and then went on repeating for a while. The recent
tokens are kept as a string, one character each and the newest first, so that `str.find` does the looking.
"""

import re
from collections.abc import Mapping

_LONGEST_PERIOD = 2048
_PATIENCE = 500  # tokens, after the second copy
_CHECK_EVERY = 32

# The rows of a matrix or a table can be all the same, so those may go on for longer.
_LONGEST_ROW = 192
_DATA_PATIENCE = 2000
_DATA_ROWS = 40
_TABLE_ROW = re.compile(r"\|.*\||<tr.*</tr>|.*&.*\\\\")  # Markdown, HTML, LaTeX
_VALUE = re.compile(r"\d\w*|\b(?:true|false|null|none|nil|nan|inf)\b", re.I | re.A)
_WORD = re.compile(r"[a-zA-Z]{2}|[^\W\d_a-zA-Z]")
_CELLS = re.compile(r"\S[ ,\t]+\S")

_REMEMBERED = max(2 * _LONGEST_PERIOD + _PATIENCE, (_DATA_ROWS + 2) * _LONGEST_ROW)


class LoopGuard:
    """`pieces` gives each token's text. Without it, nothing is taken for data."""

    def __init__(self, pieces: Mapping[int, str | bytes] | None = None) -> None:
        self._pieces = pieces
        self._unchecked: list[int] = []
        self._recent = ""
        self._last_row = ""  # spares reading the same data at every check

    def feed(self, token_id: int) -> bool:
        """True when the output has just been found to be a loop."""
        unchecked = self._unchecked
        unchecked.append(token_id)
        if len(unchecked) < _CHECK_EVERY:
            return False
        self._recent = "".join(map(chr, reversed(unchecked))) + self._recent[:_REMEMBERED]
        unchecked.clear()
        if not (period := self._period()):
            return False
        if period <= _LONGEST_ROW and self._is_data(self._recent[:period]):
            return self._recent.startswith(self._recent[: period + max(_DATA_PATIENCE, _DATA_ROWS * period)], period)
        return True

    def _period(self) -> int:
        """The shortest period that has outlasted our patience; 0 if there is none."""
        recent, period = self._recent, 0
        while True:
            # A shorter period may fit the newest tokens only. The longer match that it would need then rules it out.
            length = period + _PATIENCE
            found = recent.find(recent[:length], period or 1, _LONGEST_PERIOD + length)
            if found < 0:
                return 0
            if found == period:
                return period
            period = found

    def _is_data(self, row: str) -> bool:
        if self._pieces is None:
            return False
        if len(row) == len(self._last_row) and row in self._last_row * 2:
            return True
        pieces = [self._pieces[ord(token)] for token in reversed(row)]
        # Three copies, since the period may begin anywhere in a row.
        data = b"".join([piece if isinstance(piece, bytes) else piece.encode(errors="replace") for piece in pieces * 3])
        if not _looks_like_data(data.decode(errors="ignore")):
            return False
        self._last_row = row
        return True


def _looks_like_data(text: str) -> bool:
    """Whether three copies of a period are rows of a table, or cells that hold no word."""
    whole_lines = text.split("\n")[1:-1]
    if len(set(whole_lines)) == 1 and _TABLE_ROW.fullmatch(whole_lines[0].strip()):
        return True
    plain, values = _VALUE.subn("0", text)
    # Only the middle, since the ends may cut a value in two.
    if _WORD.search(plain[len(plain) // 3 : 2 * len(plain) // 3 + 1]):
        return False
    return bool((values or "\n" in text) and _CELLS.search(text))
