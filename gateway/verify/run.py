"""Verifying every model on every upstream. Replicas are taken one by one, since any of them may be set up wrongly."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from gateway.core.errors import GatewayError, SetupError
from gateway.pipeline.catalog import Target
from gateway.pipeline.loading import load_model
from gateway.pipeline.service import open_pipeline
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Settings
from gateway.upstream.server import Card, Server
from gateway.verify.clients import Direct, Gateway, Records, is_refusal
from gateway.verify.conversation_checks import check_conversation
from gateway.verify.conversations import Conversation
from gateway.verify.findings import Check, ConversationReport, ModelReport
from gateway.verify.vocabulary import check_stops, check_tokenizer, text_prompt_departures

_AT_ONCE = 8  # conversations
_LOADING_SECONDS = 600


@dataclass(frozen=True, slots=True)
class _Job:
    conversations: Sequence[Conversation]
    max_tokens: int
    served_names: set[str]  # on all upstreams


async def verify(
    settings: Settings,
    conversations: Sequence[Conversation],
    max_tokens: int,
    on_report: Callable[[ModelReport], None] = lambda _: None,
) -> list[ModelReport]:
    reports: list[ModelReport] = []

    def add(report: ModelReport) -> None:
        reports.append(report)
        on_report(report)

    async with AsyncExitStack() as stack:
        reached: list[tuple[Gateway, Server]] = []
        for upstream in settings.upstreams:
            records, alone = Records(), settings.model_copy(update={"upstreams": [upstream]})
            pipeline = await stack.enter_async_context(open_pipeline(alone, records))
            [server] = pipeline.pool.servers
            try:
                await server.check()
                reached.append((Gateway(pipeline, records), server))
            except GatewayError as error:
                add(ModelReport(server.url, None, error=error.message))
        job = _Job(conversations, max_tokens, {name for _, server in reached for name in server.cards})
        for gateway, server in reached:
            if not server.cards:
                add(ModelReport(server.url, None, error="vLLM lists no model."))
            for card in server.cards.values():
                report = ModelReport(server.url, card.name)
                try:
                    await _verify_model(report, job, gateway, server, card)
                except GatewayError as error:
                    report.error = error.message
                add(report)
    return reports


async def _verify_model(report: ModelReport, job: _Job, gateway: Gateway, server: Server, card: Card) -> None:
    settings = gateway.pipeline.settings
    direct = Direct(server, card.name, settings.timeouts.first_token)
    if not await _generates(direct):
        report.skipped = "It has no /v1/completions, so it is no chat model."
        return
    base = server.cards.get(card.parent or "", card)  # a LoRA adapter has its parent's tokenizer
    # The catalog sets a wrong tokenizer aside, and that is the very fault to be shown.
    try:
        target = await gateway.pipeline.catalog.resolve(card.name, _LOADING_SECONDS)
    except GatewayError:
        check = await _check_unused_tokenizer(settings, base, direct)
        if check.verdict != "fault":
            raise
        report.checks["tokenizer"] = check
        return
    model = target.model
    report.profile, report.profile_reason = model.profile.name, model.profile_reason
    report.route = "chat" if model.takes_chat_route else "token"
    checking = check_tokenizer(model, direct) if model.vocabulary else _check_unused_tokenizer(settings, base, direct)
    report.checks["tokenizer"] = await checking
    if report.checks["tokenizer"].verdict == "fault":
        return  # nothing else would mean anything
    if model.vocabulary and not model.lacks_template:
        report.checks["stops"] = check_stops(model)
        report.departures = await text_prompt_departures(model, direct)

    slots = asyncio.Semaphore(_AT_ONCE)

    async def run(conversation: Conversation, target: Target) -> ConversationReport:
        async with slots:
            return await check_conversation(conversation, job.max_tokens, target, gateway, direct)

    chosen = [(conversation, _target_of(conversation, target, job, gateway)) for conversation in job.conversations]
    report.conversations = await asyncio.gather(*(run(c, target) for c, target in chosen if target))


async def _generates(direct: Direct) -> bool:
    try:
        await direct.complete({"prompt": "Hello", "max_tokens": 1, "temperature": 0})
    except GatewayError as error:
        if is_refusal(error) and (error.status != 400 or "not support" in error.message):
            return False
        raise
    return True


async def _check_unused_tokenizer(settings: Settings, card: Card, direct: Direct) -> Check:
    library, own = ProfileLibrary(settings.profile_dirs), settings.for_model(card.name, card.root)
    try:
        model = await asyncio.to_thread(load_model, card.root, own, library, card.name)
    except SetupError as error:
        return Check("skipped", message=f"The gateway has no tokenizer: {error}")
    return await check_tokenizer(model, direct)


def _target_of(conversation: Conversation, own: Target, job: _Job, gateway: Gateway) -> Target | None:
    """A request that names a served model or an alias is for that model alone. Any other is for all."""
    name = str(conversation.request.get("model"))
    if named := gateway.pipeline.catalog.targets.get(name):
        return named if named.served_name == own.served_name else None
    is_known = name in gateway.pipeline.settings.aliases or {name, name.rpartition(":")[0]} & job.served_names
    return None if is_known else own
