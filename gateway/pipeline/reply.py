"""The events of all of a request's choices."""

import asyncio
from typing import Protocol, Self

from gateway.core.answer import Answer, collect
from gateway.core.events import Event
from gateway.core.record import Record
from gateway.pipeline.plan import Plan


class Source(Protocol):
    """One choice."""

    async def read(self) -> list[Event] | None: ...

    def close(self) -> None: ...

    def count_usage(self) -> None: ...


class Reply:
    """Use it in a `with` block: leaving that frees vLLM, and settles `record.usage`.

    Each choice is its own upstream request, as it is inside vLLM, so that each can be stopped alone.
    """

    def __init__(self, plan: Plan, record: Record, sources: list[Source]) -> None:
        self.plan = plan
        self.record = record
        self._sources = sources
        self._pumps: list[asyncio.Task[None]] = []
        self._running = len(sources)
        self._queue: asyncio.Queue[list[Event] | Exception | None] | None = None
        # The next batch of events, which may be empty; None at the end. The first raises vLLM's refusal, if any.
        self.read = sources[0].read if len(sources) == 1 else self._read_merged

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pump in self._pumps:
            pump.cancel()
        for source in self._sources:
            source.close()
            source.count_usage()

    async def answers(self) -> list[Answer]:
        answers = [Answer() for _ in self._sources]
        while (events := await self.read()) is not None:
            collect(events, answers)
        return answers

    async def _read_merged(self) -> list[Event] | None:
        if not self._queue:
            self._queue = asyncio.Queue(len(self._sources))
            self._pumps = [asyncio.create_task(self._pump(source)) for source in self._sources]
        while self._running:
            item = await self._queue.get()
            if isinstance(item, Exception):
                raise item
            if item is not None:
                return item
            self._running -= 1
        return None

    async def _pump(self, source: Source) -> None:
        assert self._queue
        try:
            while (events := await source.read()) is not None:
                await self._queue.put(events)
            await self._queue.put(None)
        except Exception as error:
            await self._queue.put(error)
