"""The routes on which vLLM prompts a chat model in a way of its own."""

from typing import Any

from gateway.apis.exchange import Exchange
from gateway.apis.relayed import requests
from gateway.apis.relayed.base import Relayed
from gateway.core.names import Change
from gateway.models.served import ServedModel
from gateway.prompt.defusing import defuse
from gateway.prompt.shield import Shield
from gateway.upstream.transport import Body

_RENDERED = ("messages", "input", "state", "questions", "instructions", "documents", "chat_template_kwargs")


class _Templated(Relayed):
    """vLLM puts the request's text into the chat template, where a marker in it would forge a turn."""

    async def relay(self, exchange: Exchange, served: ServedModel, body: Body | None) -> None:
        assert isinstance(body, dict)
        defused = body | {name: _defused(body[name], served.model.shield) for name in _RENDERED if name in body}
        if defused != body:
            exchange.record.changes |= {Change.MARKERS_BROKEN}
        await super().relay(exchange, served, defused)


def _defused(value: Any, shield: Shield) -> Any:
    if isinstance(value, list):
        return [_defused(item, shield) for item in value]
    if isinstance(value, dict) and value.get("role") == "assistant":
        return value  # its reasoning and calls come with their markers, as vLLM gave them
    return defuse(shield.value(value), shield, rendered="")[0]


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
