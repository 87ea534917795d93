"""Several processes that serve one port. They share nothing but their metrics and the keys' use."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import uvloop

from gateway.app.listening import url_of
from gateway.app.reloading import Reloader
from gateway.app.server import Stop, serve_until
from gateway.app.shared_ledger import SharedLedger
from gateway.app.snapshot import Snapshot
from gateway.app.worker_reloads import InWorkers, obeying
from gateway.core.errors import SetupError
from gateway.models.checkup.logged import findings_log
from gateway.telemetry.output import queued_output
from gateway.telemetry.workers import forget_worker, shared_metrics

log = logging.getLogger(__name__)

_HURRY = signal.SIGUSR1
_EXIT_SECONDS = 5  # beyond the drain
_STEADY_SECONDS = 30
_MOST_EARLY_ENDS = 5


@dataclass(frozen=True, slots=True)
class _Job:
    """What a worker is started with."""

    number: int
    listener: socket.socket
    snapshot: Snapshot
    files_are_valid: bool
    parent: Connection
    ledger: Path
    set_up: Callable[[], None]
    announces: bool


@dataclass(slots=True)
class _Worker:
    process: BaseProcess
    started: float
    early_ends: int = 0


def serve_with_workers(reloader: Reloader, listeners: list[socket.socket], set_up: Callable[[], None]) -> None:
    """`set_up` runs first in each worker. The listeners stay open here, so clients queue while one is replaced."""
    signals: list[int] = []
    reloads = InWorkers(reloader.files.first)

    def start(n: int, *, announces: bool = False) -> BaseProcess:
        reloads.pipes[n], theirs = multiprocessing.Pipe()
        job = _Job(n, listeners[n], reloads.snapshot, reloads.is_valid, theirs, Path(folder, "use"), set_up, announces)
        # Spawned and not forked, as this process has threads, and a pipe that only it may hold.
        process = multiprocessing.get_context("spawn").Process(target=_work, args=(job,))
        # The mask is inherited, so a SIGHUP to the whole process group ends neither a worker nor Python's helper.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        with theirs:
            process.start()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return process

    def replace_ended() -> None:
        for n, worker in enumerate(workers):
            if worker.process.exitcode is not None and not signals:
                _note_end(worker)
                worker.process, worker.started = start(n), time.monotonic()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    log.info("listening on %s with %d workers", url_of(listeners[0]), len(listeners))
    with shared_metrics(), tempfile.TemporaryDirectory(prefix="gateway-keys-") as folder:
        workers = [_Worker(start(n, announces=not n), time.monotonic()) for n in range(len(listeners))]
        try:
            with reloader.watching(reloads):
                while not signals:
                    wait([worker.process.sentinel for worker in workers], 0.1)
                    with reloads.between_reloads(0.1) as is_free:
                        if is_free:
                            replace_ended()
        finally:
            for listener in listeners:
                listener.close()
            _stop([worker.process for worker in workers], reloads.snapshot.settings.timeouts.drain, signals)


def _note_end(worker: _Worker) -> None:
    process = worker.process
    assert process.pid
    forget_worker(process.pid)
    worker.early_ends = worker.early_ends + 1 if time.monotonic() - worker.started < _STEADY_SECONDS else 0
    if worker.early_ends >= _MOST_EARLY_ENDS:
        raise SetupError(f"a worker keeps ending, last with status {process.exitcode}; see the log above")
    log.error("worker %d ended with status %s; starting another", process.pid, process.exitcode)


def _stop(processes: list[BaseProcess], drain: float, signals: list[int]) -> None:
    deadline = time.monotonic() + drain + _EXIT_SECONDS
    for process in processes:
        process.terminate()
    while (alive := [process for process in processes if process.is_alive()]) and time.monotonic() < deadline:
        wait([process.sentinel for process in alive], 0.1)
        if signal.SIGINT in signals[1:]:
            del signals[1:]
            for process in alive:
                assert process.pid
                os.kill(process.pid, _HURRY)
    for process in alive:
        process.kill()
        process.join()


def _work(job: _Job) -> None:
    async def until_told() -> None:
        stop, loop, parent = Stop(), asyncio.get_running_loop(), multiprocessing.parent_process()
        assert parent

        def orphaned() -> None:
            loop.remove_reader(parent.sentinel)
            stop.hurry()

        loop.add_signal_handler(signal.SIGTERM, stop.asked.set)
        loop.add_signal_handler(_HURRY, stop.hurry)
        loop.add_reader(parent.sentinel, orphaned)
        ledger = SharedLedger(job.ledger, job.number, job.snapshot.settings.workers)
        reloading = partial(obeying, job.parent, job.files_are_valid)
        await serve_until(stop, job.snapshot, job.listener, reloading, ledger=ledger, announce=job.announces)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to all; the parent decides
    job.set_up()
    findings_log.disabled = job.number > 0  # all would find the same
    with queued_output():
        uvloop.run(until_told())
