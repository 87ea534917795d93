"""The pipeline's front door, for the client APIs and for commands alike."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import perf_counter

from gateway.core.record import Observer, Record
from gateway.core.turn import Turn
from gateway.pipeline.catalog import Catalog, Target
from gateway.pipeline.plan import Plan, make_plan
from gateway.pipeline.reply import Reply, open_reply
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Settings
from gateway.upstream.pool import Pool

# Below this many characters, handing the work to a thread costs more than it spares the other streams.
_LONG_PROMPT = 20_000


class Pipeline:
    def __init__(self, settings: Settings, observer: Observer) -> None:
        library = ProfileLibrary(settings.profile_dirs)
        self.settings = settings
        self.observer = observer
        self.pool = Pool(settings, observer)
        self.catalog = Catalog(settings, library, self.pool)

    @property
    def draining(self) -> bool:
        return self.pool.draining

    def drain(self) -> None:
        """Requests that vLLM is working on go on. Those that wait for it to come up end now."""
        self.pool.drain()

    async def route(self, name: str | None, record: Record) -> Target:
        target = await self.catalog.resolve(name)
        record.model = target.served_name
        self.observer.request_routed(record)
        return target

    async def plan(self, turn: Turn, record: Record) -> Plan:
        record.changes = turn.changes
        target = await self.route(turn.model, record)
        began = perf_counter()
        if sum([len(message.text) + 50 for message in turn.messages]) + 500 * len(turn.tools) > _LONG_PROMPT:
            plan = await asyncio.to_thread(make_plan, turn, target, self.settings)
        else:
            plan = make_plan(turn, target, self.settings)
        record.usage.prompt_tokens = len(plan.prompt.token_ids)
        record.own_seconds += perf_counter() - began
        return plan

    def reply(self, plan: Plan, record: Record) -> Reply:
        """Nothing goes upstream until the reply is read."""
        return open_reply(plan, self.pool, record)


@asynccontextmanager
async def open_pipeline(settings: Settings, observer: Observer | None = None) -> AsyncIterator[Pipeline]:
    pipeline = Pipeline(settings, observer or Observer())
    following = asyncio.create_task(pipeline.catalog.follow())
    try:
        yield pipeline
    finally:
        following.cancel()
        await asyncio.wait([following])
        await pipeline.pool.close()
