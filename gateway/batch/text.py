"""From bytes to text, for files as editors and spreadsheets save them."""

import codecs
import io
import json
import logging
from typing import IO, Any

from gateway.core.errors import SetupError

log = logging.getLogger(__name__)

# Stands for bytes that are not text, so that they spoil one row and no more. No decoder gives it otherwise.
UNDECODABLE = "\udfff"
ENCODING_ADVICE = "Name its encoding, as in --encoding cp932 (Japanese), cp949 (Korean) or cp1252, or save it as UTF-8."
NOT_TEXT = f"It holds bytes that are not text. {ENCODING_ADVICE}"

_HEAD_BYTES = 16 * 1024
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
# What Windows writes under these names has more characters, such as ① and ㈱.
_WINDOWS_SUPERSETS = {"shift_jis": "cp932", "euc_kr": "cp949", "gb2312": "gbk", "big5": "cp950"}


def _mark_undecodable(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    if superset := _WINDOWS_SUPERSETS.get(error.encoding):
        pair = error.object[error.start : error.start + 2]
        if len(pair) == 2 and "\ufffd" not in (character := pair.decode(superset, "replace")):
            return character, error.start + 2
    return UNDECODABLE, error.end


codecs.register_error("gateway.batch", _mark_undecodable)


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


def decoded(head: bytes, stream: IO[bytes], encoding: str | None) -> tuple[str, IO[str]]:
    """The head and the stream as text, with every line end as \\n."""
    encoding = _encoding_of(head, encoding)
    return head.decode(encoding, "ignore"), io.TextIOWrapper(stream, encoding, "gateway.batch")


def _encoding_of(head: bytes, named: str | None) -> str:
    if named:
        try:
            "a".encode(named)
        except (LookupError, UnicodeError):
            raise SetupError(f"--encoding: {named!r} is not known. Try cp932, cp949, cp1252 or utf-16.") from None
        named = codecs.lookup(named).name
    found = json.detect_encoding(head)
    if found in ("utf-8-sig", "utf-16", "utf-32"):  # by a byte-order mark
        return found
    if named and named not in ("utf-16", "utf-32"):
        if not named.startswith("utf") and not head.isascii() and "\ufffd" not in head.decode(errors="replace")[:-1]:
            log.warning("the input looks like UTF-8, but is read as %s because --encoding says so", named)
        return named
    # The library expects ASCII first. A table may begin with any script, but has a line end.
    wide = (name for name in _WIDE_ENCODINGS if head.count(0) > 1 and {"\n", "\r"} & set(head.decode(name, "ignore")))
    return next(wide, found)
