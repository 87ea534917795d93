"""Rows from CSV, TSV, a worksheet or plain lines."""

import csv
import logging
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise

from gateway.batch.rows import LONGEST_ROW, TEXT_COLUMN, Row, folded, line_range, listed
from gateway.core.errors import SetupError

log = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\x1f"  # with one column, a comma is part of the text
_HEAD_LINES = 200
_MOST_TITLE_ROWS = 30
_LIKE_DATA = re.compile(r"[\d.,:/+ -]*\d|.{80,}|.*\n.*", re.DOTALL)  # a number, a date or a long text
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's first line


@dataclass(frozen=True, slots=True)
class _Record:
    first: int
    last: int
    cells: list[str] | None  # None when its quotes make no sense


@dataclass(frozen=True, slots=True)
class _Header:
    line: int
    delimiter: str
    cells: list[str]
    fits: bool  # it has several names, and most records below are as wide

    @property
    def is_spaced(self) -> bool:
        """A space follows each delimiter."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])


def table_rows(lines: Iterator[str], wanted: Collection[str]) -> Iterator[Row]:
    """`wanted` are names of which the header should hold one. They tell it from a title."""
    csv.field_size_limit(LONGEST_ROW)
    lines = _without_fence(line.lstrip("\ufeff\x1a") for line in lines)
    head = list(islice(lines, _HEAD_LINES))
    delimiters = _DELIMITERS
    if declared := _DECLARED.fullmatch(head[0]):
        delimiters, head[0] = declared[1], "\n"
    if not (header := _find_header(head, delimiters, {folded(name) for name in wanted})):
        return
    names = _column_names(header)
    if any(line.strip(_DELIMITERS + ' "\n') for line in head[: header.line - 1]):
        log.info("line %d is taken as the header (%s); what stands above it is ignored", header.line, listed(names))
    below = chain(["\n"] * (header.line - 1), head[header.line - 1 :], lines)
    records = _records(below, header.delimiter, header.is_spaced)
    for record in _without_headers(islice(records, 1, None), names, "line"):
        yield _row(record, names, header.delimiter)


def sheet_rows(rows: Iterable[list[str]], wanted: Collection[str]) -> Iterator[Row]:
    """The same for a worksheet, whose cells are split already."""
    records = (_Record(n, n, cells) for n, cells in enumerate(rows, 1) if any(cell.strip() for cell in cells))
    head = list(islice(records, _HEAD_LINES))
    width = max((len(record.cells or ()) for record in head), default=0)
    padded = [(record.first, _padded(record.cells or [], width)) for record in head]
    if not (header := _best_header(_candidates(padded, ","), {folded(name) for name in wanted})):
        return
    names = _column_names(header)
    if header.line > head[0].first:
        log.info("row %d is taken as the header (%s); what stands above it is ignored", header.line, listed(names))
    below = chain((record for record in head if record.first > header.line), records)
    for record in _without_headers(below, names, "row"):
        cells = record.cells or []
        yield Row(f"row {record.first}", _fields(_padded(names, len(cells)), cells))


def text_rows(lines: Iterator[str], wanted: Collection[str]) -> Iterator[Row]:
    """A .txt has one prompt a line, unless it is a table: spreadsheets save TSV under that name."""
    head = list(islice(lines, _HEAD_LINES))
    csv.field_size_limit(LONGEST_ROW)
    lines, names = chain(head, lines), {folded(name) for name in wanted}
    header = _find_header(head, _DELIMITERS, names)
    if header and _names_one_of(header, names) and not _is_a_sentence(header):
        is_first = not any(map(str.strip, head[: header.line - 1]))
        if is_first or header.fits:
            yield from table_rows(lines, wanted)
            return
    for number, line in enumerate(lines, 1):
        text = line.strip("\n\ufeff\x1a").rstrip()
        if text:
            yield Row(f"line {number}", {TEXT_COLUMN: text})


def _is_a_sentence(header: _Header) -> bool:
    """Such as "Define these words: image, text, audio", in which a column's name stands between commas."""
    most_words = max(len(cell.split()) for cell in header.cells)
    return header.is_spaced and most_words > (2 if header.fits else 1)


def _without_headers(records: Iterable[_Record], names: list[str], unit: str) -> Iterator[_Record]:
    for record in records:
        if len(names) > 1 and _padded([cell.strip() for cell in record.cells or ()], len(names)) == names:
            log.info("%s %d repeats the header, and is ignored", unit, record.first)
        else:
            yield record


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _fields(names: list[str], cells: list[str]) -> dict[str, str]:
    pairs = enumerate(zip(names, _padded(cells, len(names)), strict=False), 1)
    return {name or f"column_{n}": cell for n, (name, cell) in pairs if name or cell}


def _without_fence(lines: Iterator[str]) -> Iterator[str]:
    """A table that was copied out of Markdown may still have its ``` lines."""
    first = next(lines, "\n")
    if not first.startswith("```"):
        return chain([first], lines)
    # The closing one is followed by nothing, whereas one within a cell is.
    pairs = pairwise(chain(lines, [""]))
    return chain(["\n"], (line for line, following in pairs if line.strip() != "```" or following))


def _row(record: _Record, names: list[str], delimiter: str) -> Row:
    if (cells := record.cells) is None:
        return Row(f"line {record.first}", problem='A quote is not closed, or not doubled as in "a ""b"" c".')
    if any(cell.strip() for cell in cells[len(names) :]):
        problem = f"It has {len(cells)} cells under {len(names)} columns. Put text that holds {delimiter!r} in quotes."
        return Row(line_range(record.first, record.last), problem=problem)
    return Row(f"line {record.first}", _fields(names, cells))


def _records(lines: Iterable[str], delimiter: str, padded: bool = False) -> Iterator[_Record]:
    """All that are not blank. After a stray quote, the lines that it swallowed are read again."""
    source, again, taken = iter(lines), deque[str](), list[str]()

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(source, None)) is not None:
            taken.append(line)
            yield line

    first = 1
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=padded):
                if any(cell.strip() for cell in cells):
                    yield _Record(first, first + len(taken) - 1, cells)
                first += len(taken)
                taken.clear()
            return
        except csv.Error:
            # Many who write TSV quote nothing, so that a quote there is plain text.
            is_plain = delimiter in ("\t", _NO_DELIMITER)
            yield _Record(first, first, taken[0].rstrip("\n").split(delimiter) if is_plain else None)
            again.extendleft(reversed(taken[1:]))
            first += 1
            taken.clear()


def _find_header(head: list[str], delimiters: str, wanted: set[str]) -> _Header | None:
    candidates = []
    for delimiter in delimiters:
        records = [(record.first, record.cells) for record in _records(head, delimiter) if record.cells]
        candidates += _candidates(records, delimiter)
    return _best_header(candidates, wanted)


def _candidates(records: list[tuple[int, list[str]]], delimiter: str) -> list[_Header]:
    candidates, table = [], [cells for _, cells in records]
    for n, (line, cells) in enumerate(records[:_MOST_TITLE_ROWS]):
        if _is_data(cells, table[:n], table[n + 1 :]):
            continue
        widths = [len(below) for below in table[n + 1 :]]
        fits = _count_names(cells) > 1 and widths.count(len(cells)) * 2 >= max(len(widths), 1)
        candidates.append(_Header(line, delimiter if len(cells) > 1 else _NO_DELIMITER, cells, fits))
    return candidates


def _names_one_of(header: _Header, wanted: set[str]) -> bool:
    return any(folded(cell) in wanted for cell in header.cells)


def _best_header(candidates: list[_Header], wanted: set[str]) -> _Header | None:
    candidates.sort(key=lambda header: (header.line, not header.fits, -len(header.cells)))
    named = [header for header in candidates if _names_one_of(header, wanted)]
    # Data may hold a wanted word too. So only a lone word, which may be a title, gives way to a later line.
    if named and _count_names(named[0].cells) > 1:
        return named[0]
    return min(named or candidates, key=lambda header: not header.fits, default=None)


def _is_data(cells: list[str], above: list[list[str]], below: list[list[str]]) -> bool:
    """A cell such as "text" must not make a header of a row that already has one above it."""
    if len(cells) < 2 or not any(len(row) == len(cells) and all(map(str.strip, row[1:])) for row in above):
        return False
    others = [row for row in above + below if len(row) == len(cells) and row != cells]
    names = [(n, cell) for n, cell in enumerate(cells) if cell.strip()]
    recurs = [any(row[n] == cell for row in others) for n, cell in names]
    return any(recurs) or any(_LIKE_DATA.fullmatch(cell.strip()) for _, cell in names)


def _count_names(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _column_names(header: _Header) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise SetupError(f"line {header.line} of the input names the column {name[:60]!r} twice. Rename one.")
    return names
