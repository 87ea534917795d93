"""From a Turn to its reply, for the client APIs and for commands alike."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from time import perf_counter

from gateway.core.abandon import in_thread
from gateway.core.errors import ModelUnavailable, UpstreamError, WouldBlock
from gateway.core.keys import Key
from gateway.core.names import Change
from gateway.core.record import Observer, Record
from gateway.core.turn import Turn
from gateway.generation.damaged_media import DamagedMedia
from gateway.generation.reply import Reply, TracedReply
from gateway.generation.traced import note_planned_sampling, traced_prompt
from gateway.models.access import KeysCatalog
from gateway.models.catalog import Catalog
from gateway.models.served import ServedModel
from gateway.planning.chat_route import chat_prompt_of
from gateway.planning.plan import Plan, TokenPlan
from gateway.planning.planner import make_plan
from gateway.planning.token_route import Unrendered
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Settings
from gateway.upstream.affinity import Assignment, conversation_key
from gateway.upstream.failover import Failover
from gateway.upstream.pool import Pool
from gateway.vllm.backend import read_prompt_logprobs
from gateway.vllm.chat import RENDERING_PATH, TOKENIZE_PATH, read_prompt_ids
from gateway.vllm.refusals import Cause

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

    async def run(self, turn: Turn, record: Record, on_plan: Callable[[Plan], object] = lambda _: None) -> Reply:
        """A reply that vLLM has begun. The turn is routed and charged once, and planned again when a refusal helps.

        `on_plan` gets each plan before it is sent, since vLLM's queue may be long.
        """
        served = self.catalog.for_conversation(await self.route(turn.model, record), turn)
        failover, changes_in_reading = self.failover(served, record, turn), record.changes
        served = self._with_earlier_lessons(served, turn, failover)
        plan = await self._plan_for_reply(turn, served, record, changes_in_reading)
        if record.admission:
            record.admission.charge_prompt(record.usage.prompt_tokens)
        if isinstance(plan, TokenPlan) and plan.max_tokens and not turn.has_media:
            del turn  # no refusal could change this plan, so the history need not wait in vLLM's queue
            on_plan(plan)
            return await self.open_reply(plan, failover, record)
        while True:
            on_plan(plan)
            try:
                return await self.open_reply(plan, failover, record)
            except UpstreamError as refusal:
                served = await self._with_lesson(refusal, turn, plan, failover)
                if served.server == plan.served.server:
                    raise
            plan = await self._plan_for_reply(turn, served, record, changes_in_reading)

    async def plan(self, turn: Turn, served: ServedModel) -> Plan:
        served.check_generates_text()
        try:
            return await self._make_plan(turn, served)
        except Unrendered as unrendered:
            answer = await self.failover(served, Record("setup")).post(RENDERING_PATH, unrendered.body)
            finish = partial(unrendered.plan, read_prompt_ids(answer, "token_ids"))
        return await in_thread(finish) if _is_long(turn) else finish()

    async def _make_plan(self, turn: Turn, served: ServedModel) -> Plan:
        """In a thread, if it may take long."""
        if not (served.model.facts.broken_limit or _is_long(turn)):
            with suppress(WouldBlock):
                return make_plan(turn, served, self.settings, may_block=False)
        return await in_thread(lambda: make_plan(turn, served, self.settings))

    async def open_reply(self, plan: Plan, failover: Failover, record: Record) -> Reply:
        if plan.turn.reporting.prompt_logprobs is not None:
            answer = await failover.post(plan.backend.path, plan.backend.prompt_logprobs_body())
            record.prompt_logprobs = read_prompt_logprobs(answer)
        reply = self.new_reply(plan, failover, record)
        await reply.open()
        return reply

    def new_reply(self, plan: Plan, failover: Failover, record: Record) -> Reply:
        return (TracedReply if record.is_traced else Reply)(plan, failover, record, self.settings.limits.resumes)

    async def count_prompt_tokens(self, turn: Turn, record: Record) -> int:
        return len(await self.prompt_ids(turn, await self.route(turn.model, record), record))

    async def prompt_ids(self, turn: Turn, served: ServedModel, record: Record) -> list[int]:
        """Also of a prompt that is too long, since that is what clients want to find out."""
        failover = self.failover(served, record)
        served = self._with_earlier_lessons(served, turn, failover)
        server = replace(served.server, gives_prompt_ids=False)  # the render route refuses what is too long
        plan = await self.plan(turn, replace(served, context_length=None, server=server))
        record.changes, record.ignored_fields = record.changes | plan.changes, plan.turn.ignored_fields
        if isinstance(plan, TokenPlan) and not plan.turn.has_media:
            return list(plan.prompt.token_ids)
        # Only vLLM can expand the placeholders of media, and it takes those only in messages.
        body = {"model": served.upstream_name} | chat_prompt_of(plan).fields()
        return read_prompt_ids(await failover.post(TOKENIZE_PATH, body))

    def failover(self, served: ServedModel, record: Record, turn: Turn | None = None) -> Failover:
        """The way to the model's replicas. With a turn, it leads to the one that has the conversation in its cache."""
        assignment = Assignment(served.upstream_name, checkpoint=served.server.checkpoint)
        if turn and self.pool.has_several_caches:
            assignment.conversation = conversation_key(turn)
        return Failover(self.pool, assignment, record)

    async def _plan_for_reply(
        self, turn: Turn, served: ServedModel, record: Record, changes_in_reading: frozenset[Change]
    ) -> Plan:
        """The record tells of the latest plan alone."""
        began = perf_counter()
        record.changes, record.ignored_fields = changes_in_reading | turn.changes, turn.ignored_fields
        plan = await self.plan(turn, served)
        record.changes, record.ignored_fields = changes_in_reading | plan.changes, plan.turn.ignored_fields
        record.note_prompt(plan.prompt.token_ids)
        if record.is_traced or self.observer.reads_sampling:
            note_planned_sampling(plan, record)
            if record.is_traced:
                record.traced |= traced_prompt(plan)
        if turn.reporting.prompt_text and isinstance(plan, TokenPlan):
            record.prompt_text = plan.prompt.text
        record.own_seconds += perf_counter() - began
        return plan.without_history()

    def _with_earlier_lessons(self, served: ServedModel, turn: Turn, failover: Failover) -> ServedModel:
        """They spare the request a refusal that others have met."""
        facts = served.server
        if turn.has_media:
            facts = replace(facts, damaged_media=self._damaged_media.known(served))
        if turn.tools and (replica := failover.next_replica()) and replica.health.lacks_tool_parser:
            facts = replace(facts, refuses=facts.refuses | {Cause.NO_AUTO_TOOL_CHOICE})
        return served if facts is served.server else replace(served, server=facts)

    async def _with_lesson(self, refusal: UpstreamError, turn: Turn, plan: Plan, failover: Failover) -> ServedModel:
        """The model, with what the refusal shows of its server, if anything."""
        served = plan.served
        if refusal.status not in (400, 422):
            return served
        facts = plan.backend.lesson_in(refusal, served.server)
        if Cause.NO_AUTO_TOOL_CHOICE in facts.refuses - served.server.refuses and failover.assignment.replica:
            failover.assignment.replica.health.note_no_tool_parser()
        # A refusal with a code has another cause, such as a full context.
        if facts == served.server and turn.has_media and not refusal.code:
            await self._damaged_media.examine(refusal, turn, served, self.failover(served, Record("setup")))
            facts = replace(facts, damaged_media=facts.damaged_media | self._damaged_media.known(served))
        return served.knowing(facts)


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
    for value in (turn.format.schema, turn.prompting.template_arguments, turn.structured_outputs):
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
