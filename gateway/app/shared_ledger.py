"""The keys' use in a file that all workers share, so that a limit does not grow with their number."""

import fcntl
import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gateway.core.keys import Ledger, Use


class SharedLedger(Ledger):
    """A row for each key: a digest of its name, its spending, and each worker's requests in flight."""

    def __init__(self, path: Path, worker: int, workers: int) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._worker = worker
        self._workers = workers
        self._row = struct.Struct(f"16s3d{workers}q")
        self._offsets: dict[str, int] = {}
        with self._locked():
            # The requests of the worker that this one replaces ended with it.
            for offset, row in self._rows():
                digest, requests, tokens, drained_at, *in_flight = row
                self._write(offset, digest, Use(requests, tokens, drained_at), in_flight)

    @contextmanager
    def editing(self, name: str) -> Iterator[Use]:
        with self._locked():
            if name not in self._offsets:
                self._offsets[name] = self._find_or_add(name)
            offset = self._offsets[name]
            row = self._row.unpack(os.pread(self._file, self._row.size, offset))
            digest, requests, tokens, drained_at, *in_flight = row
            own = in_flight[self._worker]
            use = Use(requests, tokens, drained_at, own, sum(in_flight) - own)
            yield use
            self._write(offset, digest, use, in_flight)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The system frees the lock of a worker that dies with it."""
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def _rows(self) -> Iterator[tuple[int, tuple[Any, ...]]]:
        data = os.pread(self._file, os.fstat(self._file).st_size, 0)
        return zip(range(0, len(data), self._row.size), self._row.iter_unpack(data), strict=True)

    def _find_or_add(self, name: str) -> int:
        digest = hashlib.blake2b(name.encode(), digest_size=16).digest()
        for offset, row in self._rows():
            if row[0] == digest:
                return offset
        end = os.fstat(self._file).st_size
        self._write(end, digest, Use(), [0] * self._workers)
        return end

    def _write(self, offset: int, digest: bytes, use: Use, in_flight: list[int]) -> None:
        in_flight[self._worker] = use.in_flight
        os.pwrite(self._file, self._row.pack(digest, use.requests, use.tokens, use.drained_at, *in_flight), offset)
