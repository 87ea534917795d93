"""Passing a reload from the parent to its workers, through a pipe each."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection

from gateway.app.reloading import Outcome, Target
from gateway.app.snapshot import Snapshot
from gateway.core.errors import SetupError

log = logging.getLogger(__name__)


class InWorkers:
    """The parent's side. A worker that starts gets `snapshot` and `is_valid`, and only between reloads."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.is_valid = True
        self.pipes: dict[int, Connection] = {}  # by the worker's number
        self._lock = threading.Lock()
        self._prepared: Snapshot | None = None

    @contextlib.contextmanager
    def between_reloads(self, patience: float) -> Iterator[bool]:
        """True if none is under way. None then begins within the block."""
        is_free = self._lock.acquire(timeout=patience)
        try:
            yield is_free
        finally:
            if is_free:
                self._lock.release()

    def prepare(self, snapshot: Snapshot) -> None:
        self._lock.acquire()
        self._prepared = snapshot
        for pipe in self.pipes.values():
            _send(pipe, snapshot)
        refusals = [_receive(pipe) for pipe in self.pipes.values()]
        if refusal := next(filter(None, refusals), None):
            raise SetupError(refusal)

    def finish(self, outcome: Outcome) -> None:
        if not self._prepared:
            self._lock.acquire()
        if outcome.applied and self._prepared:
            self.snapshot = self._prepared
        self.is_valid, self._prepared = outcome.applied, None
        # The last worker counts it, so the metric never runs ahead of any of them.
        for n, pipe in enumerate(self.pipes.values(), start=1):
            _send(pipe, replace(outcome, counts=outcome.counts and n == len(self.pipes)))
            _receive(pipe)
        self._lock.release()


def _send(pipe: Connection, message: Snapshot | Outcome) -> None:
    with contextlib.suppress(OSError):  # the worker has ended, and its successor gets the result
        pipe.send(message)


def _receive(pipe: Connection) -> str | None:
    try:
        refusal: str | None = pipe.recv()
    except (EOFError, OSError):
        return None
    return refusal


@contextlib.contextmanager
def obeying(parent: Connection, files_are_valid: bool, target: Target) -> Iterator[None]:
    """The worker's side."""
    stopped = threading.Event()

    def answer(message: Snapshot | Outcome) -> str | None:
        if stopped.is_set():
            return None
        try:
            if isinstance(message, Snapshot):
                target.prepare(message)
            else:
                target.finish(message)
        except Exception as error:
            if not (isinstance(error, SetupError) or stopped.is_set()):
                log.exception("a worker could not reload")
            return str(error) or repr(error)
        return None

    def obey() -> None:
        answer(Outcome(applied=files_are_valid, counts=False))
        with contextlib.suppress(EOFError, OSError):
            while True:
                parent.send(answer(parent.recv()))

    threading.Thread(target=obey, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
