"""From a Turn to the exact request that vLLM gets. No I/O."""

from dataclasses import dataclass

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest
from gateway.core.prompt import Prompt
from gateway.core.turn import Json, NamedTool, Tool, Turn
from gateway.parsing.machine import Start, start_after
from gateway.pipeline.catalog import Target
from gateway.pipeline.defaults import (
    apply_request_defaults,
    apply_sampling_defaults,
    skipped_thought,
    template_arguments,
)
from gateway.pipeline.model import Model
from gateway.pipeline.tasks import tame_background_task
from gateway.prompting.shield import unshield
from gateway.settings import Settings


@dataclass(frozen=True, slots=True)
class Plan:
    turn: Turn  # with its defaults filled in
    target: Target
    prompt: Prompt  # on the chat route only an estimate, with no ids
    start: Start
    tools: dict[str, Tool]  # that the model may call
    path: str
    body: Json  # of the first request of the first choice


def make_plan(turn: Turn, target: Target, settings: Settings) -> Plan:
    """Changes the turn in place, and names each change in `turn.changes`."""
    model = target.model
    if not turn.messages:
        raise InvalidRequest("At least one message is needed.", param="messages")
    if settings.background_tasks:
        tame_background_task(turn)
    apply_request_defaults(turn, target)
    _settle_continuation(turn)
    tools = _callable_tools(turn, model)
    arguments = template_arguments(turn, target)

    text = model.renderer.render(turn, arguments.values)
    tail = model.renderer.tail(text)
    start = start_after(model.syntax, tail)
    if arguments.thinking is False and not model.has_thinking_switch and (skip := skipped_thought(model, start.state)):
        text, tail = text + skip, tail + model.syntax.markers.mark(skip)
        start = start_after(model.syntax, tail)
    apply_sampling_defaults(turn.sampling, target, start.state, turn.changes)

    assert model.vocabulary
    prompt = Prompt(unshield(text), model.vocabulary.encoder.encode(text), tail)
    return Plan(turn, target, prompt, start, tools, "/v1/completions", _completion_body(turn, target, prompt))


def _settle_continuation(turn: Turn) -> None:
    last = turn.messages[-1]
    if turn.continue_final_message and turn.add_generation_prompt:
        raise InvalidRequest(
            "continue_final_message and add_generation_prompt cannot both be true.", param="continue_final_message"
        )
    unsaid = turn.continue_final_message is None and turn.add_generation_prompt is None
    if unsaid and last.role == "assistant" and last.text and not last.tool_calls:
        turn.continue_final_message = True
        turn.changes.add(Change.FINAL_MESSAGE_CONTINUED)


def _callable_tools(turn: Turn, model: Model) -> dict[str, Tool]:
    tools = {tool.name: tool for tool in turn.tools}
    if isinstance(turn.tool_choice, NamedTool) and turn.tool_choice.name not in tools:
        raise InvalidRequest(
            f"tool_choice names {turn.tool_choice.name!r}, which is not in `tools`.", param="tool_choice"
        )
    if turn.must_call and not tools:
        raise InvalidRequest("tool_choice asks for a call, but there are no `tools`.", param="tool_choice")
    if tools and not model.profile.calls:
        if turn.must_call:
            message = (
                f"tool_choice asks for a call, but this model's profile ({model.profile.name}) has no tool syntax."
            )
            raise InvalidRequest(message, param="tool_choice")
        turn.tools = []
        turn.changes.add(Change.TOOLS_LEFT_OUT)
    return tools if turn.tools and turn.tool_choice != "none" else {}


def _token_limit(turn: Turn, target: Target, prompt_tokens: int) -> int | None:
    if not target.context_length:
        return turn.max_tokens
    room = target.context_length - prompt_tokens
    if room < 1:
        raise InvalidRequest(
            f"This model's maximum context length is {target.context_length} tokens, "
            f"and the prompt has {prompt_tokens}, which leaves no room for an answer. Shorten the messages.",
            param="messages",
            code="context_length_exceeded",
        )
    if turn.max_tokens and turn.max_tokens > room:
        turn.changes.add(Change.MAX_TOKENS_CLAMPED)
    return min(turn.max_tokens or room, room)


def _completion_body(turn: Turn, target: Target, prompt: Prompt) -> Json:
    vocabulary = target.model.vocabulary
    assert vocabulary
    body = turn.sampling | {
        "model": target.served_name,
        "prompt": prompt.token_ids,
        "max_tokens": _token_limit(turn, target, len(prompt.token_ids)),
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_token_ids": True,
        "skip_special_tokens": False,
    }
    if not turn.sampling.get("ignore_eos"):
        body["stop_token_ids"] = list(dict.fromkeys([*vocabulary.stop_ids, *turn.sampling.get("stop_token_ids", ())]))
        if vocabulary.overrides_eos:
            body["ignore_eos"] = True
    if turn.top_logprobs is not None:
        body |= {"logprobs": turn.top_logprobs, "return_tokens_as_token_ids": True}
    return body
