"""Rows from JSON: one object a line, objects spread over lines, or an array of them."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import IO, Any

from gateway.batch.json_tables import rows_within
from gateway.batch.rows import LONGEST_ROW, TEXT_COLUMN, Row, line_range
from gateway.core.turn import Json

_CHUNK = 64 * 1024
_LONGEST_FIRST_VALUE = 16 * LONGEST_ROW  # it may be the whole file, with the rows inside
# Joined files have byte-order marks in the middle, pasted ones zero-width spaces, and DOS ends a file with Ctrl-Z.
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\u200b\x1a]*")
_ARRAY_OF_ROWS = re.compile(r"\[[\s\[]{0,200}\{")
REMARKS = ("//", "#", "```")  # what a line that is no row begins with: a comment, or a Markdown fence
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\\n]|\\.)*+"|["{}\[\]]')
_AFTER_A_STRING = re.compile(r"\s*[:,}\]]")
_AFTER_A_TEXT = re.compile(r"\s*([,\]]|$)")
_NEXT_ITEM = re.compile(r",\s*\{")
_AFTER_A_ROW = re.compile(r"[ \t]*(\n|$|,?\s*[{\]])")


def _object(pairs: list[tuple[str, Any]]) -> Json:
    if len(fields := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:60]!r} stands twice")
    return fields


def _number(text: str) -> float | str:
    """One that no float can hold, such as 1e400, is kept as text."""
    number = float(text)
    return number if math.isfinite(number) else text


class _Window:
    """The part of the text that is being read."""

    def __init__(self, stream: IO[str], plain: bool) -> None:
        # People paste line breaks into strings, and Python writes NaN for a missing value.
        self.decode = json.JSONDecoder(
            strict=False,
            object_pairs_hook=_object,
            parse_constant=lambda _: None,
            parse_float=float if plain else _number,
        ).raw_decode
        self.longest = LONGEST_ROW
        self.text = ""
        self.at = 0
        self.line = 1
        self.column = 0
        self._stream = stream

    def grow(self) -> bool:
        kept = self.text[self.at :]
        more = self._stream.read(max(_CHUNK, len(kept))) if len(kept) < self.longest else ""
        self.text, self.at = kept + more, 0
        return bool(more)

    def move_to(self, position: int) -> None:
        if breaks := self.text.count("\n", self.at, position):
            self.line += breaks
            self.column = position - self.text.rfind("\n", self.at, position) - 1
        else:
            self.column += position - self.at
        self.at = position

    def next_character(self) -> str:
        """Move to where the next row may begin. Empty at the end."""
        while True:
            gap = _BETWEEN_ROWS.match(self.text, self.at)
            assert gap
            self.move_to(gap.end())
            if len(self.text) - self.at < 3 and self.grow():
                continue
            if not self.text.startswith(REMARKS, self.at):
                return self.text[self.at : self.at + 1]
            self.skip_to(r"\n")

    def is_at_array_of_rows(self) -> bool:
        while self.text[self.at] == "[" and len(self.text) - self.at < 256 and self.grow():
            pass
        return bool(_ARRAY_OF_ROWS.match(self.text, self.at))

    def skip_to(self, pattern: str) -> None:
        while not (found := re.compile(pattern).search(self.text, self.at)):
            self.move_to(max(self.at, len(self.text) - 256))  # a match may lie across the edge
            if not self.grow():
                self.move_to(len(self.text.rstrip()))
                return
        self.move_to(found.start())


def json_rows(stream: IO[str], wanted: Collection[str], plain: bool) -> Iterator[Row]:
    window = _Window(stream, plain)
    if plain or window.next_character() != "{":
        yield from _rows(window, window.next_character() == "[", takes_texts=False if plain else None)
        return
    window.longest = _LONGEST_FIRST_VALUE
    first = _read_row(window, in_array=False, takes_texts=False)
    window.longest = LONGEST_ROW
    if not window.next_character() and (within := rows_within(first.fields, wanted)):
        yield from within
    else:
        yield first
        yield from _rows(window, holds_arrays=False, takes_texts=False)


def _rows(window: _Window, holds_arrays: bool, takes_texts: bool | None) -> Iterator[Row]:
    """With `takes_texts` open, the first row settles it: a string among objects is more likely a broken object."""
    depth = inner_line = 0
    while character := window.next_character():
        # An array within the array is opened too: read as one row, a stray [ would swallow all that follow.
        if holds_arrays and character == "[" and (not depth or window.is_at_array_of_rows()):
            inner_line = window.line if depth else 0
            depth += 1
            window.move_to(window.at + 1)
        elif depth and character == "]":
            depth -= 1
            window.move_to(window.at + 1)
        else:
            if takes_texts is None:
                takes_texts = character == '"' and depth > 0
            yield (row := _read_row(window, depth > 0, takes_texts))
            if row.problem and not window.next_character():
                return
    if depth:
        stray = f", or the [ on line {inner_line} is one too many" if inner_line else ""
        problem = f"The array has no closing ], so the file may have been cut short{stray}."
        yield Row(f"line {window.line}", problem=problem)


def _read_row(window: _Window, in_array: bool, takes_texts: bool) -> Row:
    first = window.line
    try:
        value = _read_value(window, in_array)
        if takes_texts and isinstance(value, str) and not _ends_its_item(window):
            raise ValueError("a quote within the text is not escaped, or a comma is missing")
    except UnicodeError:
        raise  # it is about the file, not this row
    except (ValueError, RecursionError) as error:
        cause = str(error)
        if isinstance(error, json.JSONDecodeError):
            excerpt = error.doc[error.pos : error.pos + 30].partition("\n")[0]
            cause = f"{error.msg.removesuffix(' at')} at {excerpt!r}"
            if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
                cause = (
                    "it is not closed" if len(error.doc) < window.longest else f"it is over {window.longest} characters"
                )
        _skip_broken_row(window, in_array)
        return Row(line_range(first, window.line), problem=f"Not valid JSON: {cause}.")
    if isinstance(value, dict):
        return Row(f"line {first}", value)
    if takes_texts and isinstance(value, str):
        return Row(f"line {first}", {TEXT_COLUMN: value})
    return Row(f"line {first}", problem='A row must be a JSON object, such as {"input": "…"}.')


def _ends_its_item(window: _Window) -> bool:
    if len(window.text) - window.at < 256:
        window.grow()
    return bool(_AFTER_A_TEXT.match(window.text, window.at))


def _read_value(window: _Window, in_array: bool) -> Any:
    if not in_array and window.text[window.at] != "{":
        raise json.JSONDecodeError("Expecting an object", window.text, window.at)
    while True:
        try:
            value, end = window.decode(window.text, window.at)
        except json.JSONDecodeError as error:
            may_go_on = error.msg.startswith("Unterminated") or error.pos > len(window.text) - 16
            if not (may_go_on and window.grow()):
                raise
        else:
            window.move_to(end)
            return value


def _skip_broken_row(window: _Window, in_array: bool) -> None:
    """It ends where its brackets close, or else before the next object that is indented no further."""
    if window.text[window.at] != "{":
        window.skip_to(r"\n|,\s*\{|\]\s*$" if in_array else r"\n")
        return
    if len(window.text) - window.at < _CHUNK:
        window.grow()
    next_row = rf"\n\ufeff?[ \t]{{0,{min(window.column, 200)}}}\{{"
    following = re.compile(next_row).search(window.text, window.at)
    if end := _end_by_brackets(window.text, window.at, following.start() if following else len(window.text)):
        window.move_to(end)
    elif in_array and not following:  # on a line of many rows, there is no indentation to go by
        window.skip_to(rf"(?<=\}}),[ \t]*\{{|{next_row}")
    else:
        window.skip_to(next_row)


def _end_by_brackets(text: str, start: int, stop: int) -> int | None:
    opened: list[str] = []
    for token in _STRING_OR_BRACKET.finditer(text, start, stop):
        if token[0] in "{[":
            opened.append(token[0])
        elif token[0] in "}]":
            opened.pop()
            if not opened:
                return token.end() if _AFTER_A_ROW.match(text, token.end()) else None
        elif not _AFTER_A_STRING.match(text, token.end()):
            return None  # with a quote astray, brackets cannot be told from text
        if opened == ["{"] and _NEXT_ITEM.match(text, token.end()):
            return token.end()  # its closing brace is missing
    return None
