"""The request bodies that vLLM gets, on the token route and on the chat route."""

import json

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Json, NamedTool, Turn
from gateway.pipeline.catalog import Target
from gateway.profiles.schema import Calls
from gateway.prompting.conversation import build_conversation
from gateway.prompting.shield import Shield, unshield

_NO_SHIELD = Shield(())
_MOST_STOP_STRINGS = 4  # vLLM's limit
_LEAST_PROBE = 1_000_000  # characters
# Keeps calls in the history as calls, for a model whose call syntax only vLLM knows.
_SOME_CALL_SYNTAX = Calls(forms=["{object}"])


def completion_body(turn: Turn, target: Target, prompt_ids: list[int]) -> Json:
    body = _shared_body(turn, target)
    body |= {"prompt": prompt_ids, "max_tokens": _token_limit(turn, target, len(prompt_ids))}
    if turn.top_logprobs is not None:
        body |= {"logprobs": turn.top_logprobs, "return_tokens_as_token_ids": True}
    return body


def chat_body(turn: Turn, target: Target, template_arguments: Json) -> Json:
    model = target.model
    leaves_calls_to_vllm = bool(turn.tools) and not model.profile.calls
    profile = model.profile.model_copy(update={"calls": _SOME_CALL_SYNTAX}) if leaves_calls_to_vllm else model.profile
    conversation = build_conversation(turn, profile, _NO_SHIELD)
    for function in (call["function"] for message in conversation.messages for call in message.get("tool_calls", ())):
        if not isinstance(function["arguments"], str):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    body = _shared_body(turn, target) | {
        "messages": conversation.messages,
        "chat_template_kwargs": template_arguments | turn.template_kwargs,
        "continue_final_message": bool(turn.continue_final_message),
        "add_generation_prompt": not turn.continue_final_message and turn.add_generation_prompt is not False,
        "spaces_between_special_tokens": False,
        "return_prompt_text": True,
    }
    if turn.max_tokens:
        body["max_tokens"] = min(turn.max_tokens, target.context_length or turn.max_tokens)
    if not model.vocabulary and model.stop_texts and not turn.sampling.get("ignore_eos"):
        body["stop"] = model.stop_texts[:_MOST_STOP_STRINGS]
    if turn.top_logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": turn.top_logprobs}
    if conversation.tools:
        body |= {"tools": conversation.tools, "tool_choice": _tool_choice(turn, leaves_calls_to_vllm)}
    return body


def _tool_choice(turn: Turn, left_to_vllm: bool) -> str | Json:
    if not left_to_vllm:
        return "auto" if turn.tool_choice == "auto" else "none"  # the gateway's own grammar does the forcing
    if isinstance(turn.tool_choice, NamedTool):
        return {"type": "function", "function": {"name": turn.tool_choice.name}}
    return turn.tool_choice


def _shared_body(turn: Turn, target: Target) -> Json:
    body = turn.sampling | {
        "model": target.served_name,
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_token_ids": True,
        "skip_special_tokens": False,
    }
    if (vocabulary := target.model.vocabulary) and not turn.sampling.get("ignore_eos"):
        body["stop_token_ids"] = list(dict.fromkeys([*vocabulary.stop_ids, *turn.sampling.get("stop_token_ids", ())]))
        if vocabulary.overrides_eos:
            body["ignore_eos"] = True
    return body


def _token_limit(turn: Turn, target: Target, prompt_tokens: int) -> int | None:
    if not target.context_length:
        return turn.max_tokens
    room = target.context_length - prompt_tokens
    if room < 1:
        raise _over_the_context(target, str(prompt_tokens))
    if turn.max_tokens and turn.max_tokens > room:
        turn.changes.add(Change.MAX_TOKENS_CLAMPED)
    return min(turn.max_tokens or room, room)


def refuse_far_too_long(text: str, target: Target) -> None:
    """Tokenizing megabytes only to refuse them would take seconds and gigabytes, so their start is tried first."""
    if not (context := target.context_length) or len(text) < 2 * (size := max(16 * context, _LEAST_PROBE)):
        return
    assert target.model.vocabulary
    # What follows a text changes only its last few tokens, so the whole has far more than half of these.
    if (least := len(target.model.vocabulary.tokenizer.encode(unshield(text[:size]))) // 2) > context:
        raise _over_the_context(target, f"more than {least}")


def _over_the_context(target: Target, tokens: str) -> InvalidRequest:
    return InvalidRequest(
        f"This model's maximum context length is {target.context_length} tokens, "
        f"and the prompt has {tokens}, which leaves no room for an answer. Shorten the messages.",
        param="messages",
        code="context_length_exceeded",
    )
