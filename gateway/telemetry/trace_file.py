"""The trace: one JSON line for each request, with all its text. Workers share the file."""

import fcntl
import logging
import os
import stat
from collections import deque
from contextlib import suppress
from pathlib import Path
from threading import Condition, Thread
from typing import NamedTuple

from gateway.core.errors import SetupError
from gateway.core.record import Record
from gateway.telemetry.trace_line import LINE_START, entry_of, line_of

log = logging.getLogger(__name__)

_MOST_WAITING_BYTES = 64 * 1024 * 1024
_CLOSING_SECONDS = 1


def older_half(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")


def prepare_trace(path: Path) -> None:
    """Makes the file, and refuses one that has other contents: it would be renamed, and in time deleted."""
    path = path.expanduser()
    try:
        for each in (path, older_half(path)):
            if not (each.is_symlink() or each.exists()):
                continue
            if not stat.S_ISREG(each.lstat().st_mode):
                raise SetupError(f"--trace: {each} is not a plain file")
            with each.open("rb") as file:
                if not LINE_START.startswith(file.read(len(LINE_START))):
                    raise SetupError(f"--trace: {each} exists and is not a trace; name another file")
            each.chmod(0o600)
        os.close(_open(path))
    except OSError as error:
        raise SetupError(f"--trace: {path}: {error.strerror}") from None


class _Line(NamedTuple):
    data: bytes
    left_out_before: int


class TraceFile:
    """A thread does the writing. While the disk is too slow, requests are left out, and the next line counts them.

    Call `prepare_trace` first.
    """

    def __init__(self, path: Path, most_bytes: int) -> None:
        self._path = path.expanduser()
        self._half = most_bytes // 2
        self._changed = Condition()
        self._waiting: deque[_Line] = deque()
        self._waiting_bytes = 0
        self._left_out = 0
        self._closed = False
        self._failing = False
        self._writer = Thread(target=self._write_all, name="trace", daemon=True)
        self._writer.start()

    def add(self, record: Record, duration: float) -> None:
        with self._changed:
            if self._waiting_bytes >= _MOST_WAITING_BYTES:
                self._left_out += 1
                return
            line = line_of(entry_of(record, duration) | {"left_out_before": self._left_out}, self._half)
            self._waiting.append(_Line(line, self._left_out))
            self._left_out = 0
            self._waiting_bytes += len(line)
            self._changed.notify()

    def close(self, *, waits: bool = True) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        if waits:
            self._writer.join(_CLOSING_SECONDS)

    def _write_all(self) -> None:
        while line := self._next_line():
            try:
                self._append(line.data)
                self._failing = False
            except OSError as error:
                with self._changed:
                    self._left_out += 1 + line.left_out_before
                if not self._failing:
                    log.warning("requests are left out of the trace: %s: %s", self._path, error.strerror)
                self._failing = True
            with self._changed:
                self._waiting_bytes -= len(line.data)

    def _next_line(self) -> _Line | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            return self._waiting.popleft() if self._waiting else None

    def _append(self, line: bytes) -> None:
        """Opens the file each time, since another worker or the operator may have moved it."""
        while True:
            with open(_open(self._path), "wb", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                status = os.fstat(file.fileno())
                if not is_at(self._path, status):
                    continue
                if status.st_size and status.st_size + len(line) > self._half:
                    self._path.replace(older_half(self._path))
                    continue
                if file.write(line) < len(line):
                    file.truncate(status.st_size)  # half a line would spoil the next one too
                    raise OSError(0, "there is no room for a whole line")
                return


def is_at(path: Path, status: os.stat_result) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(status, path.stat())
    return False


def _open(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
