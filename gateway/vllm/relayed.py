"""Requests that clients write in vLLM's own terms, such as raw completions, and its answers to them."""

from collections.abc import Sequence

import orjson

from gateway.core.errors import broken
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.vllm import refusals
from gateway.vllm.backend import TokenFacts

_FINISH_REASONS = ("stop", "length", "repetition")


def is_token_ids(prompt: object) -> bool:
    return isinstance(prompt, list) and bool(prompt) and isinstance(prompt[0], int)


def prompts_in(body: Json) -> list[object]:
    prompt = body.get("prompt")
    return prompt if isinstance(prompt, list) and not is_token_ids(prompt) else [prompt]


def stop_fields(body: Json, tokens: TokenFacts | None, stop_texts: Sequence[str]) -> Json:
    """What a completion lacks to stop where the model's turn ends."""
    if body.get("stop_token_ids") is not None or body.get("ignore_eos"):
        return {}
    if not tokens:
        return {"stop": stop_texts} if stop_texts and not body.get("stop") else {}
    # vLLM drops a stop token before it looks for stop strings, which would hide a string that ends with one.
    stop = body.get("stop") or []
    strings = [stop] if isinstance(stop, str) else stop
    ending = {n for n in tokens.stop_ids if any(s.endswith(tokens.tokenizer.decode([n])) for s in strings)}
    stop_ids = [n for n in tokens.stop_ids if n not in ending]
    fields: Json = {"stop_token_ids": stop_ids} if stop_ids else {}
    return fields | {"ignore_eos": True} if tokens.overrides_eos else fields


def read_answer(data: bytes) -> Json:
    try:
        answer = orjson.loads(data)
    except ValueError:
        answer = None
    if not isinstance(answer, dict):
        raise broken("sent an answer that is not a JSON object")
    if answer.get("error"):
        raise refusals.from_payload(answer)
    return answer


def note_usage(answer: Json, record: Record) -> None:
    if usage := answer.get("usage"):
        record.usage.prompt_tokens = usage.get("prompt_tokens") or usage.get("input_tokens") or 0
        record.usage.completion_tokens = usage.get("completion_tokens") or usage.get("output_tokens") or 0
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
        record.usage.cached_tokens = details.get("cached_tokens")


def check_finished(choices: object) -> None:
    if not (choices and isinstance(choices, list) and all(isinstance(choice, dict) for choice in choices)):
        raise broken("sent an answer with no choices")
    if any(choice.get("finish_reason") not in _FINISH_REASONS for choice in choices):
        raise broken("gave the answer up before it was finished")


def note_completion(answer: Json, record: Record) -> None:
    if not record.reply_id and isinstance(answer.get("id"), str):
        record.reply_id = answer["id"]
    for choice in answer.get("choices", ()):
        if choice.get("finish_reason") in _FINISH_REASONS:
            record.finish_reasons.append(choice["finish_reason"])
    note_usage(answer, record)
