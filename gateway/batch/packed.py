"""The limit on what a compressed input may unpack to."""

import gzip
from typing import IO

from gateway.core.errors import SetupError

MOST_UNPACKED = 2**30
# A large data set may pass that size, but real text is never packed this tightly.
_MOST_TO_ONE = 200


def check_unpacked(name: str, unpacked: int, packed: int = 0) -> None:
    """With no `packed` size, the limit holds whatever the file's own size."""
    if unpacked > max(MOST_UNPACKED, _MOST_TO_ONE * packed):
        raise SetupError(
            f"{name} unpacks to more than the limit of {MOST_UNPACKED // 2**20} MiB. "
            "If that is right, split it, or convert it to plain JSON Lines or CSV."
        )


def is_small(packed: int) -> bool:
    """Whether a file of this size may unpack to no more than the plain limit."""
    return _MOST_TO_ONE * packed <= MOST_UNPACKED


def open_gzip(file: IO[bytes], name: str) -> gzip.GzipFile:
    """Looks ahead, since unpacking is a hundred times quicker than reading rows."""
    with gzip.GzipFile(fileobj=file, mode="rb") as ahead:
        unpacked = 0
        while unpacked <= MOST_UNPACKED and (piece := ahead.read(2**18)):
            unpacked += len(piece)
    check_unpacked(name, unpacked, file.tell())
    file.seek(0)
    return gzip.GzipFile(fileobj=file, mode="rb")
