from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

Fields = dict[str, bytes]


class Store(ABC):
    """Keys that each hold named fields. A key expires as a whole, counted from its last write.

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
    async def close(self) -> None: ...
