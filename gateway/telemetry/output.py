"""Standard output and error for a server: a reader that stalls costs log lines, and holds up no request."""

import io
import logging
import os
import select
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO, cast

log = logging.getLogger(__name__)

_ROOM = 4 * 1024 * 1024
# What waits for a reader that has stopped may never be written. Dropping it early has the metric say so.
_STALLED_SECONDS, _ROOM_WHEN_STALLED = 0.5, 32 * 1024
_GATHER_SECONDS = 0.05  # waking the thread for each line would cost more than the line
_LAST_LINES_SECONDS = 1
_CLOSED = -1


class _Dropped:
    """Lines, of both streams."""

    def __init__(self) -> None:
        self._count = 0
        self._lock = threading.RLock()

    def add(self, lines: int) -> None:
        with self._lock:
            self._count += lines

    def take(self) -> int:
        """Those since the last call."""
        if not self._count:
            return 0
        with self._lock:
            count, self._count = self._count, 0
        return count


_dropped = _Dropped()
take_dropped_lines = _dropped.take


class QueuedOutput(io.TextIOBase):
    """A thread does the writing. O_NONBLOCK would also change the pipe or terminal for all who share it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock = threading.RLock()
        self._queue: list[bytes] = []
        self._size = 0  # of the queue, and of what is being written
        self._has_warned = False
        self._writing_since: float | None = None
        self._has_lines = threading.Event()
        threading.Thread(target=self._write_for_ever, daemon=True).start()

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, text: str) -> int:
        data = text.encode(errors="backslashreplace")
        since = self._writing_since
        is_stalled = since is not None and time.monotonic() - since > _STALLED_SECONDS
        if self._size > (_ROOM_WHEN_STALLED if is_stalled else _ROOM):
            self._drop(data, "nothing reads it")
            return len(text)
        with self._lock:
            self._queue.append(data)
            self._size += len(data)
        if not self._has_lines.is_set():
            self._has_lines.set()
        return len(text)

    def wait_until_written(self) -> None:
        deadline = time.monotonic() + _LAST_LINES_SECONDS
        while self._size and time.monotonic() < deadline:
            time.sleep(_GATHER_SECONDS)

    def _drop(self, data: bytes, cause: str) -> None:
        _dropped.add(data.count(b"\n"))
        if not self._has_warned and self is sys.stdout:
            self._has_warned = True
            log.warning("standard output is losing lines: %s. gateway_log_lines_dropped_total counts them.", cause)

    def _write_for_ever(self) -> None:
        while True:
            self._has_lines.wait()
            self._has_lines.clear()
            with self._lock:
                lines, self._queue = self._queue, []
            for block in _blocks(lines):
                self._writing_since = time.monotonic()
                self._write_block(block)
                with self._lock:
                    self._size -= len(block)
            self._writing_since = None
            time.sleep(_GATHER_SECONDS)

    def _write_block(self, block: bytes) -> None:
        while block:
            try:
                block = block[os.write(self._descriptor, block) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError as error:
                self._drop(block, str(error.strerror))
                return


def _blocks(lines: list[bytes]) -> Iterator[bytes]:
    """Whole lines, in the size that a pipe keeps in one piece, so that those of several workers do not mix."""
    block = b""
    for line in lines:
        if block and len(block) + len(line) > select.PIPE_BUF:
            yield block
            block = b""
        block += line
    if block:
        yield block


@contextmanager
def queued_output() -> Iterator[None]:
    out, err = (QueuedOutput(stream.fileno() if stream else _CLOSED) for stream in (sys.__stdout__, sys.__stderr__))
    with ExitStack() as stack:
        for handler in logging.getLogger().handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
                stack.callback(setattr, handler, "stream", handler.setStream(err))
        stack.enter_context(redirect_stdout(cast(TextIO, out)))
        stack.enter_context(redirect_stderr(cast(TextIO, err)))
        stack.callback(err.wait_until_written)
        stack.callback(out.wait_until_written)
        yield
