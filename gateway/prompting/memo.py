"""Results kept from one turn to the next, since an agent sends its whole history again with each."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Memo(Generic[K, V]):
    """Calls a function whose result depends on its argument alone, and keeps recent results up to a size.

    When the newer half is full, the older is dropped. So a hit is one look-up, with no lock and no order to keep.
    """

    def __init__(self, compute: Callable[[K], V], size_of: Callable[[K, V], int], most_bytes: int) -> None:
        self._compute = compute
        self._size_of = size_of
        self._half = most_bytes // 2
        self._newer: dict[K, V] = {}
        self._older: dict[K, V] = {}
        self._newer_bytes = 0
        self._lock = Lock()

    def get(self, key: K) -> V:
        value = self._newer.get(key)
        if value is None:
            value = self._older.pop(key, None) or self._compute(key)
            self._keep(key, value)
        return value

    def _keep(self, key: K, value: V) -> None:
        size = self._size_of(key, value)
        if size > self._half:
            return
        with self._lock:
            if self._newer_bytes + size > self._half:
                self._older, self._newer, self._newer_bytes = self._newer, {}, 0
            self._newer[key] = value
            self._newer_bytes += size
