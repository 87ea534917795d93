"""A row of the input, whatever its format."""

import base64
import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

import orjson

from gateway.core.turn import Json

LONGEST_ROW = 32 * 1024 * 1024  # in characters; it bounds what an unclosed quote can swallow
TEXT_COLUMN = "text"  # of a row that is only a text


@dataclass(slots=True)
class Row:
    place: str  # such as "line 7"
    fields: Json = field(default_factory=dict)
    problem: str = ""  # why it could not be read


def line_range(first: int, last: int) -> str:
    return f"lines {first}-{last}" if last > first else f"line {first}"


@lru_cache(1024)
def folded(name: str) -> str:
    """A column's name without the differences that people do not mean."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def find_column(name: str, columns: Iterable[str]) -> str | None:
    if name in columns:
        return name
    return next((column for column in columns if folded(column) == folded(name)), None)


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in names]
    return ", ".join(shown[:20] + ["…"] * (len(shown) > 20)) or "none"


def dumps(value: object) -> bytes:
    """One line of JSON. Raises UnicodeEncodeError for a lone surrogate."""
    try:
        return orjson.dumps(value, default=_as_text)
    except TypeError:  # integers beyond 64 bits
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_as_text).encode()


def _as_text(value: object) -> str:
    """Parquet has types that JSON lacks."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
