"""The events of all of a request's choices."""

import asyncio
from typing import Self

from gateway.core.answer import Answer, collect
from gateway.core.eager import eagerly
from gateway.core.events import Event
from gateway.core.record import Record
from gateway.generation.choice import Choice, Deliver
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
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self, deliver: Deliver) -> None:
        """Raises vLLM's refusal, if there is one, before anything is delivered."""
        if len(self._choices) == 1:
            await self._choices[0].run(deliver)
        else:
            await self._run_merged(deliver)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        for choice in self._choices:
            choice.close()
            choice.count_usage()

    async def answers(self) -> list[Answer]:
        answers = [Answer() for _ in self._choices]
        await self.run(lambda events: collect(events, answers))
        return answers

    async def _run_merged(self, deliver: Deliver) -> None:
        running = len(self._choices)
        queue: _Queue = asyncio.Queue(running)
        self._tasks = [asyncio.create_task(_run_into(queue, choice)) for choice in self._choices]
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
