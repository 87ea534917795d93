"""Opening the input, and telling its format."""

import gzip
import importlib
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Generator, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from gateway.batch.json_rows import REMARKS, json_rows
from gateway.batch.rows import Row, listed
from gateway.batch.table_rows import table_rows
from gateway.batch.text import decoded, peek
from gateway.core.errors import SetupError

_HUB = "hf://"
_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_COMPRESSION = re.compile(rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd")  # bzip2, xz, zstd
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_OPENING = re.compile(r'\{|\[\s*([\[{"]|$)')  # unlike a title such as [Draft]


@dataclass(frozen=True, slots=True)
class Source:
    location: str  # a path, - or hf://NAME
    encoding: str | None = None
    split: str | None = None
    subset: str | None = None

    @property
    def name(self) -> str:
        return "standard input" if self.location == "-" else self.location


def read_rows(source: Source, wanted: Collection[str]) -> Generator[Row, None, None]:
    """`wanted` are the columns that the prompt may come from."""
    if source.location.startswith(_HUB):
        yield from _dataset_rows(source)
        return
    if source.split or source.subset:
        raise SetupError(f"--split and --subset are for a dataset, named as {_HUB}NAME.")
    try:
        with nullcontext(sys.stdin.buffer) if source.location == "-" else Path(source.location).open("rb") as file:
            yield from _file_rows(file, source, wanted)
    except IsADirectoryError:
        raise SetupError(f"{source.name} is a folder. If it holds a dataset, name it as {_HUB}{source.name}.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise SetupError(f"{source.name}: {getattr(error, 'strerror', None) or error}") from None


def _file_rows(file: IO[bytes], source: Source, wanted: Collection[str]) -> Iterator[Row]:
    head, stream = peek(file)
    if head.startswith(_PARQUET):
        return _parquet_rows(file if file.seekable() else stream, source)
    if head.startswith(_WORKBOOKS):
        raise SetupError(f"{source.name} is a workbook or a zip archive. Save it as CSV, or unpack it.")
    if _OTHER_COMPRESSION.match(head):
        raise SetupError(f"{source.name} is compressed, but not with gzip. Unpack it, or pipe it to `gateway batch -`.")
    if head.startswith(_GZIP):
        head, stream = peek(gzip.open(stream))  # type: ignore[arg-type]  # noqa: SIM115
    beginning, text = decoded(head, stream, source.encoding)
    suffix = Path(source.location.lower().removesuffix(".gz")).suffix
    lines = filter(None, map(str.strip, beginning.splitlines()))
    opening = next((line for line in lines if not line.startswith(REMARKS)), "")
    is_json = suffix in _JSON_SUFFIXES or _JSON_OPENING.match(opening)
    return json_rows(text) if is_json else table_rows(text, wanted)


def _optional(module: str, source: Source) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise SetupError(
            f"reading {source.name} needs the datasets extra: pip install '.[datasets]' in the gateway's folder."
        ) from None


def _parquet_rows(file: IO[bytes], source: Source) -> Iterator[Row]:
    parquet = _optional("pyarrow.parquet", source)
    with tempfile.TemporaryFile() as copy:
        if not file.seekable():  # the index is at the end
            shutil.copyfileobj(file, copy)
            file = copy
        try:
            table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            batches = table.iter_batches(256, use_threads=False)
            for n, fields in enumerate((fields for batch in batches for fields in batch.to_pylist()), 1):
                yield Row(f"row {n}", fields)
        except (ValueError, NotImplementedError, OverflowError) as error:
            raise SetupError(f"{source.name} cannot be read as Parquet: {error}") from None


def _dataset_rows(source: Source) -> Iterator[Row]:
    datasets = _optional("datasets", source)
    datasets.disable_progress_bars()
    name = source.location.removeprefix(_HUB)
    if not Path(name).exists() and name.count("/") == 2:
        name = name.removeprefix("datasets/")  # as the hub's own addresses have it
    try:
        splits = datasets.load_dataset(name, source.subset, streaming=True)
        split = source.split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise SetupError(f"{source.name} has no split {split!r}. Pass --split with one of {listed(splits)}.")
        # Images and sound stay as they are stored, since decoding them needs further libraries.
        dataset = splits[split].decode(False) if getattr(splits[split], "features", None) else splits[split]
        for n, fields in enumerate(dataset, 1):
            yield Row(f"row {n}", fields)
    except SetupError:
        raise
    except Exception as error:  # the library raises those of the hub, of HTTP and of every file format
        raise SetupError(
            f"{source.name} cannot be read: {str(error).strip() or type(error).__name__}\n"
            "If it is private or gated, set HF_TOKEN. If it has several configs, name one with --subset."
        ) from None
