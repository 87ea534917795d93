"""Running the application, and stopping it without cutting answers short."""

import asyncio
import contextlib
import gc
import json
import logging
import resource
import shlex
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass

import uvicorn
import uvloop
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.apis.exchange import STORE
from gateway.app.generations import Generations
from gateway.app.listening import BACKLOG, listening, url_of
from gateway.app.reloading import InThisProcess, Reloader
from gateway.app.snapshot import Snapshot
from gateway.core.keys import Ledger
from gateway.pipeline import Pipeline, open_pipeline
from gateway.settings import Settings
from gateway.store.base import Store
from gateway.store.opening import open_store
from gateway.telemetry.opening import open_telemetry
from gateway.telemetry.trace_file import prepare_trace

log = logging.getLogger(__name__)

# Longer than clients and load balancers keep an idle connection, so that they close it and never race us.
_IDLE_CONNECTION_SECONDS = 620
_LAST_WORDS_SECONDS = 1
_PATIENCE_SECONDS = 10
# A long history is thousands of objects that end with their request. At its default of 700, the collector would walk
# them, and the prompt's ids, many times in each.
_YOUNG_OBJECTS = 20_000


@dataclass(frozen=True, slots=True)
class RunningServer:
    port: int
    generations: Generations

    @property
    def pipeline(self) -> Pipeline:
        return self.generations.pipeline


class Stop:
    """A wish to stop, which may become a wish to stop without waiting for requests."""

    def __init__(self) -> None:
        self.asked = asyncio.Event()
        self.hurried = False

    def hurry(self) -> None:
        self.hurried = True
        self.asked.set()

    def interrupt(self) -> None:
        self.hurried = self.hurried or self.asked.is_set()
        self.asked.set()


def _is_not_about_upgrades(record: logging.LogRecord) -> bool:
    """uvicorn would advise installing a WebSocket library, which would not help."""
    return not str(record.msg).startswith(("Unsupported upgrade request", "No supported WebSocket library"))


logging.getLogger("uvicorn.error").addFilter(_is_not_about_upgrades)


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the caller's business."""
        yield

    async def hang_up(self) -> None:
        """uvicorn's own shutdown would wait for ever for a client that neither reads nor finishes sending."""
        state = self.server_state
        for server in self.servers:
            server.close()
        for connection in list(state.connections):
            connection.shutdown()
        await _wait(lambda: not state.connections, _LAST_WORDS_SECONDS)
        for connection in list(state.connections):
            connection.transport.abort()
        await _wait(lambda: not state.tasks, _LAST_WORDS_SECONDS)


def serve(reloader: Reloader, listener: socket.socket) -> None:
    async def until_signalled() -> None:
        stop, loop = Stop(), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, stop.asked.set)
        loop.add_signal_handler(signal.SIGINT, stop.interrupt)
        await serve_until(stop, reloader.files.first, listener, reloader.watching)

    log.info("listening on %s", url_of(listener))
    uvloop.run(until_signalled())


async def serve_until(
    stop: Stop,
    snapshot: Snapshot,
    listener: socket.socket,
    reloading: Callable[[InThisProcess], contextlib.AbstractContextManager[None]],
    *,
    ledger: Ledger | None = None,
    announce: bool = True,
) -> None:
    _allow_many_connections()
    async with running_server(snapshot, listener, ledger) as server:
        announcing = asyncio.create_task(_when_ready(server, url_of(listener) if announce else None))
        with reloading(InThisProcess(server.generations)):
            await stop.asked.wait()
        announcing.cancel()
        await drain(server, stop)


async def drain(server: RunningServer, stop: Stop) -> None:
    """The listener stays open meanwhile, so that probes and late clients get an answer."""
    traffic, seconds = server.generations.traffic, server.pipeline.settings.timeouts.drain
    for pipeline in server.generations.pipelines:
        pipeline.drain()
    log.info("stopping: %d requests in flight have %g s to finish", traffic.in_flight, seconds)
    await _wait(lambda: not traffic.in_flight or stop.hurried, seconds)
    if traffic.in_flight:
        log.warning("ending %d unfinished requests with an error", traffic.in_flight)
        for pipeline in server.generations.pipelines:
            pipeline.pool.abandon()
        await _wait(lambda: not traffic.in_flight, _LAST_WORDS_SECONDS)


@contextlib.asynccontextmanager
async def running_server(
    start: Settings | Snapshot, listener: socket.socket | None = None, ledger: Ledger | None = None
) -> AsyncIterator[RunningServer]:
    snapshot = start if isinstance(start, Snapshot) else Snapshot.of(start)
    settings = snapshot.settings
    async with contextlib.AsyncExitStack() as stack:
        listener = listener or stack.enter_context(listening(settings.model_copy(update={"workers": 1})))[0]
        telemetry = stack.enter_context(contextlib.closing(open_telemetry()))
        if settings.trace:
            prepare_trace(settings.trace)
            telemetry.trace_to(settings.trace, settings.limits.trace_bytes)
        if store := open_store(settings):
            stack.push_async_callback(store.close)
        pipeline = await stack.enter_async_context(open_pipeline(settings, telemetry, snapshot.library))
        generations = await stack.enter_async_context(Generations(snapshot, pipeline, telemetry, ledger or Ledger()))
        config = uvicorn.Config(
            _with_store(generations, store),
            interface="asgi3",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            backlog=BACKLOG,
            timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
        )
        server = _Uvicorn(config)
        task = asyncio.create_task(server.serve([listener.dup()]))
        while not server.started:
            if task.done():
                task.result()
            await asyncio.sleep(0)
        try:
            yield RunningServer(listener.getsockname()[1], generations)
        finally:
            task.cancel()
            listener.close()
            await server.hang_up()


def _with_store(app: ASGIApp, store: Store | None) -> ASGIApp:
    def with_store(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        scope[STORE] = store
        return app(scope, receive, send)

    return with_store


async def _wait(condition: Callable[[], bool], seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.005)


async def _when_ready(server: RunningServer, url: str | None) -> None:
    while not server.pipeline.catalog.ready:
        await asyncio.sleep(0.05)
    gc.freeze()  # the collector would walk all the modules and models again and again, while streams wait
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.collect()  # it paces itself by the size of the heap that it last saw
    if url:
        # A model that cannot chat has nothing to load, and so is the first to be ready.
        await _wait(lambda: server.pipeline.catalog.is_settled or bool(_chat_model(server.pipeline)), _PATIENCE_SECONDS)
        log.info("ready. Try it:\n\n  %s\n", _first_request(server.pipeline, url))


def _chat_model(pipeline: Pipeline) -> str | None:
    return next((served.name for served in pipeline.catalog.listed() if served.server.kind == "chat"), None)


def _first_request(pipeline: Pipeline, url: str) -> str:
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    key = ' -H "Authorization: Bearer $KEY"' if pipeline.settings.asks_for_key else ""
    if not (model := _chat_model(pipeline)):
        return f"curl {shlex.quote(f'{url}/v1/models')}{key}"
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 100})
    address = shlex.quote(f"{url}/v1/chat/completions")
    return f"curl {address}{key} -H 'Content-Type: application/json' -d {shlex.quote(body)}"


def _allow_many_connections() -> None:
    """A stream takes two files, and the usual soft limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (most, 10_240):  # macOS refuses its own hard limit
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
            return
