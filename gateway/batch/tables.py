"""Writing a job's results as CSV, a workbook or Parquet. Each goes through them twice, and holds few at a time."""

import csv
import io
import json
import logging
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any

from gateway.batch.arrow_rows import from_extra
from gateway.batch.rows import dumps
from gateway.core.errors import SetupError
from gateway.core.turn import Json

log = logging.getLogger(__name__)

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]", re.ASCII)
_MOST_SHEET_ROWS = 1_048_575  # below the header
_ROWS_IN_A_GROUP = 2048


@dataclass(slots=True)
class Table:
    """The results, with what a first pass through them found out."""

    lines: Callable[[], Iterator[bytes]]
    columns: dict[str, set[type]] = field(default_factory=dict)  # each with the types of its values
    is_ascii: bool = True
    too_long: dict[int, str] = field(default_factory=dict)  # a row's position, and a column that no cell could hold

    def survey(self, first_columns: Collection[str]) -> None:
        found: dict[str, set[type]] = {}
        for line in self.lines():
            self.is_ascii = self.is_ascii and line.isascii()
            for name, value in json.loads(line).items():
                found.setdefault(name, set()).add(_type_of(value))
        self.columns = {name: found[name] for name in first_columns if name in found} | found

    def rows(self) -> Iterator[Json]:
        return map(json.loads, self.lines())

    def texts(self) -> Iterator[list[str]]:
        """The header, and each row."""
        yield list(self.columns)
        for row in self.rows():
            yield [_text(row.get(name)) for name in self.columns]


def _type_of(value: object) -> type:
    if type(value) is int and abs(value) > 2**53:
        return _LongInteger if abs(value) < 2**63 else str
    return type(value)


class _LongInteger:
    """Fits 64 bits, but a float would round it."""


def _text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else dumps(value).decode()


def write_csv(file: IO[bytes], table: Table) -> None:
    # Excel takes a file with no byte-order mark for the local code page, but scripts trip over one.
    text = io.TextIOWrapper(file, "ascii" if table.is_ascii else "utf-8-sig", newline="")
    writer, guarded = csv.writer(text), 0
    for row in table.texts():
        for n, cell in enumerate(row):
            if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
                row[n] = f"'{cell}"
                guarded += 1
        writer.writerow(row)
    text.detach()
    if guarded:
        log.warning("%d cells got a ' in front, or a spreadsheet would run them as formulas", guarded)


def write_xlsx(file: IO[bytes], table: Table) -> None:
    from gateway.batch.workbook import fits_a_cell, write_workbook

    def fitting() -> Iterator[list[str]]:
        names = list(table.columns)
        for position, row in enumerate(table.texts(), -1):
            for n, cell in enumerate(row):
                if not fits_a_cell(cell):
                    table.too_long.setdefault(position, names[n])
                    row[n] = "ERROR: too long for a cell. The row is in the .long.jsonl file beside this one."
            yield row

    write_workbook(file, fitting())


def write_parquet(file: IO[bytes], table: Table) -> None:
    arrow, parquet = (from_extra(module, "writing Parquet") for module in ("pyarrow", "pyarrow.parquet"))
    types = {name: _arrow_type(found - {type(None)}) for name, found in table.columns.items()}
    schema = arrow.schema(list(types.items()))
    rows = table.rows()
    with parquet.ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _ROWS_IN_A_GROUP)):
            values = {name: [_typed(row.get(name), kind) for row in group] for name, kind in types.items()}
            writer.write_table(arrow.table(values, schema))


def _arrow_type(found: set[type]) -> str:
    if found == {bool}:
        return "bool"
    if found and found <= {int, _LongInteger}:
        return "int64"
    return "float64" if found and found <= {int, float} else "string"


def _typed(value: Any, kind: str) -> Any:
    return _text(value) if kind == "string" and value is not None else value


WRITERS = {".csv": write_csv, ".xlsx": write_xlsx, ".parquet": write_parquet}


def check_writable(suffix: str, rows: int) -> None:
    """Before the model runs, not after."""
    if suffix == ".parquet":
        from_extra("pyarrow.parquet", "writing Parquet")
    if suffix == ".xlsx" and rows > _MOST_SHEET_ROWS:
        raise SetupError(f"a sheet holds {_MOST_SHEET_ROWS} rows, and the input has {rows}. Write .csv or .parquet.")
