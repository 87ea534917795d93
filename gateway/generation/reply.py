"""The events of all of a request's choices."""

import asyncio
from collections.abc import Awaitable
from typing import Self

from gateway.core.answer import Answer, collect
from gateway.core.events import Event
from gateway.core.record import Record
from gateway.generation.choice import Choice
from gateway.planning.plan import Plan
from gateway.upstream.failover import Failover

_Queue = asyncio.Queue[list[Event] | Exception | None]


class Reply:
    """Use it in a `with` block: leaving that frees vLLM, and settles `record.usage`.

    Each choice has its own upstream requests, so that it can be steered and stopped alone.
    """

    def __init__(self, plan: Plan, failover: Failover, record: Record, most_resumes: int) -> None:
        plan.prompt.shrink()
        record.prompt_ids = plan.prompt.token_ids
        self._choices = [Choice(plan, index, failover, record, most_resumes) for index in range(plan.turn.n)]
        self._pumps: list[asyncio.Task[None]] = []
        self._running = len(self._choices)
        self._queue: _Queue | None = None

    def read(self) -> Awaitable[list[Event] | None]:
        """The next batch of events, which may be empty; None at the end. The first raises vLLM's refusal, if any."""
        return self._choices[0].read() if len(self._choices) == 1 else self._read_merged()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pump in self._pumps:
            pump.cancel()
        for choice in self._choices:
            choice.close()
            choice.count_usage()

    async def answers(self) -> list[Answer]:
        answers = [Answer() for _ in self._choices]
        while (events := await self.read()) is not None:
            collect(events, answers)
        return answers

    async def _read_merged(self) -> list[Event] | None:
        if not self._queue:
            self._queue = asyncio.Queue(len(self._choices))
            self._pumps = [asyncio.create_task(_pump(choice, self._queue)) for choice in self._choices]
        while self._running:
            item = await self._queue.get()
            if isinstance(item, Exception):
                raise item
            if item is not None:
                return item
            self._running -= 1
        return None


async def _pump(choice: Choice, queue: _Queue) -> None:
    try:
        while (events := await choice.read()) is not None:
            await queue.put(events)
        await queue.put(None)
    except Exception as error:
        await queue.put(error)
