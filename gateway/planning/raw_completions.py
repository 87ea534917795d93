"""A profile's defaults for a raw /v1/completions request, so that it agrees with chat."""

from gateway.core.changes import Change
from gateway.core.turn import Json
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.parsing.machine import start_after
from gateway.planning.defaults import apply_sampling_defaults, operator_default

_TAIL_TOKENS = 32


def fill_completion(body: Json, served: ServedModel, changes: set[str]) -> None:
    """Only what the request leaves out is filled in."""
    model = served.model
    prompts = _prompts(body.get("prompt"))
    if not (body.get("stop") and body.get("skip_special_tokens") is not None):
        _add_stops(body, model, changes)
    for name in ("max_tokens", "stop"):
        if body.get(name) is None and (value := operator_default(served.defaults, name)) is not None:
            body[name] = value
            changes.add(Change.REQUEST_DEFAULTS)
    if body.get("skip_special_tokens") is None:
        body["skip_special_tokens"] = False
        changes.add(Change.SPECIAL_TOKENS_KEPT)
    if body.get("add_special_tokens") is None and prompts and all(_is_rendered(prompt, model) for prompt in prompts):
        body["add_special_tokens"] = False
        changes.add(Change.SECOND_BOS_AVOIDED)
    tail = model.renderer.tail(_ending(prompts[0], model)) if prompts else ""
    apply_sampling_defaults(body, served, start_after(model.syntax, tail).state, changes)


def _prompts(prompt: object) -> list[object]:
    is_batch = isinstance(prompt, list) and not (prompt and isinstance(prompt[0], int))
    return prompt if isinstance(prompt, list) and is_batch else [prompt]


def _add_stops(body: Json, model: LoadedModel, changes: set[str]) -> None:
    if body.get("stop_token_ids") is not None or body.get("ignore_eos"):
        return
    if not (vocabulary := model.vocabulary):
        if model.stop_texts and not body.get("stop"):
            body["stop"] = model.stop_texts
            changes.add(Change.STOP_TOKENS_ADDED)
        return
    # vLLM drops a stop token before it looks for stop strings, which would hide a string that ends with one.
    stop = body.get("stop") or []
    strings = [stop] if isinstance(stop, str) else stop
    ending = {n for n in vocabulary.stop_ids if any(s.endswith(vocabulary.tokenizer.decode([n])) for s in strings)}
    if stop_ids := [n for n in vocabulary.stop_ids if n not in ending]:
        body["stop_token_ids"] = stop_ids
        changes.add(Change.STOP_TOKENS_ADDED)
    if vocabulary.overrides_eos:
        body["ignore_eos"] = True


def _is_rendered(prompt: object, model: LoadedModel) -> bool:
    bos = model.checkpoint.named_tokens.get("bos_token")
    return bool(bos and isinstance(prompt, str) and prompt.startswith(bos))


def _ending(prompt: object, model: LoadedModel) -> str:
    if isinstance(prompt, list) and model.vocabulary:
        return model.vocabulary.tokenizer.decode(
            [n for n in prompt[-_TAIL_TOKENS:] if isinstance(n, int) and 0 <= n < 2**31]
        )
    return prompt[-200:] if isinstance(prompt, str) else ""
