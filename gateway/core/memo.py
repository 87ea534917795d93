"""Results kept from one turn to the next, since an agent sends its whole history again with each."""

from collections.abc import Hashable
from threading import Lock
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Memo(Generic[K, V]):
    """Keeps recent results up to a size. Each must depend on its key alone.

    When the newer half is full, the older is dropped. So a hit is one look-up, with no lock and no order to keep.
    """

    def __init__(self, most_bytes: int) -> None:
        self._half = most_bytes // 2
        self._newer: dict[K, tuple[V, int]] = {}
        self._older: dict[K, tuple[V, int]] = {}
        self._newer_bytes = 0
        self._lock = Lock()

    def find(self, key: K) -> V | None:
        if entry := self._newer.get(key):
            return entry[0]
        if entry := self._older.pop(key, None):
            self.keep(key, *entry)
            return entry[0]
        return None

    def keep(self, key: K, value: V, size: int) -> None:
        """`size` is that of both, in bytes."""
        if size > self._half:
            return
        with self._lock:
            if self._newer_bytes + size > self._half:
                self._older, self._newer, self._newer_bytes = self._newer, {}, 0
            self._newer[key] = value, size
            self._newer_bytes += size
