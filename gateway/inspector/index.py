"""A row for each request of a trace, kept up to date. Texts stay on the disk."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gateway.core.errors import SetupError
from gateway.inspector.entry import Entry
from gateway.inspector.filters import Filter, Search
from gateway.inspector.reading import Half, Trace, entry_in
from gateway.inspector.row import Row, row_of

_BATCH_LINES, _BATCH_BYTES = 8000, 32 * 2**20  # about half a second's work


@dataclass(frozen=True, slots=True, eq=False)
class Indexed:
    row: Row
    half: Half
    offset: int
    length: int

    @property
    def place(self) -> str:
        """Names it in the page's address, since clients may use an id twice. It outlasts a rotation."""
        return f"{self.half.status.st_ino:x}-{self.offset:x}"

    def line(self) -> bytes:
        return self.half.read(self.offset, self.length)

    def entry(self) -> Entry | None:
        """None if the file has just been emptied."""
        return entry_in(self.line())


class Index:
    """For one thread at a time. What the trace holds at first is read in batches, the newest first."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.requests: list[Indexed] = []  # the oldest first
        self.revision = 0
        self.damaged_lines = Counter[Half]()
        self.left_out = Counter[Half]()
        self.refusal: str | None = None  # of lines that are not damaged, and still cannot be read
        self.unread = [(half, offset, len(data)) for half, offset, data in trace.new_lines()]
        self._halves = {half for half, _, _ in self.unread}
        self._search: Search | None = None
        self._hits: dict[Indexed, bool] = {}  # of the latest search, so that following it reads only what is new
        self.read_older()

    def read_older(self) -> None:
        batch: list[Indexed] = []
        size = 0
        while self.unread and len(batch) < _BATCH_LINES and size < _BATCH_BYTES:
            half, offset, length = self.unread.pop()
            size += length
            if request := self._indexed(half, offset, half.read(offset, length)):
                batch.append(request)
        self.requests[:0] = reversed(batch)

    def refresh(self) -> None:
        try:
            for half, offset, data in self.trace.new_lines():
                self._halves.add(half)
                if request := self._indexed(half, offset, data):
                    self.requests.append(request)
        finally:
            self._forget({half for half in self._halves if half.file.closed})

    def newest(self, chosen: Filter) -> Iterator[Indexed]:
        if chosen.search != self._search:
            self._search, self._hits = chosen.search, {}
        for request in reversed(self.requests):
            if chosen.keeps(request.row) and (not chosen.search or self._is_hit(request, chosen.search)):
                yield request

    def position_of(self, place: str) -> int | None:
        return next((n for n in reversed(range(len(self.requests))) if self.requests[n].place == place), None)

    def _indexed(self, half: Half, offset: int, line: bytes) -> Indexed | None:
        self.revision += 1
        try:
            entry = entry_in(line)
        except SetupError as error:
            self.refusal = str(error)
            return None
        if not entry:
            self.damaged_lines[half] += 1
            return None
        self.left_out[half] += entry.left_out_before
        return Indexed(row_of(entry), half, offset, len(line))

    def _is_hit(self, request: Indexed, search: Search) -> bool:
        if request not in self._hits:
            entry = entry_in(line) if search.may_be_in(line := request.line()) else None
            self._hits[request] = entry is not None and search.is_in(entry)
        return self._hits[request]

    def _forget(self, gone: set[Half]) -> None:
        if not gone:
            return
        self.revision += 1
        self._halves -= gone
        self.unread = [place for place in self.unread if place[0] not in gone]
        self.requests = [request for request in self.requests if request.half not in gone]
        self._hits = {request: is_hit for request, is_hit in self._hits.items() if request.half not in gone}
        for half in gone:
            del self.damaged_lines[half], self.left_out[half]
