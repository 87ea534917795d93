from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import Enum

Fields = dict[str, bytes]

# A journal's own fields.
TOKEN = "token"  # tells it from an earlier or later journal under the same key
FULL = "full"  # is there once an addition was refused for its size


class Added(Enum):
    YES = 0
    GONE = 1  # no journal has this key and token any more
    FULL = 2


class Store(ABC):
    """Keys that each hold named fields. A key expires as a whole, counted from its last write.

    A journal is a key that many writers add to, and that is read a few fields at a time. Neither costs more as it
    grows. When a journal expires or is evicted, the store remembers that there was one.

    A store that cannot do what is asked raises GatewayError.
    """

    @abstractmethod
    async def read(self, keys: Sequence[str]) -> list[Fields]:
        """A key that does not exist has no fields."""

    @abstractmethod
    async def write(self, entries: Mapping[str, Fields], *, optional: bool = False) -> None:
        """Adds to the fields that the keys have. An `optional` write does not wait long for a store that hangs."""

    @abstractmethod
    async def remove(self, entries: Mapping[str, Sequence[str]]) -> None:
        """Removes the named fields of each key."""

    @abstractmethod
    async def open_journal(self, key: str, token: bytes | None) -> bytes | None:
        """Its token: empty if it was lost, None if there is none. With a `token`, one is begun where there is none."""

    @abstractmethod
    async def read_journal(self, key: str, names: Sequence[str]) -> Fields:
        """Those of the named fields that it has."""

    @abstractmethod
    async def add_to_journal(self, key: str, token: bytes, put: Fields, appended: Fields, most_bytes: int) -> Added:
        """All or nothing. `appended` goes after what those fields hold, and twice if a connection breaks."""

    @abstractmethod
    async def delete_journal(self, key: str) -> bool:
        """Whether there was one, lost or not. It is not remembered."""

    @abstractmethod
    async def close(self) -> None: ...
