from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import monotonic

from gateway.core.errors import InvalidRequest
from gateway.store.base import FULL, TOKEN, Added, Fields, Store

_BYTES_A_FIELD = 600  # what Python needs to hold one, with its key
_MOST_LOST = 100_000  # journals that are remembered, at about 200 bytes each


@dataclass(frozen=True, slots=True)
class _Entry:
    fields: Fields
    size: int
    expires: float


class MemoryStore(Store):
    """When it is full, the keys that were written longest ago go first."""

    def __init__(self, max_bytes: int, max_age: float) -> None:
        self.size = 0
        self._max_bytes = max_bytes
        self._max_age = max_age
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._lost: OrderedDict[str, None] = OrderedDict()

    async def read(self, keys: Sequence[str]) -> list[Fields]:
        self._evict()
        return [self._fields(key) for key in keys]

    async def write(self, entries: Mapping[str, Fields], *, optional: bool = False) -> None:
        self._evict()
        merged = {key: self._fields(key) | fields for key, fields in entries.items()}
        if sum(map(_size, merged.values())) > self._max_bytes:
            message = f"The conversation is larger than `response_store.max_bytes`, which is {self._max_bytes}."
            raise InvalidRequest(message, param="store", code="limit_exceeded")
        for key, fields in merged.items():
            self._put(key, fields, monotonic() + self._max_age)
            self._entries.move_to_end(key)
        self._evict()

    async def remove(self, entries: Mapping[str, Sequence[str]]) -> None:
        for key, names in entries.items():
            if entry := self._entries.get(key):
                kept = {name: entry.fields[name] for name in entry.fields.keys() - names}
                self._put(key, kept, entry.expires)
                if not kept:
                    del self._entries[key]

    async def open_journal(self, key: str, token: bytes | None) -> bytes | None:
        self._evict()
        if token and key not in self._entries and key not in self._lost:
            self._put(key, {TOKEN: token}, monotonic() + self._max_age)
        return b"" if key in self._lost else self._fields(key).get(TOKEN)

    async def read_journal(self, key: str, names: Sequence[str]) -> Fields:
        fields = self._fields(key)
        return {name: fields[name] for name in names if name in fields}

    async def add_to_journal(self, key: str, token: bytes, put: Fields, appended: Fields, most_bytes: int) -> Added:
        self._evict()
        fields = self._fields(key)
        if fields.get(TOKEN) != token:
            return Added.GONE
        new = put | {name: fields.get(name, b"") + value for name, value in appended.items()}
        growth = _size(new) - _size({name: fields[name] for name in new if name in fields})
        size = self._entries[key].size + growth
        if FULL in fields or size > min(most_bytes, self._max_bytes):
            fields[FULL] = b""
            return Added.FULL
        fields |= new
        self._entries[key] = _Entry(fields, size, monotonic() + self._max_age)
        self._entries.move_to_end(key)
        self.size += growth
        self._evict()
        return Added.YES

    async def delete_journal(self, key: str) -> bool:
        if entry := self._entries.pop(key, None):
            self.size -= entry.size
        was_lost = key in self._lost
        self._lost.pop(key, None)
        return was_lost or entry is not None

    async def close(self) -> None:
        self._entries.clear()
        self.size = 0

    def _fields(self, key: str) -> Fields:
        return self._entries[key].fields if key in self._entries else {}

    def _put(self, key: str, fields: Fields, expires: float) -> None:
        if key in self._entries:
            self.size -= self._entries[key].size
        self._entries[key] = _Entry(fields, _size(fields), expires)
        self.size += self._entries[key].size

    def _evict(self) -> None:
        now = monotonic()
        while self._entries:
            oldest = next(iter(self._entries.values()))
            if self.size <= self._max_bytes and oldest.expires > now:
                return
            key, _ = self._entries.popitem(last=False)
            self.size -= oldest.size
            if TOKEN in oldest.fields:
                self._lost[key] = None
                if len(self._lost) > _MOST_LOST:
                    self._lost.popitem(last=False)


def _size(fields: Fields) -> int:
    return sum(map(len, fields.values())) + _BYTES_A_FIELD * len(fields)
