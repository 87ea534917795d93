"""Opening the input, and telling its format."""

import json
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gateway.batch.arrow_rows import ARROW_FILE, HUB, arrow_rows, dataset_rows, parquet_rows
from gateway.batch.json_rows import REMARKS, json_rows
from gateway.batch.rows import Row
from gateway.batch.streams import decoded, not_text, open_gzip, peek
from gateway.batch.table_rows import table_rows, text_rows
from gateway.core.errors import SetupError

_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_ARROW = (ARROW_FILE, b"\xff\xff\xff\xff")
_ZIP = b"PK\x03\x04"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_OTHER_COMPRESSION = re.compile(rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd")  # bzip2, xz, zstd
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_FILE_SUFFIXES = (*_JSON_SUFFIXES, ".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".arrow", ".feather", ".gz")
_JSON_OPENING = re.compile(r'\{|\[\s*([\[{"]|$)')  # unlike a title such as [Draft]
_JSON_IN_TEXT = re.compile(r'[\[{][\s\[{]*("|$)')  # unlike a prompt that begins with {name}
_HUB_NAME = re.compile(r"(?:(?:https://)?huggingface\.co/datasets/)?(\w[\w.-]*(?:/[\w.-]+)?)/?")


@dataclass(frozen=True, slots=True)
class Source:
    location: str  # a path, - or hf://NAME
    encoding: str | None = None
    split: str | None = None
    subset: str | None = None
    sheet: str | None = None
    plain: bool = False  # read by rules 1, for a job that was begun with them

    @property
    def name(self) -> str:
        return "standard input" if self.location == "-" else self.location


def read_rows(source: Source, wanted: Collection[str]) -> Generator[Row, None, None]:
    """`wanted` are the columns that the prompt may come from."""
    if source.location.startswith(HUB):
        _refuse_sheet(source)
        yield from dataset_rows(source.location, source.subset, source.split)
        return
    try:
        with nullcontext(sys.stdin.buffer) if source.location == "-" else Path(source.location).open("rb") as file:
            if source.split or source.subset:
                raise SetupError(f"--split and --subset are for a dataset, named as {HUB}NAME.")
            yield from _file_rows(file, source, wanted)
    except UnicodeError as error:
        raise not_text(source.name, error) from None
    except IsADirectoryError:
        raise SetupError(f"{source.name} is a folder. If it holds a dataset, name it as {HUB}{source.name}.") from None
    except (OSError, EOFError, zlib.error) as error:
        hint = _hub_hint(source.location) if isinstance(error, FileNotFoundError) else ""
        raise SetupError(f"{source.name}: {getattr(error, 'strerror', None) or error}{hint}") from None


def _hub_hint(location: str) -> str:
    match = _HUB_NAME.fullmatch(location)
    if not match or location.lower().endswith(_FILE_SUFFIXES):
        return ""
    return f". If it is a dataset on the Hugging Face Hub, write {HUB}{match[1]}."


def _refuse_sheet(source: Source) -> None:
    if source.sheet is not None:
        raise SetupError(f"--sheet is for an .xlsx workbook, and {source.name} is none.")


def _file_rows(file: IO[bytes], source: Source, wanted: Collection[str]) -> Iterator[Row]:
    head, stream = peek(file)
    if not head.startswith(_ZIP):
        _refuse_sheet(source)
    if head.startswith(_OLD_WORKBOOK):
        raise SetupError(f"{source.name} is an .xls workbook, or has a password. Save it as plain .xlsx or as CSV.")
    if _OTHER_COMPRESSION.match(head):
        raise SetupError(f"{source.name} is compressed, but not with gzip. Unpack it, or pipe it to `gateway batch -`.")
    if not head.startswith((_GZIP, _PARQUET, _ZIP, *_ARROW)):
        yield from _rows_of_text(head, stream, source, wanted)
        return
    with _rewound(file, stream) as whole:
        if head.startswith(_GZIP):
            yield from _rows_of_text(*peek(open_gzip(whole, source.name)), source, wanted)  # type: ignore[arg-type]
        elif head.startswith(_PARQUET):
            yield from parquet_rows(whole, source.name)
        elif head.startswith(_ARROW):
            yield from arrow_rows(whole, source.name, head)
        else:
            from gateway.batch.workbook import workbook_rows

            yield from workbook_rows(whole, source.name, source.sheet, wanted)


@contextmanager
def _rewound(file: IO[bytes], stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """The input from its start, in a file that can be read in any order."""
    if file is not sys.stdin.buffer and file.seekable():
        file.seek(0)
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def _rows_of_text(head: bytes, stream: IO[bytes], source: Source, wanted: Collection[str]) -> Iterator[Row]:
    beginning, text = decoded(head, stream, source.encoding)
    suffix = Path(source.location.lower().removesuffix(".gz")).suffix
    lines = filter(None, map(str.strip, beginning.splitlines()))
    opening = next((line for line in lines if not line.startswith(REMARKS)), "")
    if suffix == ".txt" and not source.plain and not _opens_json(opening):
        return text_rows(text, wanted)
    is_json = suffix in _JSON_SUFFIXES or _JSON_OPENING.match(opening)
    return json_rows(text, wanted, source.plain) if is_json else table_rows(text, wanted)


def _opens_json(line: str) -> bool:
    """Unlike a prompt that begins with some JSON, and goes on in words."""
    if not _JSON_IN_TEXT.match(line):
        return False
    try:
        _, end = json.JSONDecoder().raw_decode(line)
    except (ValueError, RecursionError):
        return True  # it goes on in the next line, or is a broken row
    return not any(map(str.isalpha, line[end:].partition("{")[0]))
