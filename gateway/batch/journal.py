"""The resume state: every result, appended the moment that it is known.

Version 1 is JSON Lines, with the keys in this order. tests/batch/resume_v1 has a sample.

    first line       format, version, rows, digest, settings, models (each name with its checkpoint), [rules, marks]
    a result         row (from 0), digest, status, result (the row as JSON)
    a written table  wrote (the SHA-256 of the output file)

A row's digest is the first 8 bytes of the SHA-256 of its number, a space and its fields as compact JSON. The first
line's is the exclusive or of them all. `marks` has the last four hex digits of each; without it, a changed row that has
not run yet is located only as a range of lines. A job without `rules` keeps rules 1. A row's last entry counts, and a
damaged one counts as not written. A power cut may lose the last second's rows, which are then run again.
"""

import contextlib
import fcntl
import json
import logging
import os
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum, auto
from itertools import islice
from pathlib import Path

from gateway.batch.rows import dumps
from gateway.batch.spool import Spool, SpooledRow
from gateway.core.errors import SetupError
from gateway.core.turn import Json

log = logging.getLogger(__name__)

_FORMAT = "gateway-batch-resume"
_VERSION = 1
# How rows become prompts. Rules 1 knew neither Alpaca, ShareGPT, a system column, .txt nor rows within an object.
_RULES = 2
_MOST_MARKED_ROWS = 10_000_000  # so that the first line stays within what `load` reads
_WROTE = b'{"wrote":"%b"}\n'
_WROTE_PATTERN = re.compile(rb'\{"wrote":"([0-9a-f]{64})"\}\n')
_OPENING = b'{"format":"%b",' % _FORMAT.encode()
_ENTRY = b'{"row":%d,"digest":"%016x","status":"%b","result":%b}\n'
_ENTRY_PATTERN = re.compile(
    rb'\{"row":(\d{1,15}),"digest":"([0-9a-f]{16})","status":"(done|cut|looped|failed)","result":(\{[^\0]*\})\}\n'
)


class Status(StrEnum):
    DONE = auto()
    CUT = auto()
    LOOPED = auto()
    FAILED = auto()


class Journal:
    """Holds the job's lock from `__init__` until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: Json | None = None
        self.counts: Counter[Status] = Counter()  # of the rows' latest entries, but for failures in earlier runs
        self.tables_written: set[str] = set()  # the SHA-256 of each table that the job has left as its output
        self._descriptor = _open_locked(path)
        self._reader = os.fdopen(self._descriptor, "rb")
        self._size = 0  # of the whole lines
        self._offsets = array("q")  # of each row's latest entry; 0 for none
        self._settled = bytearray()  # 1 for a row that needs no more work in this run
        self._unseen_digest = 0  # of the rows that have no entry

    def load(self) -> None:
        first = self._reader.readline(2**26)
        if not first.endswith(b"\n") and (_OPENING.startswith(first) or first.startswith(_OPENING)):
            return  # no row was ever written
        self.header = self._read_header(first)
        self._allot(self.header["rows"])
        self._unseen_digest = int(self.header["digest"], 16)
        self._size = len(first)
        for line in self._reader:
            # A damaged entry counts as never written, so its row is done again.
            if (entry := _ENTRY_PATTERN.fullmatch(line)) and int(entry[1]) < len(self._offsets) and _is_json(entry[4]):
                self._index(int(entry[1]), int(entry[2], 16), Status(entry[3].decode()))
            elif wrote := _WROTE_PATTERN.fullmatch(line):
                self.tables_written.add(wrote[1].decode())
            self._size += len(line) if line.endswith(b"\n") else 0

    @property
    def has_plain_rules(self) -> bool:
        return self.header is not None and "rules" not in self.header

    def input_difference(self, spool: Spool) -> str | None:
        """Rows that failed may have been mended. All others must be as they were."""
        changed = self._changed_row(spool)
        if spool.count != len(self._offsets):
            first = f"; the first that differs is {changed}" if changed else ""
            return f"it had {len(self._offsets)} rows, and has {spool.count} now{first}"
        if changed:
            return f"{changed} has changed"
        unseen, first, last = 0, "", ""
        for row in spool:
            if not self._offsets[row.number]:
                unseen ^= row.digest
                first, last = first or row.place, row.place
        if unseen == self._unseen_digest:
            return None
        return f"{first} has changed" if first == last else f"a row that is still to do has changed ({first} to {last})"

    def _changed_row(self, spool: Spool) -> str | None:
        marks = str((self.header or {}).get("marks", ""))
        for row in islice(spool, len(self._offsets)):
            if self._settled[row.number]:
                if int(self._entry(row.number)[2], 16) != row.digest:
                    return row.place
            elif marks and not self._offsets[row.number] and not marks.startswith(_mark(row), 4 * row.number):
                return row.place
        return None

    def start(self, spool: Spool, settings: Json, models: Json) -> None:
        """Forget all entries, and begin a job."""
        facts = {"rows": spool.count, "digest": f"{spool.digest:016x}", "settings": settings, "models": models}
        self.header = {"format": _FORMAT, "version": _VERSION} | facts | {"rules": _RULES}
        if spool.count <= _MOST_MARKED_ROWS:
            marks = bytearray()
            for row in spool:
                marks += _mark(row).encode()
            self.header["marks"] = marks.decode()
        self._size = 0
        self._allot(spool.count)
        self.drop_torn_line()
        self._append(dumps(self.header) + b"\n")
        self.sync()

    def drop_torn_line(self) -> None:
        os.ftruncate(self._descriptor, self._size)

    def add(self, row: SpooledRow, status: Status, result: bytes) -> None:
        offset = self._size
        self._append(_ENTRY % (row.number, row.digest, status.encode(), result))
        self._offsets[row.number], self._settled[row.number] = offset, 1
        self.counts[status] += 1

    def note_table(self, sha256: str) -> None:
        self._append(_WROTE % sha256.encode())
        self.sync()

    def is_settled(self, number: int) -> bool:
        return number < len(self._settled) and bool(self._settled[number])

    def has_entry(self, number: int) -> bool:
        return bool(self._offsets[number])

    def result(self, number: int) -> bytes:
        return self._entry(number)[4] + b"\n"

    def results(self, start: int = 0) -> Iterator[bytes]:
        """Of all rows that have one, in order."""
        return (self.result(number) for number in range(start, len(self._offsets)) if self._offsets[number])

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def close(self) -> None:
        status = os.fstat(self._descriptor)
        if status.st_nlink and not status.st_size:
            self.remove()
        self._reader.close()

    def _allot(self, rows: int) -> None:
        self._offsets, self._settled = array("q", [0]) * rows, bytearray(rows)
        self.counts.clear()

    def _index(self, number: int, digest: int, status: Status) -> None:
        if self._settled[number]:
            return
        if not self._offsets[number]:  # a row's first entry has the digest that went into the header's
            self._unseen_digest ^= digest
        self._offsets[number] = self._size
        if status != Status.FAILED:
            self._settled[number] = 1
            self.counts[status] += 1

    def _append(self, line: bytes) -> None:
        # At a position of our own, so that what a failed write left is written over.
        written = 0
        while written < len(line):
            written += os.pwrite(self._descriptor, line[written:], self._size + written)
        self._size += written

    def _entry(self, number: int) -> re.Match[bytes]:
        size = 4096
        while b"\n" not in (data := os.pread(self._descriptor, size, self._offsets[number])) and len(data) == size:
            size *= 8
        if not (entry := _ENTRY_PATTERN.fullmatch(data, 0, data.find(b"\n") + 1)):
            raise SetupError(f"{self.path} was changed by another program while the job ran.")
        return entry

    def _read_header(self, line: bytes) -> Json:
        advice = "Move it away, or choose another --output."
        header: Json = json.loads(line) if line.startswith(_OPENING) and _is_json(line) else {}
        if header and header.get("version") != _VERSION:
            raise SetupError(
                f"{self.path} has format version {header.get('version')}, and this gateway reads {_VERSION}. "
                f"Resume it with the gateway that wrote it. Or else: {advice}"
            )
        kinds = {"rows": int, "digest": str, "settings": dict, "models": dict}
        if not all(isinstance(header.get(key), kind) for key, kind in kinds.items()):
            raise SetupError(f"{self.path} is in the way: it is damaged, or no job's resume state. {advice}")
        return header


def _mark(row: SpooledRow) -> str:
    """Enough of its digest to say which row changed. Whether any did is for the whole digests to say."""
    return f"{row.digest & 0xFFFF:04x}"


def _is_json(data: bytes) -> bool:
    try:
        json.loads(data)
    except ValueError:
        return False
    return True


def _open_locked(path: Path) -> int:
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise SetupError(f"another `gateway batch` is writing this output now; it holds {path}.") from None
        except OSError as error:  # some cluster file systems have no locks
            log.warning("%s cannot be locked (%s), so start no second job on it", path, error.strerror)
        # The job that held the lock may have removed the file just now.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)
