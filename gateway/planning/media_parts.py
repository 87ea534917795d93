"""A request's images, audio and video, as vLLM takes them beside token ids."""

from collections import Counter
from dataclasses import replace

from gateway.core.turn import Json, Media, Turn
from gateway.models.served import ServedModel
from gateway.planning.plan import TokenPlan
from gateway.profiles.schema import Sampling
from gateway.prompt.history import normalize

# The fields that the generate endpoint takes in the request itself. It does not read the last two.
BESIDE_SAMPLING = ("cache_salt", "priority", "kv_transfer_params", "ec_transfer_params", "user", "length_penalty")
_SAMPLING = (
    *Sampling.model_fields,
    *("seed", "min_tokens", "logit_bias", "stop_token_ids", "ignore_eos", "allowed_token_ids", "bad_words"),
    *("structured_outputs", "repetition_detection", "stream_interval", "vllm_xargs"),
)
_KNOWN = frozenset([*BESIDE_SAMPLING, *_SAMPLING])


def media_for_token_route(turn: Turn, served: ServedModel) -> list[Media] | None:
    """In the order of the prompt, which repairs can change. None if only the chat route can take the request."""
    kinds = {part.kind for message in turn.messages for part in message.parts if isinstance(part, Media)}
    if not (
        kinds <= served.model.facts.placeholders.keys() and served.server.takes_media and turn.sampling.keys() <= _KNOWN
    ):
        return None
    messages = normalize(replace(turn, changes=set()), served.model.profile)
    media = [part for message in messages for part in message.parts if isinstance(part, Media)]
    return media if all(url_of(item) for item in media) else None


def content_part(item: Media) -> Json:
    part = {"type": f"{item.kind}_url", "url": url_of(item)}
    return part | {"uuid": uuid} if (uuid := item.part.get("uuid")) else part


def url_of(item: Media) -> str | None:
    source = item.part.get(item.part["type"])
    if isinstance(source, dict) and item.part["type"] == "input_audio":
        data, form = source.get("data"), source.get("format")
        return f"data:audio/{form};base64,{data}" if isinstance(data, str) and isinstance(form, str) else None
    url = source.get("url") if isinstance(source, dict) else source
    return url if isinstance(url, str) else None


def has_a_place_for_each(plan: TokenPlan, media: list[Media]) -> bool:
    """If not, vLLM would decode the prompt to look for them, and so make control tokens of request text."""
    placeholders, ids = plan.served.model.facts.placeholders, plan.prompt.token_ids
    expected = sum((placeholders[item.kind] for item in media), Counter[str]())
    return all(ids.count(plan.vocabulary.controls[token]) == count for token, count in expected.items())
