"""Rows from Parquet, Arrow and the hub. Their libraries are heavy, and so an extra."""

import importlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from gateway.batch.rows import Row, listed
from gateway.batch.streams import check_unpacked, is_small
from gateway.core.errors import SetupError

HUB = "hf://"
ARROW_FILE = b"ARROW1"
_ROWS_AT_ONCE = 256


def from_extra(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise SetupError(
            f"{purpose} needs the datasets extra: pip install '.[datasets]' in the gateway's folder."
        ) from None


def parquet_rows(file: IO[bytes], name: str) -> Iterator[Row]:
    parquet = from_extra("pyarrow.parquet", f"reading {name}")
    try:
        table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        packed = os.fstat(file.fileno()).st_size
        check_unpacked(name, sum(group.total_byte_size for group in groups), packed)
        # Those sizes count a repeated value once. Looking ahead is far quicker than reading rows.
        if is_small(packed):
            for _ in _within_the_limit(table.iter_batches(_ROWS_AT_ONCE, use_threads=False), name, packed):
                pass
        yield from _numbered(_within_the_limit(table.iter_batches(_ROWS_AT_ONCE, use_threads=False), name, packed))
    except (ValueError, NotImplementedError, OverflowError) as error:
        raise SetupError(f"{name} cannot be read as Parquet: {error}") from None


def arrow_rows(file: IO[bytes], name: str, head: bytes) -> Iterator[Row]:
    """Arrow's file format, which Feather is, or its stream format, in which `datasets` saves."""
    ipc = from_extra("pyarrow.ipc", f"reading {name}")
    try:
        if head.startswith(ARROW_FILE):
            reader = ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = ipc.open_stream(file)
        yield from _numbered(_within_the_limit(batches, name, os.fstat(file.fileno()).st_size))
    except (ValueError, NotImplementedError, OverflowError) as error:
        raise SetupError(f"{name} cannot be read as Arrow: {error}") from None


def _within_the_limit(batches: Iterable[Any], name: str, packed: int) -> Iterator[Any]:
    """Arrow does not say beforehand what its batches unpack to."""
    unpacked = 0
    for batch in batches:
        unpacked += batch.nbytes
        check_unpacked(name, unpacked, packed)
        yield batch


def _numbered(batches: Iterable[Any]) -> Iterator[Row]:
    number = 0
    for batch in batches:
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            for fields in batch.slice(start, _ROWS_AT_ONCE).to_pylist():
                number += 1
                yield Row(f"row {number}", fields)


def dataset_rows(location: str, subset: str | None, split: str | None) -> Iterator[Row]:
    datasets = from_extra("datasets", f"reading {location}")
    datasets.disable_progress_bars()
    name = location.removeprefix(HUB)
    if not Path(name).exists() and name.count("/") == 2:
        name = name.removeprefix("datasets/")  # as the hub's own addresses have it
    try:
        splits = _saved_splits(datasets, name) or datasets.load_dataset(name, subset, streaming=True)
        split = split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise SetupError(f"{location} has no split {split!r}. Pass --split with one of {listed(splits)}.")
        # Images and sound stay as they are stored, since decoding them needs further libraries.
        dataset = splits[split].decode(False) if getattr(splits[split], "features", None) else splits[split]
        for n, fields in enumerate(dataset, 1):
            yield Row(f"row {n}", fields)
    except SetupError:
        raise
    except Exception as error:  # the library raises those of the hub, of HTTP and of every file format
        raise SetupError(
            f"{location} cannot be read: {str(error).strip() or type(error).__name__}\n"
            "If it is private or gated, set HF_TOKEN. If it has several configs, name one with --subset."
        ) from None


def _saved_splits(datasets: Any, folder: str) -> dict[str, Any] | None:
    """Of a folder that `save_to_disk` wrote, which `load_dataset` refuses."""
    if not (Path(folder, "dataset_dict.json").exists() or Path(folder, "state.json").exists()):
        return None
    saved = datasets.load_from_disk(folder)
    splits = saved if isinstance(saved, dict) else {str(saved.split or "train"): saved}
    return {name: dataset.to_iterable_dataset() for name, dataset in splits.items()}
