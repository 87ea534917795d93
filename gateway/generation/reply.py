"""The events of all of a request's choices."""

import asyncio
from typing import Self

from gateway.core.eager import eagerly
from gateway.core.events import Event
from gateway.core.record import Record
from gateway.generation.choice import Choice, Deliver
from gateway.planning.plan import Plan
from gateway.upstream.failover import Failover

_Queue = asyncio.Queue[list[Event] | Exception | None]


class Reply:
    """Once it is open, use it in a `with` block: leaving that frees vLLM, and notes its outcome in the record.

    Each choice has its own upstream requests, so that it can be steered and stopped alone.
    """

    def __init__(self, plan: Plan, failover: Failover, record: Record, most_resumes: int) -> None:
        self.plan = plan
        self._record = record
        self._choices = [Choice(plan, index, failover, record, most_resumes) for index in range(plan.turn.sampling.n)]
        # With several choices, each runs in a task.
        self._tasks: list[asyncio.Task[None]] = []
        self._queue: _Queue | None = None

    async def open(self) -> None:
        """Wait until vLLM has taken the first choice's request. Raises its refusal, and is then closed."""
        first, *others = self._choices
        if others:
            self._queue = asyncio.Queue(len(self._choices))
            self._tasks = [asyncio.create_task(_run_into(self._queue, choice)) for choice in others]
        try:
            await first.open()
        except BaseException:
            self.close()
            raise

    async def run(self, deliver: Deliver) -> None:
        await (self._run_merged(self._queue, deliver) if self._queue else self._choices[0].run(deliver))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for choice in self._choices:
            choice.close()
            self._record.note_outcome(choice.outcome())

    async def _run_merged(self, queue: _Queue, deliver: Deliver) -> None:
        self._tasks.append(asyncio.create_task(_run_into(queue, self._choices[0])))
        running = len(self._choices)
        while running:
            item = await queue.get()
            if isinstance(item, Exception):
                raise item
            if item is None:
                running -= 1
            elif delivery := deliver(item):
                await delivery


async def _run_into(queue: _Queue, choice: Choice) -> None:
    try:
        await choice.run(lambda events: eagerly(queue.put(events)))
        await queue.put(None)
    except Exception as error:
        await queue.put(error)
