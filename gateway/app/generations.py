"""The application through its reloads. Each gives a new generation, and an old one lasts while it has requests."""

import asyncio
import gc
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.app.dispatcher import Dispatcher, Traffic
from gateway.app.factory import PAGE_PATHS, create_pages, with_cors
from gateway.app.keys import KeyRing
from gateway.app.snapshot import Snapshot
from gateway.core.errors import SetupError
from gateway.core.keys import Ledger
from gateway.pipeline import Pipeline
from gateway.telemetry.observer import Telemetry
from gateway.telemetry.trace_file import prepare_trace

# What a reload adds gets only a moment, so that a long download does not hold up a key's withdrawal.
_NEW_MODELS_SECONDS = 2
_SERVED_MODELS_SECONDS = 120


@dataclass(eq=False, slots=True)
class _Generation:
    snapshot: Snapshot
    pipeline: Pipeline
    app: ASGIApp
    requests: int = 0


class Generations:
    """An ASGI application. A reload is `prepare`, and then `commit` or `discard`."""

    def __init__(self, snapshot: Snapshot, pipeline: Pipeline, telemetry: Telemetry, ledger: Ledger) -> None:
        self.traffic = Traffic()
        self.telemetry = telemetry
        self._ledger = ledger
        self._pages = create_pages(lambda: self.pipeline, telemetry)
        self._current = self._generation(snapshot, pipeline)
        self._prepared: _Generation | None = None
        self._open = [self._current]
        self._retiring: set[asyncio.Task[None]] = set()

    @property
    def pipeline(self) -> Pipeline:
        """The one that new requests get."""
        return self._current.pipeline

    @property
    def pipelines(self) -> list[Pipeline]:
        return [generation.pipeline for generation in self._open]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        generation = self._current
        generation.requests += 1
        try:
            await generation.app(scope, receive, send)
        finally:
            generation.requests -= 1

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._retiring:
            task.cancel()
        for pipeline in self.pipelines:
            await pipeline.stop_following()

    async def prepare(self, snapshot: Snapshot) -> None:
        """Check the upstreams and load the models. Raises SetupError if that loses a model which works now."""
        self.discard()
        now, trace = self._current, snapshot.settings.trace
        if trace and trace != now.snapshot.settings.trace:
            await asyncio.to_thread(prepare_trace, trace)
        has_same_files = snapshot.model_files == now.snapshot.model_files
        pipeline = now.pipeline.successor(snapshot.settings, None if has_same_files else snapshot.library)
        self._prepared = self._generation(snapshot, pipeline)
        self._open.append(self._prepared)
        pipeline.start_following()
        await _wait_for_models(now.pipeline, pipeline)

    def commit(self) -> None:
        if self._prepared:
            if (tracing := _tracing(self._prepared)) != _tracing(self._current):
                self.telemetry.trace_to(*tracing)
            self._retire(self._current)
            self._current, self._prepared = self._prepared, None

    def discard(self) -> None:
        if self._prepared:
            self._retire(self._prepared)
            self._prepared = None

    def _generation(self, snapshot: Snapshot, pipeline: Pipeline) -> _Generation:
        keys = KeyRing(snapshot, self._ledger) if snapshot.keys else None
        dispatcher = Dispatcher(pipeline, self._pages, PAGE_PATHS, keys, self.traffic)
        return _Generation(snapshot, pipeline, with_cors(dispatcher, snapshot.settings.cors_origins))

    def _retire(self, generation: _Generation) -> None:
        async def when_idle() -> None:
            while generation.requests:
                await asyncio.sleep(0.1)
            await generation.pipeline.stop_following()
            self._open.remove(generation)
            frees_models = _model_ids(generation).difference(*map(_model_ids, self._open))
            generation.pipeline.catalog.forget()
            if frees_models:
                _collect_garbage()

        task = asyncio.create_task(when_idle())
        self._retiring.add(task)
        task.add_done_callback(self._retiring.discard)


def _tracing(generation: _Generation) -> tuple[Path | None, int]:
    settings = generation.snapshot.settings
    return settings.trace, settings.limits.trace_bytes


def _model_ids(generation: _Generation) -> set[int]:
    return {id(served.model) for served in generation.pipeline.catalog.models.values()}


def _collect_garbage() -> None:
    """A tokenizer's memory is unknown to the collector, which would be in no hurry, and the first models are frozen."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()


async def _wait_for_models(old: Pipeline, new: Pipeline) -> None:
    def not_loaded() -> list[str]:
        """The models that work now, and that an upstream of the new settings serves."""
        working = {served.upstream_name for served in old.catalog.models.values()}
        both = [name for name in sorted(working) if old.pool.can_serve(name) and new.pool.can_serve(name)]
        return [name for name in both if name not in new.catalog.models]

    def is_decided() -> bool:
        return new.pool.has_asked_all and all(name in new.catalog.problems for name in not_loaded())

    await new.pool.wait_for(lambda: new.catalog.is_settled, _NEW_MODELS_SECONDS)
    await new.pool.wait_for(is_decided, _SERVED_MODELS_SECONDS)
    if lost := not_loaded():
        problem = new.catalog.problems.get(lost[0], f"it did not load within {_SERVED_MODELS_SECONDS} s")
        raise SetupError(f"{lost[0]} could no longer be served: {problem}")
