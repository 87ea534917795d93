"""Running the application."""

import asyncio
import contextlib
import logging
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import uvicorn
import uvloop

from gateway.app.factory import create_app
from gateway.core.errors import SetupError
from gateway.pipeline.service import Pipeline, open_pipeline
from gateway.settings import Settings
from gateway.telemetry.observer import Telemetry

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class RunningServer:
    port: int
    pipeline: Pipeline


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the caller's business."""
        yield


def serve(settings: Settings) -> None:
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running_server(settings) as server:
        log.info("listening on http://%s:%d", settings.host, server.port)
        await stop.wait()


@contextlib.asynccontextmanager
async def running_server(settings: Settings) -> AsyncIterator[RunningServer]:
    try:
        listener = socket.create_server((settings.host, settings.port), backlog=2048)
    except OSError as error:
        raise SetupError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
    telemetry = Telemetry()
    async with open_pipeline(settings, telemetry) as pipeline:
        config = uvicorn.Config(
            create_app(pipeline, telemetry),
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
        )
        server = _Uvicorn(config)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield RunningServer(listener.getsockname()[1], pipeline)
        finally:
            server.should_exit = True
            await task
