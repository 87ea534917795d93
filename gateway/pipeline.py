"""From a Turn to its reply, for the client APIs and for commands alike."""

import asyncio
import copy
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from time import perf_counter

from gateway.core.abandon import in_thread
from gateway.core.errors import ModelUnavailable, UpstreamError, WouldBlock
from gateway.core.keys import Key
from gateway.core.record import Observer, Record
from gateway.core.turn import Turn
from gateway.generation.reply import Reply
from gateway.generation.routes import backend_for
from gateway.generation.traced import TracedReply, traced_prompt
from gateway.models.access import KeysCatalog
from gateway.models.catalog import Catalog
from gateway.models.served import ServedModel
from gateway.planning.damaged_media import DamagedMedia
from gateway.planning.media import settle_media
from gateway.planning.plan import Plan, TokenPlan
from gateway.planning.planner import make_plan
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Settings
from gateway.upstream.affinity import Assignment, conversation_key
from gateway.upstream.failover import Failover
from gateway.upstream.pool import Pool

# Below this many characters, handing the work to a thread costs more than it spares the other streams.
_LONG_PROMPT = 20_000


class Pipeline:
    """Its settings never change: a reload makes a successor."""

    def __init__(self, settings: Settings, observer: Observer, library: ProfileLibrary | None = None) -> None:
        self.library = library or ProfileLibrary(settings.profile_dirs)
        self.settings = settings
        self.observer = observer
        self.pool = Pool(settings, observer)
        self.catalog = Catalog(settings, self.library, self.pool)
        self._damaged_media = DamagedMedia()
        self._following: asyncio.Task[None] | None = None

    def successor(self, settings: Settings, library: ProfileLibrary | None) -> "Pipeline":
        """Has a pool and a catalog of its own, and shares all else. A new `library` has every model loaded anew."""
        new = copy.copy(self)
        new.settings, new.library, new._following = settings, library or self.library, None
        new.pool = Pool(settings, self.observer, self.pool)
        new.catalog = Catalog(settings, new.library, new.pool)
        new.catalog.take_over(self.catalog)
        return new

    def start_following(self) -> None:
        """Keep up with the upstreams and their models."""
        self._following = asyncio.create_task(self.catalog.follow())

    async def stop_following(self) -> None:
        if following := self._following:
            self._following = None
            following.cancel()
            await asyncio.wait([following])
        await self.pool.close()

    @property
    def draining(self) -> bool:
        return self.pool.draining

    def drain(self) -> None:
        """Requests that vLLM is working on go on. Those that wait for it to come up end now."""
        self.pool.drain()

    def catalog_for(self, key: Key | None) -> Catalog | KeysCatalog:
        return KeysCatalog(self.catalog, self.settings, key) if key and not key.has_all_models else self.catalog

    async def route(self, name: str | None, record: Record) -> ServedModel:
        """Every route finds its model here, since this is what holds a key to its own."""
        try:
            served = await self.catalog_for(record.key).resolve(name)
        except ModelUnavailable as error:
            record.model = error.model
            self.observer.request_routed(record)
            raise
        record.model = served.upstream_name
        self.observer.request_routed(record)
        return served

    async def plan(self, turn: Turn, record: Record) -> Plan:
        turn.changes |= record.changes  # those made in reading the body
        record.changes, record.ignored_fields = turn.changes, turn.ignored_fields
        served = self.catalog.for_conversation(await self.route(turn.model, record), turn)
        served.check_generates_text()
        await self._leave_out_media(turn, served)
        began = perf_counter()
        plan = await self._make_plan(turn, served)
        record.prompt_ids = plan.prompt.token_ids
        if self.observer.traces:
            record.traced = traced_prompt(plan)
        record.usage.prompt_tokens = len(plan.prompt.token_ids)
        record.own_seconds += perf_counter() - began
        if record.admission:
            record.admission.charge_prompt(record.usage.prompt_tokens)
        if turn.presentation.prompt_text and isinstance(plan, TokenPlan):
            record.prompt_text = plan.prompt.text
        if turn.prompt_logprobs is not None:
            record.prompt_logprobs = await backend_for(plan).prompt_logprobs(self.failover(served, record, turn))
        return plan

    def reply(self, plan: Plan, record: Record) -> Reply:
        """Nothing goes upstream until the reply is read."""
        reply = TracedReply if self.observer.traces else Reply
        return reply(plan, self.failover(plan.served, record, plan.turn), record, self.settings.limits.resumes)

    async def count_prompt_tokens(self, turn: Turn, record: Record) -> int:
        return len(await self.prompt_ids(turn, await self.route(turn.model, record), record))

    async def prompt_ids(self, turn: Turn, served: ServedModel, record: Record) -> list[int]:
        """Also of a prompt that is too long, since that is what clients want to find out."""
        turn.changes |= record.changes  # those made in reading the body
        record.changes, record.ignored_fields = turn.changes, turn.ignored_fields
        served.check_generates_text()
        await self._leave_out_media(turn, served)
        plan = await self._make_plan(turn, replace(served, context_length=None))
        return await backend_for(plan).prompt_ids(self.failover(served, record))

    def failover(self, served: ServedModel, record: Record, turn: Turn | None = None) -> Failover:
        """The way to the model's replicas. With a turn, it leads to the one that has the conversation in its cache."""
        assignment = Assignment(served.upstream_name, checkpoint=served.server.checkpoint)
        if turn and len(self.pool.replicas) > 1:
            assignment.conversation = conversation_key(turn)
        return Failover(self.pool, assignment, record)

    async def is_about_damaged_media(self, refusal: UpstreamError, turn: Turn, served: ServedModel) -> bool:
        """If so, this turn, which must be as it was decoded, will now be planned with notes in their place."""
        failover = self.failover(served, Record("setup"))
        return await self._damaged_media.explains(refusal.message, turn, served, failover)

    async def _leave_out_media(self, turn: Turn, served: ServedModel) -> None:
        if turn.has_media:
            self._damaged_media.leave_out(turn, served)
            settle_media(turn, served.server.media_limits)

    async def _make_plan(self, turn: Turn, served: ServedModel) -> Plan:
        if not _is_long(turn):
            with suppress(WouldBlock):
                return make_plan(turn, served, self.settings, may_block=False)
        return await in_thread(lambda: make_plan(turn, served, self.settings))


def _is_long(turn: Turn) -> bool:
    total = 0
    for length in _lengths(turn):
        total += length
        if total > _LONG_PROMPT:
            return True
    return False


def _lengths(turn: Turn) -> Iterator[int]:
    """Of all that planning goes through, in characters."""
    yield 50 * len(turn.messages) + 500 * len(turn.tools)  # what the template adds
    for message in turn.messages:
        yield len(message.text) + len(message.reasoning)
        for call in message.tool_calls:
            yield len(call.arguments)
    for tool in turn.tools:
        yield len(tool.description or "") + len(repr(tool.parameters))
    for value in (turn.answer_schema, turn.template_kwargs, turn.sampling.get("structured_outputs")):
        if value:
            yield len(repr(value))


@asynccontextmanager
async def open_pipeline(
    settings: Settings, observer: Observer | None = None, library: ProfileLibrary | None = None
) -> AsyncIterator[Pipeline]:
    """What is opened here lasts through every reload."""
    pipeline = Pipeline(settings, observer or Observer(), library)
    pipeline.start_following()
    try:
        yield pipeline
    finally:
        await pipeline.stop_following()
