"""The input, read once into a temporary file.

So faults show before a model loads, the number of rows is known, a pipe can be resumed, and an input that
changes during the job does no harm.
"""

import hashlib
import json
import marshal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from gateway.batch.rows import Row, dumps
from gateway.core.errors import SetupError
from gateway.core.turn import Json

_DEEPEST = 200
_MOST_COLUMNS = 10_000
_HALF_A_PAIR = "It holds half of a \\u surrogate pair, as when an emoji was cut."


@dataclass(slots=True)
class SpooledRow:
    number: int  # from 0
    digest: int
    place: str
    problem: str
    data: bytes

    @property
    def fields(self) -> Json:
        fields: Json = json.loads(self.data)
        return fields


class Spool:
    def __init__(self, file: IO[bytes], name: str, rows: Iterable[Row]) -> None:
        self.name = name
        self.count = 0
        self.digest = 0  # all the rows' digests, combined by exclusive or
        self.columns: dict[str, str] = {}  # with the place where each first stands
        self._file = file
        for row in rows:
            self._add(row)
        file.flush()
        if not self.count:
            raise SetupError(f"{name} has no rows.")

    def __iter__(self) -> Iterator[SpooledRow]:
        """One pass at a time."""
        self._file.seek(0)
        for number in range(self.count):
            size = int.from_bytes(self._file.read(4))
            yield SpooledRow(number, *marshal.loads(self._file.read(size)))

    def _add(self, row: Row) -> None:
        if _is_too_deep(row.fields):
            row = Row(row.place, problem=f"It is nested more than {_DEEPEST} levels deep.")
        try:
            data = dumps(row.fields)
        except UnicodeEncodeError:
            data, row = b"{}", Row(row.place, problem=_HALF_A_PAIR)
        if not self.columns.keys() >= row.fields.keys() and len(self.columns) < _MOST_COLUMNS:
            self.columns |= {name: row.place for name in row.fields if name not in self.columns}
        digest = int.from_bytes(hashlib.sha256(b"%d %b" % (self.count, data)).digest()[:8])
        entry = marshal.dumps((digest, row.place, row.problem, data))
        self._file.write(len(entry).to_bytes(4) + entry)
        self.count += 1
        self.digest ^= digest


def _is_too_deep(fields: Json) -> bool:
    """Not as for a request's body: a row can hold objects of any class, such as dates."""
    level: list[Any] = [fields]
    for _ in range(_DEEPEST):
        items = (item for node in level for item in (node.values() if type(node) is dict else node))
        if not (level := [item for item in items if type(item) in (dict, list)]):
            return False
    return True
