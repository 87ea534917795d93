"""The events of all of a request's choices."""

import asyncio
from typing import Self

from gateway.core.answer import Answer, collect
from gateway.core.events import Event
from gateway.core.record import Record
from gateway.pipeline.chat_generation import ChatGeneration
from gateway.pipeline.choice import Choice
from gateway.pipeline.generation import Generation
from gateway.pipeline.plan import TOKEN_ROUTE, Plan
from gateway.upstream.pool import Pool


class Reply:
    """Use it in a `with` block: leaving that frees vLLM, and settles `record.usage`.

    Each choice is its own upstream request, as it is inside vLLM, so that each can be stopped alone.
    """

    def __init__(self, plan: Plan, record: Record, choices: list[Choice]) -> None:
        self.plan = plan
        self.record = record
        self._choices = choices
        self._pumps: list[asyncio.Task[None]] = []
        self._running = len(choices)
        self._queue: asyncio.Queue[list[Event] | Exception | None] | None = None
        # The next batch of events, which may be empty; None at the end. The first raises vLLM's refusal, if any.
        self.read = choices[0].read if len(choices) == 1 else self._read_merged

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
            self._pumps = [asyncio.create_task(self._pump(choice)) for choice in self._choices]
        while self._running:
            item = await self._queue.get()
            if isinstance(item, Exception):
                raise item
            if item is not None:
                return item
            self._running -= 1
        return None

    async def _pump(self, choice: Choice) -> None:
        assert self._queue
        try:
            while (events := await choice.read()) is not None:
                await self._queue.put(events)
            await self._queue.put(None)
        except Exception as error:
            await self._queue.put(error)


def open_reply(plan: Plan, pool: Pool, record: Record) -> Reply:
    route = Generation if plan.path == TOKEN_ROUTE else ChatGeneration
    return Reply(plan, record, [route(plan, index, pool, record) for index in range(plan.turn.n)])
