"""A file that is one JSON object, with its rows inside."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from gateway.batch.rows import TEXT_COLUMN, Row, find_column
from gateway.core.turn import Json


def rows_within(whole: Json, wanted: Collection[str]) -> Iterator[Row] | None:
    """None if the object is itself a row."""
    items = _from_pandas(whole, wanted) or _from_columns(whole, wanted) or _wrapped(whole, wanted)
    return (_row(f"row {n}", item) for n, item in enumerate(items, 1)) if items is not None else None


def _row(place: str, item: Any) -> Row:
    if isinstance(item, dict | str):
        return Row(place, item if isinstance(item, dict) else {TEXT_COLUMN: item})
    return Row(place, problem='A row must be a JSON object, such as {"input": "…"}.')


def _wrapped(whole: Json, wanted: Collection[str]) -> list[Any] | None:
    """The list under `data`, or the only list."""
    if any(find_column(name, whole) is not None for name in wanted):
        return None
    lists = {name: value for name, value in whole.items() if isinstance(value, list)}
    if "data" in lists:
        return lists["data"]
    is_within = any(find_column(name.partition(".")[0], whole) is not None for name in wanted)
    return next(iter(lists.values())) if len(lists) == 1 and not is_within else None


def _from_columns(whole: Json, wanted: Collection[str]) -> Iterable[Any] | None:
    """A list for each column, as Dataset.to_dict gives. One row's prompt is never a list of texts."""
    if not all(isinstance(value, list) for value in whole.values()) or len(set(map(len, whole.values()))) != 1:
        return None
    if not any(all(isinstance(cell, str) for cell in whole[name]) for name in _text_columns(whole, wanted)):
        return None
    return (dict(zip(whole, cells, strict=True)) for cells in zip(*whole.values(), strict=True))


def _text_columns(whole: Json, wanted: Collection[str]) -> list[str]:
    """Those that the prompt takes as they are, and does not reach into."""
    reached_into = {name.partition(".")[0] for name in wanted if "." in name}
    return [column for name in wanted if name not in reached_into and (column := find_column(name, whole))]


def _from_pandas(whole: Json, wanted: Collection[str]) -> Iterable[Any] | None:
    """DataFrame.to_json's orients `split`, `index` and `columns`, which is its default."""
    columns, data = whole.get("columns"), whole.get("data")
    if isinstance(columns, list) and isinstance(data, list):
        if not all(isinstance(cells, list) and len(cells) == len(columns) for cells in data):
            return None
        return (dict(zip(map(str, columns), cells, strict=True)) for cells in data)
    if not whole or not all(isinstance(value, dict) and value for value in whole.values()):
        return None
    first = next(iter(whole.values()))
    if _are_numbers(whole) and not _are_numbers(first):
        return _with_index(list(whole), whole.values())
    is_table = all(column.keys() == first.keys() for column in whole.values())
    if not (is_table and (_are_numbers(first) or _text_columns(whole, wanted))):
        return None
    return _with_index(list(first), ({name: column[label] for name, column in whole.items()} for label in first))


def _are_numbers(labels: Iterable[str]) -> bool:
    return all(label.isdecimal() for label in labels)


def _with_index(labels: list[str], rows: Iterable[Json]) -> Iterable[Json]:
    """An index that only counts the rows is left out. Any other is what joins the answers to their table."""
    if labels == [str(n) for n in range(len(labels))]:
        return rows
    return ({"index": label} | row for label, row in zip(labels, rows, strict=True))
