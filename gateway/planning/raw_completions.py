"""A profile's defaults for a raw /v1/completions request, so that it agrees with chat."""

from gateway.core.names import Change
from gateway.core.turn import Json
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.planning.defaults import sampling_defaults
from gateway.vllm.relayed import prompts_in, stop_fields

_TAIL_TOKENS = 32


def completion_defaults(body: Json, served: ServedModel) -> tuple[Json, set[Change]]:
    """The values for what the request leaves out, and the names of these changes."""
    model, prompts = served.model, prompts_in(body)
    has_own_stops = body.get("stop") and body.get("skip_special_tokens") is not None
    filled = {} if has_own_stops else stop_fields(body, model.vocabulary, model.stop_texts)
    changes = {Change.STOP_TOKENS_ADDED} if filled.keys() - {"ignore_eos"} else set()
    for name in ("max_tokens", "stop"):
        if body.get(name) is None and name not in filled and (value := served.default(name)) is not None:
            filled[name] = value
            changes.add(Change.REQUEST_DEFAULTS)
    if body.get("skip_special_tokens") is None:
        filled["skip_special_tokens"] = False
        changes.add(Change.SPECIAL_TOKENS_KEPT)
    if body.get("add_special_tokens") is None and prompts and all(_is_rendered(prompt, model) for prompt in prompts):
        filled["add_special_tokens"] = False
        changes.add(Change.SECOND_BOS_AVOIDED)
    start = model.start_after(_ending(prompts[0], model) if prompts else "")
    if sampling := sampling_defaults(body, served, start.state):
        changes.add(Change.SAMPLING_DEFAULTS)
    return filled | sampling, changes


def _is_rendered(prompt: object, model: LoadedModel) -> bool:
    bos = model.checkpoint.named_tokens.get("bos_token")
    return bool(bos and isinstance(prompt, str) and prompt.startswith(bos))


def _ending(prompt: object, model: LoadedModel) -> str:
    if isinstance(prompt, list) and model.vocabulary:
        return model.vocabulary.tokenizer.decode(
            [n for n in prompt[-_TAIL_TOKENS:] if isinstance(n, int) and 0 <= n < 2**31]
        )
    return prompt[-200:] if isinstance(prompt, str) else ""
