"""--dry-run: the first prompts, and every row that could not be sent."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gateway.apis.chat.decode import decode_chat
from gateway.batch.client import Client
from gateway.batch.forms import CHAT, OpenAIForm, Request
from gateway.batch.job import Job
from gateway.core.errors import GatewayError
from gateway.core.record import Record
from gateway.models.loading import load_model
from gateway.models.served import ServedModel
from gateway.pipeline import open_pipeline
from gateway.planning.plan import Plan, TokenPlan
from gateway.planning.planner import make_plan
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Settings

log = logging.getLogger(__name__)

_SHOWN = 3


@dataclass(slots=True)
class Sample:
    place: str
    request: Request
    plan: Plan | GatewayError | None = None


def survey(job: Job, settings: Settings) -> tuple[list[Sample], int]:
    """The first rows that can be sent, and how many cannot."""
    samples: list[Sample] = []
    bad = 0
    for row in job.spool:
        try:
            if (request := job.form.request(row)).path == CHAT:
                decode_chat(request.body, settings)
        except GatewayError as error:
            log.warning("%s, %s: %s", job.spool.name, row.place, error.message)
            bad += 1
        else:
            if len(samples) < _SHOWN:
                samples.append(Sample(row.place, request))
    return samples, bad


def plan_locally(samples: Sequence[Sample], settings: Settings, source: str) -> None:
    own = settings.for_model(source)
    model = load_model(source, own, ProfileLibrary(settings.profile_dirs))
    served = ServedModel(source, source, model, None, (settings.defaults, own.defaults))
    for sample in _chats(samples):
        try:
            sample.plan = make_plan(decode_chat(sample.request.body, settings).turn, served, settings)
        except GatewayError as error:
            sample.plan = error


async def plan_with_upstream(samples: Sequence[Sample], settings: Settings, job: Job) -> None:
    async with open_pipeline(settings) as pipeline:
        client = Client(pipeline, job.options.model)
        await client.connect(rows_name_models=isinstance(job.form, OpenAIForm))
        for sample in _chats(samples):
            try:
                sample.plan = await client.plan(sample.request, Record("batch"))
            except GatewayError as error:
                sample.plan = error


def _chats(samples: Sequence[Sample]) -> Iterator[Sample]:
    return (sample for sample in samples if sample.request.path == CHAT)


def shown(sample: Sample) -> str:
    plan, body = sample.plan, sample.request.body
    if isinstance(plan, GatewayError):
        return f"--- {sample.place} would fail: {plan.message}"
    if isinstance(plan, TokenPlan):
        return f"--- {sample.place}, {len(plan.prompt.token_ids)} tokens\n{plan.prompt.text}"
    if sample.request.path != CHAT:
        return f"--- {sample.place}\n{_as_text(body)}"
    messages = [f"[{message['role']}]\n{_as_text(message.get('content') or message)}" for message in body["messages"]]
    return "\n".join([f"--- {sample.place}", *messages])


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
