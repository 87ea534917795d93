"""Several processes that serve one port. They share nothing but their metrics."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import uvloop

from gateway.app.listening import url_of
from gateway.app.server import Stop, serve_until
from gateway.core.errors import SetupError
from gateway.settings import Settings
from gateway.telemetry.workers import forget_worker, shared_metrics

log = logging.getLogger(__name__)

_HURRY = signal.SIGUSR1
_EXIT_SECONDS = 5  # beyond the drain
_STEADY_SECONDS = 30
_MOST_EARLY_ENDS = 5


@dataclass(slots=True)
class _Worker:
    listener: socket.socket
    process: BaseProcess
    started: float
    early_ends: int = 0


def serve_with_workers(settings: Settings, listeners: list[socket.socket], set_up: Callable[[], None]) -> None:
    """`set_up` runs first in each worker. The listeners stay open here, so clients queue while one is replaced."""
    signals: list[int] = []

    def start(listener: socket.socket, *, announce: bool = False) -> BaseProcess:
        # Spawned and not forked, as this process has threads, and a pipe that only it may hold.
        process = multiprocessing.get_context("spawn").Process(
            target=_work, args=(settings, listener, set_up, announce)
        )
        process.start()
        return process

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    log.info("listening on %s with %d workers", url_of(listeners[0]), len(listeners))
    with shared_metrics():
        workers = [_Worker(each, start(each, announce=not n), time.monotonic()) for n, each in enumerate(listeners)]
        try:
            while not signals:
                wait([worker.process.sentinel for worker in workers], 0.1)
                for worker in workers:
                    if worker.process.exitcode is not None and not signals:
                        _note_end(worker)
                        worker.process, worker.started = start(worker.listener), time.monotonic()
        finally:
            for listener in listeners:
                listener.close()
            _stop([worker.process for worker in workers], settings.timeouts.drain, signals)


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


def _work(settings: Settings, listener: socket.socket, set_up: Callable[[], None], announce: bool) -> None:
    async def until_told() -> None:
        stop, loop, parent = Stop(), asyncio.get_running_loop(), multiprocessing.parent_process()
        assert parent

        def orphaned() -> None:
            loop.remove_reader(parent.sentinel)
            stop.hurry()

        loop.add_signal_handler(signal.SIGTERM, stop.asked.set)
        loop.add_signal_handler(_HURRY, stop.hurry)
        loop.add_reader(parent.sentinel, orphaned)
        await serve_until(stop, settings, listener, announce=announce)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to all; the parent decides
    set_up()
    uvloop.run(until_told())
