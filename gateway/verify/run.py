"""Verifying every model on every upstream. Replicas are taken one by one, since any of them may be set up wrongly."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from gateway.checkpoint.files import load_checkpoint
from gateway.core.errors import GatewayError, SetupError
from gateway.core.turn import Json
from gateway.models.checkup.examine import examine, examine_checkpoint
from gateway.models.checkup.findings import Finding
from gateway.models.loading import load_model
from gateway.models.served import ServedModel
from gateway.pipeline import open_pipeline
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Settings
from gateway.upstream.replica import Replica
from gateway.verify.clients import Gateway, Records
from gateway.verify.conversation_checks import check_conversation
from gateway.verify.conversations import BUILT_IN, SampleConversation
from gateway.verify.findings import Check, ConversationReport, ModelReport
from gateway.verify.media import IMAGE, takes_images
from gateway.verify.syntax import check_syntax
from gateway.verify.vocabulary import check_stops, check_tokenizer, text_prompt_departures
from gateway.vllm.direct import Direct, is_refusal
from gateway.vllm.refusals import Cause
from gateway.vllm.server import ListedModel

_AT_ONCE = 8  # conversations
_LOADING_SECONDS = 600


@dataclass(frozen=True, slots=True)
class _Job:
    conversations: Sequence[SampleConversation]
    max_tokens: int
    served_names: set[str]  # on all upstreams


async def verify(
    settings: Settings,
    conversations: Sequence[SampleConversation],
    max_tokens: int,
    on_report: Callable[[ModelReport], None] = lambda _: None,
) -> list[ModelReport]:
    reports: list[ModelReport] = []

    def add(report: ModelReport) -> None:
        reports.append(report)
        on_report(report)

    async with AsyncExitStack() as stack:
        reached: list[tuple[Gateway, Replica]] = []
        for upstream in settings.upstreams:
            records, alone = Records(), settings.model_copy(update={"upstreams": [upstream]})
            pipeline = await stack.enter_async_context(open_pipeline(alone, records))
            [replica] = pipeline.pool.replicas
            try:
                await pipeline.pool.check(replica)
                reached.append((Gateway(pipeline, records), replica))
            except GatewayError as error:
                add(ModelReport(replica.url, None, error=error.message))
        job = _Job(conversations, max_tokens, {name for _, replica in reached for name in replica.models})
        for gateway, replica in reached:
            if not replica.models:
                add(ModelReport(replica.url, None, error="vLLM lists no model."))
            for listed in replica.models.values():
                report = ModelReport(replica.url, listed.name)
                try:
                    await _verify_model(report, job, gateway, replica, listed)
                except GatewayError as error:
                    report.error = error.message
                add(report)
    return reports


async def _verify_model(
    report: ModelReport, job: _Job, gateway: Gateway, replica: Replica, listed: ListedModel
) -> None:
    settings = gateway.pipeline.settings

    async def post(path: str, body: Json) -> bytes:
        return (await replica.fetch(path, body, {}, settings.timeouts.first_token)).data

    direct = Direct(post, listed.name)
    if not await _generates(direct):
        report.skipped = "It has no /v1/completions, so it is no chat model."
        return
    base = replica.parent_of(listed)  # a LoRA adapter has its parent's tokenizer
    # The catalog sets a wrong tokenizer aside, and that is the very fault to be shown.
    try:
        served = await gateway.pipeline.catalog.resolve(listed.name, _LOADING_SECONDS)
    except GatewayError:
        report.findings = await asyncio.to_thread(_examine_unserved, settings, base)
        check = await _check_unused_tokenizer(settings, base, direct)
        if check.verdict == "fault":
            report.checks["tokenizer"] = check
        elif not any(finding.harms_clients for finding in report.findings):
            raise
        return
    model = served.model
    report.profile, report.profile_reason = model.profile.name, model.profile_reason
    report.route = "chat" if model.takes_chat_route and not served.server.gives_prompt_ids else "token"
    if model.vocabulary:
        report.checks["tokenizer"] = await check_tokenizer(model, model.vocabulary, direct)
    else:
        report.checks["tokenizer"] = await _check_unused_tokenizer(settings, base, direct)
    own = settings.for_model(listed.name, listed.root, base.name, base.root)
    vllm_renders = model.takes_chat_route and await _chats(direct)
    try:
        if model.vocabulary:
            report.findings = await asyncio.to_thread(examine, model, own, vllm_renders=vllm_renders)
        else:
            found = await asyncio.to_thread(_examine_unserved, settings, base)
            report.findings = [each for each in found if not (vllm_renders and each.cause == "no_template")]
    except SetupError as error:
        report.error = f"The checkpoint could not be examined: {error}"
    if report.checks["tokenizer"].verdict == "fault":
        return  # nothing else would mean anything
    if model.vocabulary and not model.lacks_template:
        report.checks["syntax"] = check_syntax(model)
        report.checks["stops"] = check_stops(model, model.vocabulary)
        report.departures = await text_prompt_departures(model, direct)

    slots = asyncio.Semaphore(_AT_ONCE)

    async def run(conversation: SampleConversation, served: ServedModel) -> ConversationReport:
        async with slots:
            return await check_conversation(conversation, job.max_tokens, served, gateway, direct)

    conversations = list(job.conversations)
    if conversations == BUILT_IN and await takes_images(model, direct):
        conversations.append(IMAGE)
    chosen = [(conversation, _model_for(conversation, served, job, gateway)) for conversation in conversations]
    report.conversations = await asyncio.gather(*(run(c, served) for c, served in chosen if served))


async def _generates(direct: Direct) -> bool:
    try:
        await direct.complete({"prompt": "Hello", "max_tokens": 1, "temperature": 0})
    except GatewayError as error:
        if is_refusal(error) and (error.status != 400 or Cause.ROUTE_NOT_SUPPORTED.explains(error)):
            return False
        raise
    return True


async def _chats(direct: Direct) -> bool:
    try:
        await direct.chat({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1})
    except GatewayError as error:
        if is_refusal(error):
            return False
        raise
    return True


def _examine_unserved(settings: Settings, listed: ListedModel) -> list[Finding]:
    own = settings.for_model(listed.name, listed.root)
    try:
        checkpoint = load_checkpoint(own.tokenizer or listed.root, own.tokenizer_revision)
        names = [listed.root, listed.name]
        return examine_checkpoint(names, checkpoint, own, ProfileLibrary(settings.profile_dirs)).findings
    except SetupError:
        return []


async def _check_unused_tokenizer(settings: Settings, listed: ListedModel, direct: Direct) -> Check:
    library, own = ProfileLibrary(settings.profile_dirs), settings.for_model(listed.name, listed.root)
    try:
        model = await asyncio.to_thread(load_model, listed.root, own, library, listed.name)
    except SetupError as error:
        return Check("skipped", message=f"The gateway has no tokenizer: {error}")
    return await check_tokenizer(model, model.vocabulary, direct) if model.vocabulary else Check("skipped")


def _model_for(conversation: SampleConversation, own: ServedModel, job: _Job, gateway: Gateway) -> ServedModel | None:
    """A request that names a served model or an alias is for that model alone. Any other is for all."""
    name = str(conversation.request.get("model"))
    if named := gateway.pipeline.catalog.models.get(name):
        return named if named.upstream_name == own.upstream_name else None
    is_known = name in gateway.pipeline.settings.aliases or {name, name.rpartition(":")[0]} & job.served_names
    return None if is_known else own
