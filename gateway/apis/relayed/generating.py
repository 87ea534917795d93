"""The routes on which vLLM prompts a chat model in a way of its own."""

from typing import Any

from gateway.apis.exchange import Exchange
from gateway.apis.relayed import requests
from gateway.apis.relayed.base import Relayed
from gateway.core.names import Change
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.prompt.defusing import defuse
from gateway.upstream.transport import Body

_RENDERED = ("messages", "input", "state", "questions", "instructions", "documents", "chat_template_kwargs")


class _Templated(Relayed):
    """vLLM puts the request's text into the chat template, where a marker in it would forge a turn."""

    async def relay(self, exchange: Exchange, served: ServedModel, body: Body | None) -> None:
        assert isinstance(body, dict)
        defused = body | {name: _defused(body[name], served.model) for name in _RENDERED if name in body}
        if defused != body:
            exchange.record.changes |= {Change.MARKERS_BROKEN}
        await super().relay(exchange, served, defused)


def _defused(value: Any, model: LoadedModel) -> Any:
    if isinstance(value, list):
        return [_defused(item, model) for item in value]
    shielded = model.shield.value(value)
    # An assistant's reasoning and calls come with their markers, as vLLM gave them.
    is_answer = shielded != value and isinstance(value, dict) and value.get("role") == "assistant"
    return defuse(shielded, model.shield, rendered="", spared=_markers_within_a_turn(model) if is_answer else ())[0]


def _markers_within_a_turn(model: LoadedModel) -> tuple[str, ...]:
    profile, find = model.profile, model.shield.pattern.findall
    around = find("\n".join([*profile.output.turn_starts, *profile.stop_tokens]))
    return tuple(set(find("\n".join(profile.output_texts()))).difference(around))


class Decisions(_Templated):
    api = "decisions"
    path = "/v1/decisions"
    shapes = (requests.DecisionRequest,)
    counted = ("input", "questions")


class SystemOne(_Templated):
    api = "decisions"
    path = "/v1/systemone"
    shapes = (requests.SystemOneRequest,)
    counted = ("images", "audio", "videos")


class GenerativeScoring(Relayed):
    api = "score"
    path = "/generative_scoring"
    shapes = (requests.GenerativeScoringRequest,)
    counted = ("items",)


class ChatBatch(_Templated):
    api = "chat_batch"
    path = "/v1/chat/completions/batch"
    shapes = (requests.ChatBatchRequest,)
    counted = ("messages",)
