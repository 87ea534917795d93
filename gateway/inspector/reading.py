"""The lines of a trace, through both of its files, while a gateway appends to it and rotates it."""

import os
import stat
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gateway import exact_json
from gateway.core.errors import SetupError
from gateway.inspector.entry import Entry
from gateway.telemetry.trace_file import is_at, older_half
from gateway.telemetry.trace_line import LINE_START, VERSION

_HEAD = 128  # bytes of a line, which hold its time and id


class Half:
    """One of the two files. It stays open, so that its lines can be read whatever it is renamed to."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("rb")
        self.status = os.fstat(self.file.fileno())
        self._latest = 0, b""  # the offset and head of the last line read
        self._offset = 0  # of the next line
        self._begun = b""  # of that line

    def was_emptied(self) -> bool:
        """It may have grown again since."""
        if not stat.S_ISREG(self.status.st_mode):
            return False
        is_shorter = os.fstat(self.file.fileno()).st_size < self.file.tell()
        offset, head = self._latest
        return is_shorter or self.read(offset, len(head)) != head

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self.file.fileno(), length, offset)

    def is_a_trace(self) -> bool:
        if self._offset or self._begun:
            return True
        return LINE_START.startswith(self.file.peek().removeprefix(BOM_UTF8)[: len(LINE_START)])

    def new_lines(self) -> Iterator["Line"]:
        while more := self.file.readline():
            data, self._begun = self._begun + more, b""
            if not (data.endswith(b"\n") or _is_json(data)):
                self._begun = data
                return
            offset, self._offset = self._offset, self._offset + len(data)
            if not data.isspace():
                self._latest = offset, data[:_HEAD]
                yield Line(self, offset, data)


class Line(NamedTuple):
    half: Half
    offset: int
    data: bytes


class Trace:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._halves: list[Half] = []
        self._open_new_halves()
        if not self._halves:
            raise SetupError(f"{path}: No such file or directory")

    def new_lines(self) -> Iterator[Line]:
        """Those written since the last call, oldest first. A half that has left the trace is then closed."""
        self._close([half for half in self._halves if half.was_emptied()])
        self._open_new_halves()
        names = (self.path, older_half(self.path))
        gone = [half for half in self._halves if not any(is_at(name, half.status) for name in names)]
        for half in self._halves:
            if not half.is_a_trace():
                self._close([half])
                raise SetupError(f"{half.file.name} is not a trace; `gateway serve --trace FILE` writes one")
            yield from half.new_lines()
        self._close(gone)

    def close(self) -> None:
        self._close([*self._halves])

    def _open_new_halves(self) -> None:
        """The newer one first: a rotation between the two then hides neither."""
        known = len(self._halves)
        for path in (self.path, older_half(self.path)):
            try:
                if not any(is_at(path, half.status) for half in self._halves):
                    with suppress(FileNotFoundError):
                        self._halves.insert(known, Half(path))
            except OSError as error:
                raise SetupError(f"{path}: {error.strerror}") from None

    def _close(self, halves: list[Half]) -> None:
        for half in halves:
            half.file.close()
            self._halves.remove(half)


def entry_in(line: bytes) -> Entry | None:
    """None for a damaged line."""
    try:
        fields = exact_json.loads(line, keeps_decimals=True)
    except ValueError:
        # A gateway that died within a line has its successor's first request on the same line.
        start = line.rfind(LINE_START)
        return entry_in(line[start:]) if start > 0 else None
    try:
        if fields["trace_version"] > VERSION:
            raise SetupError("the trace was written by a later release of the gateway")
        return Entry.model_validate(fields)
    except (ValueError, LookupError, TypeError):
        return None


def _is_json(data: bytes) -> bool:
    try:
        return data.endswith(b"}") and bool(exact_json.loads(data))
    except ValueError:
        return False
