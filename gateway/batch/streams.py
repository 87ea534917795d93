"""A batch's input as bytes and as text: looking at its start, unpacking it within limits, and decoding it."""

import gzip
import io
import json
from typing import IO, Any

from gateway.core.errors import SetupError

MOST_UNPACKED = 2**30
# A large data set may pass that size, but real text is never packed this tightly.
_MOST_TO_ONE = 200
_HEAD_BYTES = 16 * 1024
_BY_THEIR_MARK = ("utf-8-sig", "utf-16", "utf-32")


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


class _Rejoined(io.RawIOBase):
    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def peek(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """The first bytes, and a stream that still begins with them. Works on pipes too."""
    head = stream.read(_HEAD_BYTES)
    return head, io.BufferedReader(_Rejoined(head, stream))


def decoded(head: bytes, stream: IO[bytes], named: str | None) -> tuple[str, IO[str]]:
    """The head and the stream as text, with every line end as \\n. Reading it may raise UnicodeDecodeError."""
    found = json.detect_encoding(head)
    encoding = found if found in _BY_THEIR_MARK or not named else named
    try:
        return head.decode(encoding, "ignore"), io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise SetupError(f"--encoding: {named!r} is not known. Try cp932, cp949, cp1252 or utf-16.") from None


def not_text(name: str, error: UnicodeError) -> SetupError:
    place = ""
    if isinstance(error, UnicodeDecodeError):
        before = error.object[: error.start].decode(error.encoding, "ignore")[-40:]
        place = f" after {before!r}" if before else " at its start"
    return SetupError(
        f"{name} holds bytes that are not text{place}. Name its encoding, as in --encoding cp932 (Japanese), "
        "cp949 (Korean), cp1252 or utf-16-le, or save it as UTF-8."
    )
