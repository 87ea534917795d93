"""Reading and writing .xlsx. Imported only when it is needed, since openpyxl takes a while to load."""

import datetime
import logging
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from typing import IO, Any

import openpyxl
from openpyxl.cell import WriteOnlyCell

from gateway.batch.rows import Row, find_column, listed
from gateway.batch.streams import check_unpacked
from gateway.batch.table_rows import sheet_rows
from gateway.core.errors import SetupError

log = logging.getLogger(__name__)

LONGEST_CELL = 32_767  # in UTF-16 units
# XML cannot hold these, so Excel writes _x000D_ and the like, and text of that very form gets its _ written so too.
_UNWRITABLE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")


def workbook_rows(file: IO[bytes], name: str, sheet_name: str | None, wanted: Collection[str]) -> Iterator[Row]:
    try:
        with zipfile.ZipFile(file) as archive:
            check_unpacked(name, sum(member.file_size for member in archive.infolist()))
        warnings.filterwarnings("ignore", module="openpyxl")  # they are about styles that it would not save
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as workbook:
            sheet = _chosen(workbook, name, sheet_name)
            sheet.reset_dimensions()  # some programs state them wrongly
            yield from sheet_rows(_texts(sheet, name), wanted)
    except SetupError:
        raise
    except Exception as error:  # the library raises those of zip, of XML and of its own checks
        raise SetupError(
            f"{name} cannot be read as an .xlsx workbook ({error}). Save it as one, or unpack it if it is an archive."
        ) from None


def _chosen(workbook: Any, name: str, sheet_name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if sheet_name is not None:
        if (title := find_column(sheet_name, sheets)) is None:
            raise SetupError(f"{name} has no sheet {sheet_name!r}. Pass --sheet with one of {listed(sheets)}.")
        return sheets[title]
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    if len(visible) > 1:
        log.warning("reading the first of the sheets %s; --sheet chooses another", listed(visible))
    return sheets[visible[0]]


def _texts(sheet: Any, name: str) -> Iterator[list[str]]:
    """A workbook stores a repeated text once, so its cells can add up to far more than its parts."""
    characters = 0
    for values in sheet.values:
        cells = [_text(value) for value in values]
        characters += sum(map(len, cells))
        check_unpacked(name, characters)
        yield cells


def _text(value: object) -> str:
    """Much as a CSV of the sheet would have it."""
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return "" if value is None else str(value)


def fits_a_cell(text: str) -> bool:
    return len(_escaped(text).encode("utf-16-le")) <= 2 * LONGEST_CELL


def write_workbook(file: IO[bytes], rows: Iterable[list[str]]) -> None:
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("Answers")
    for row in rows:
        sheet.append([_text_cell(sheet, text) if text else None for text in row])
    workbook.save(file)


def _text_cell(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, _escaped(text))
    cell.data_type = "s"  # else =1+1 would be a formula, and #N/A an error
    return cell


def _escaped(text: str) -> str:
    return _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
