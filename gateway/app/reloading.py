"""Reloading, on SIGHUP or when a file changes. One thread decides for all workers, so they all apply it or none."""

import asyncio
import contextlib
import logging
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from gateway.app.config_files import ConfigFiles
from gateway.app.generations import Generations
from gateway.app.snapshot import Snapshot
from gateway.core.errors import SetupError
from gateway.settings import Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
_RETRY_SECONDS = 30  # the cause of a refusal may lie elsewhere, as in a hub that was down


@dataclass(frozen=True, slots=True)
class Outcome:
    applied: bool
    counts: bool  # in the metric


class Target(Protocol):
    """What serves the requests. Both calls block."""

    def prepare(self, snapshot: Snapshot) -> None:
        """Raises SetupError if it cannot be applied."""

    def finish(self, outcome: Outcome) -> None: ...


class InThisProcess:
    """Made in the event loop, and called from another thread."""

    def __init__(self, generations: Generations) -> None:
        self._generations = generations
        self._loop = asyncio.get_running_loop()

    def prepare(self, snapshot: Snapshot) -> None:
        asyncio.run_coroutine_threadsafe(self._generations.prepare(snapshot), self._loop).result()

    def finish(self, outcome: Outcome) -> None:
        asyncio.run_coroutine_threadsafe(self._finish(outcome), self._loop).result()

    async def _finish(self, outcome: Outcome) -> None:
        if outcome.applied:
            self._generations.commit()
        else:
            self._generations.discard()
        self._generations.telemetry.config_read(is_valid=outcome.applied, counts=outcome.counts)


class Reloader:
    def __init__(self, load: Callable[[], Settings]) -> None:
        """Reads the files, and from now on keeps a SIGHUP until it can be acted on."""
        self._asked: queue.SimpleQueue[None] = queue.SimpleQueue()
        signal.signal(signal.SIGHUP, lambda *_: self._asked.put(None))
        self.files = ConfigFiles(load)
        self._in_force = self.files.first.settings
        self._stopped = False
        self._refusal: str | None = None
        self._refused_at = 0.0
        _log_warnings(self.files.first)

    @contextlib.contextmanager
    def watching(self, target: Target) -> Iterator[None]:
        threading.Thread(target=self._watch, args=(target,), daemon=True).start()
        try:
            yield
        finally:
            self._stopped = True

    def _watch(self, target: Target) -> None:
        while True:
            is_asked = self._wait_for_signal()
            if self._stopped:
                return
            if is_asked or self.files.have_changed():
                self._reload(target, is_retry=False)
            elif self._refusal and monotonic() - self._refused_at > _RETRY_SECONDS:
                self._reload(target, is_retry=True)

    def _wait_for_signal(self) -> bool:
        try:
            self._asked.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return False
        while not self._asked.empty():
            self._asked.get()
        return True

    def _reload(self, target: Target, *, is_retry: bool) -> None:
        try:
            snapshot, needing_restart = self.files.read_again(self._in_force)
            target.prepare(snapshot)
        except Exception as error:
            if self._stopped:
                return
            is_news = not is_retry or str(error) != self._refusal
            self._refusal, self._refused_at = str(error), monotonic()
            target.finish(Outcome(applied=False, counts=is_news))
            if is_news:
                is_expected = isinstance(error, SetupError)
                log.error("config reload refused, so nothing has changed: %s", error, exc_info=not is_expected)
            return
        if self._stopped:
            return
        if (trace := snapshot.settings.trace) != self._in_force.trace:
            log.info("tracing is %s", f"on, to {trace}" if trace else "off")
        self._in_force, self._refusal = snapshot.settings, None
        target.finish(Outcome(applied=True, counts=True))
        _log_warnings(snapshot)
        if needing_restart:
            log.warning("a restart is needed to change %s", ", ".join(needing_restart))
        log.info("config reloaded")


def _log_warnings(snapshot: Snapshot) -> None:
    for warning in snapshot.warnings():
        log.warning("%s", warning)
