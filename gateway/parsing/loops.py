"""Noticing that a model has fallen into a loop, at constant cost per token.

A loop is a stretch of tokens that was written twice in a row, and then went on repeating for a while. The recent
tokens are kept as a string, one character each and the newest first, so that `str.find` does the looking.
"""

import re
from collections.abc import Callable, Mapping, Sequence

from gateway.parsing.requested import stands_in

_LONGEST_PERIOD = 2048
CHECK_EVERY = 32

# In tokens after the second copy. A call mostly holds a file, and files repeat even their sentences.
_PATIENCE = 500
_PATIENCE_IN_CALL = 2000

# The rows of a table, a form or a list of records can be all the same, so those may go on for longer.
_DATA_COPIES = 400
_LEAST_DATA = 2500
_MOST_DATA = 5000
_LONGEST_ROW = 192  # of a wide matrix, which gets this many rows whatever they cost:
_MATRIX_ROWS = 40

# What stands in the prompt may have been asked for many times. It gets this much on top of the above.
_REQUESTED_COPIES = 1000
_MOST_REQUESTED = 16_000

_REMEMBERED = max(_LONGEST_PERIOD + _MOST_DATA, (_MATRIX_ROWS + 2) * _LONGEST_ROW)

_ESCAPES = {"\\\\": "\\", "\\n": "\n", "\\t": "\t", '\\"': '"'}
_ESCAPE = re.compile(r'\\[\\nt"]')
_SEPARATOR = re.compile(r"""[\n\t,;|<>{}\[\]()"']|\d\s""")
_MARKUP = re.compile(r"""["']\s*[:,]|</|/>|\\\\|;$|^(?:[|<#]|//)""")
# A sentence may stand in a row of CSV, a setting, a checklist, a log or a shell command.
_RECORD = re.compile(
    r"""\t|\S,[^\s\d]|^(?:- )?[a-z_]+: |^[-*] \[[ x]\]|^\[?(?:\d{4}-\d\d-\d\d|DEBUG|INFO|WARN|ERROR)|^[a-z]+ ".*"$"""
)
_LIST_NUMBER = re.compile(r"^\d+[.)]\s")
_LETTER = re.compile(r"[^\W\d_]")
_WORD = re.compile(r"[a-z]{2}|[^\W\d_a-zA-Z]")
_SENTENCE = re.compile(r"[^\s.][.!?](?:\s|$)|[。！？]|(?:\b[^\W\dA-Z_]+,? ){5}")
_MOST_COPIES = 4
_LONGEST_ROUND = 16  # in calls
_MOST_REPEATS = 32  # calls of one reply that go beyond those copies


class LoopGuard:
    """`pieces` gives each token's text. Without it, any stretch may be data."""

    def __init__(
        self, pieces: Mapping[int, str | bytes] | None, is_in_call: Callable[[], bool], prompt_ids: Sequence[int] = ()
    ) -> None:
        self._prompt_ids = prompt_ids
        self._pieces = pieces
        self._is_in_call = is_in_call
        self.unchecked: list[int] = []  # a caller may add to it, short of CHECK_EVERY
        self._recent = ""
        self._last_row = ""  # with its verdict, spares reading the same stretch at every check
        self._last_was_data = False
        self._extra_room: int | None = None  # that is left for that stretch; None until it needs any
        self._extra_in_all = _MOST_REQUESTED  # also bounds stretches that take turns

    def feed(self, token_id: int) -> bool:
        """True when the output has just been found to be a loop."""
        unchecked = self.unchecked
        unchecked.append(token_id)
        if len(unchecked) < CHECK_EVERY:
            return False
        self._recent = "".join(map(chr, reversed(unchecked))) + self._recent[:_REMEMBERED]
        unchecked.clear()
        if not (period := self._period()):
            return False
        if not self._recent.startswith(self._recent[: self._room(period)], period):
            return False
        if self._extra_room is None:
            self._extra_room = _REQUESTED_COPIES * period if self._is_requested() else 0
        self._extra_room -= CHECK_EVERY
        self._extra_in_all -= CHECK_EVERY
        return min(self._extra_room, self._extra_in_all) < 0

    def _period(self) -> int:
        """The shortest period that has outlasted our least patience; 0 if there is none."""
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

    def _room(self, period: int) -> int:
        """For how many tokens the stretch may repeat after its first copy."""
        if not self._is_data(self._recent[:period]):
            return period + (_PATIENCE_IN_CALL if self._is_in_call() else _PATIENCE)
        room = min(max(_DATA_COPIES * period, _LEAST_DATA), _MOST_DATA)
        return max(room, (_MATRIX_ROWS + 1) * period) if period <= _LONGEST_ROW else room

    def _is_data(self, row: str) -> bool:
        if self._pieces is None:
            return True
        if len(row) != len(self._last_row) or row not in self._last_row * 2:
            # Three copies, since the period may begin anywhere in a line.
            text = _text([*map(ord, row[::-1] * 3)], self._pieces)
            self._last_row, self._last_was_data = row, _looks_like_data(text)
            self._extra_room = None
        return self._last_was_data

    def _is_requested(self) -> bool:
        """Reads the whole prompt, so it is asked only of a stretch that would otherwise be cut now."""
        if self._pieces is None:
            return False
        pieces, period = self._pieces, [*map(ord, reversed(self._last_row))]
        return stands_in(_text(self._prompt_ids, pieces), lambda copies: _text(period * copies, pieces))


def _text(ids: Sequence[int], pieces: Mapping[int, str | bytes]) -> str:
    data = {n: piece if isinstance(piece := pieces[n], bytes) else piece.encode(errors="replace") for n in set(ids)}
    text = b"".join(map(data.__getitem__, ids)).decode(errors="ignore")
    return _ESCAPE.sub(lambda escape: _ESCAPES[escape[0]], text)  # as a file stands in a call's JSON


def _looks_like_data(text: str) -> bool:
    """Whether three copies of a period are rows or cells of some kind, with few sentences among them."""
    if text.isspace() or not _SEPARATOR.search(text):
        return False
    lines = text.split("\n")
    whole_lines = lines[1:-1] or lines
    sentences = [line for line in whole_lines if _is_prose(line.strip())]
    return 3 * _letters(sentences) <= _letters(whole_lines)


def _is_prose(line: str) -> bool:
    if _MARKUP.search(line) or _RECORD.search(line):
        return False
    return bool(_WORD.search(line) and _SENTENCE.search(_LIST_NUMBER.sub("", line)))


def _letters(lines: list[str]) -> int:
    return len(_LETTER.findall("".join(lines)))


class CallHistory:
    """Notices that a model makes the same calls over and over. Each would be run, so tokens are the wrong measure."""

    def __init__(self) -> None:
        self._calls: list[tuple[str, str]] = []
        self._repeats = 0

    @property
    def is_loop(self) -> bool:
        return self._repeats > _MOST_REPEATS

    def add(self, name: str, arguments: str) -> bool:
        """Whether the call is a repeat."""
        is_repeat = arguments in self.repeats(name)
        self._repeats += is_repeat
        self._calls.append((name, arguments))
        del self._calls[: -_MOST_COPIES * _LONGEST_ROUND]
        return is_repeat

    def repeats(self, name: str) -> list[str]:
        """The arguments with which a call of this name would begin yet another round of the same calls."""
        calls = self._calls
        return [
            calls[-length][1]
            for length in range(1, len(calls) // _MOST_COPIES + 1)
            if calls[-length][0] == name and calls[-_MOST_COPIES * length :] == calls[-length:] * _MOST_COPIES
        ]
