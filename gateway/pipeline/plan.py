"""From a Turn to the exact request that vLLM gets. No I/O."""

from dataclasses import dataclass, replace

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest
from gateway.core.prompt import Prompt
from gateway.core.turn import Json, NamedTool, Tool, Turn
from gateway.parsing.machine import Start, start_after
from gateway.pipeline.bodies import chat_body, completion_body, refuse_far_too_long
from gateway.pipeline.catalog import Target
from gateway.pipeline.defaults import (
    apply_request_defaults,
    apply_sampling_defaults,
    skipped_thought,
    template_arguments,
)
from gateway.pipeline.model import Model
from gateway.pipeline.tasks import tame_background_task
from gateway.prompting.grammar.turn import constrained_field, constrains_answer, structured_outputs
from gateway.prompting.shield import unshield
from gateway.settings import Settings

TOKEN_ROUTE = "/v1/completions"
CHAT_ROUTE = "/v1/chat/completions"
# Tokens per chunk when no client is watching. vLLM and the gateway both pay mostly by the chunk, and a stop string
# wastes at most this many.
_UNSTREAMED_INTERVAL = 8


@dataclass(frozen=True, slots=True)
class Plan:
    turn: Turn  # with its defaults filled in
    target: Target
    prompt: Prompt  # on the chat route an estimate, whose ids come with vLLM's first chunk
    start: Start
    tools: dict[str, Tool]  # that the model may call
    path: str
    body: Json  # of the first request of the first choice
    constrained_by: str | None = None  # the request field that a grammar enforces

    @property
    def has_answer_grammar(self) -> bool:
        return self.constrained_by is not None and constrains_answer(self.turn)


def make_plan(turn: Turn, target: Target, settings: Settings) -> Plan:
    """Changes the turn in place, and names each change in `turn.changes`."""
    if not turn.messages:
        raise InvalidRequest("At least one message is needed.", param="messages")
    if turn.answer_schema is not None and turn.sampling.get("structured_outputs"):
        raise InvalidRequest("response_format and structured_outputs cannot both be set.", param="structured_outputs")
    if turn.sampling.get("structured_outputs", {}).get("structural_tag") and (field := constrained_field(turn)):
        raise InvalidRequest(f"A structural_tag leaves no way to enforce `{field}`.", param="structured_outputs")
    if settings.background_tasks:
        tame_background_task(turn)
    apply_request_defaults(turn, target)
    _settle_continuation(turn)
    # A request's own template, where the operator allows one, is vLLM's to render.
    if target.model.takes_chat_route or turn.has_media or "chat_template" in turn.sampling:
        return _plan_chat_route(turn, target)
    return _plan_token_route(turn, target)


def _plan_token_route(turn: Turn, target: Target) -> Plan:
    model = target.model
    assert model.vocabulary
    tools = _callable_tools(turn, model, serves_tools=bool(model.profile.calls))
    arguments = template_arguments(turn, target)
    text = model.renderer.render(turn, arguments.values)
    tail = model.renderer.tail(text)
    start = start_after(model.syntax, tail)
    if arguments.thinking is False and not model.has_thinking_switch and (skip := skipped_thought(model, start.state)):
        text, tail = text + skip, tail + model.syntax.markers.mark(skip)
        start = start_after(model.syntax, tail)
    apply_sampling_defaults(turn.sampling, target, start.state, turn.changes)

    refuse_far_too_long(text, target)
    prompt = Prompt(unshield(text), model.vocabulary.encoder.encode(text), tail)
    if not prompt.token_ids:
        raise InvalidRequest("The model's chat template made an empty prompt of these messages.", param="messages")
    body = completion_body(turn, target, prompt.token_ids)
    if field := constrained_field(turn):
        body["structured_outputs"] = structured_outputs(turn, model.profile, model.syntax.markers, start.state)
        if _may_think(model, start):
            del body["structured_outputs"]  # it was built to show its faults now, and comes after the thought
    if not (turn.stream or field or turn.thinking_budget is not None or turn.top_logprobs is not None):
        body.setdefault("stream_interval", _UNSTREAMED_INTERVAL)
    return Plan(turn, target, prompt, start, tools, TOKEN_ROUTE, body, field)


def _plan_chat_route(turn: Turn, target: Target) -> Plan:
    model = target.model
    turn.changes.add(Change.CHAT_ROUTE)
    if turn.thinking_budget is not None and model.thinks:
        turn.changes.add(Change.FIELDS_IGNORED)
    # A vLLM with a tool parser may know a call syntax that no profile does.
    template_takes_tools = not model.checkpoint.template or model.renderer.reads("tools")
    tools = _callable_tools(turn, model, serves_tools=bool(model.profile.calls) or template_takes_tools)
    # vLLM enforces the tools whose syntax only it knows, and a call that it must make needs no other grammar.
    own_part = turn if model.profile.calls else replace(turn, tools=[], tool_choice="auto")
    field = constrained_field(own_part) if model.profile.calls or not turn.must_call else None
    if field in ("tools", "tool_choice") and not turn.must_call and turn.answer_schema is None and model.thinks:
        field = None  # not worth the thought that it would cost
        turn.changes.add(Change.FIELDS_IGNORED)
    if field and model.has_thinking_switch:
        # One request cannot both leave a thought free and be sure of its grammar.
        switches = model.profile.thinking.enable.keys() if model.profile.thinking else ()
        turn.template_kwargs = {key: value for key, value in turn.template_kwargs.items() if key not in switches}
        turn.thinking = False
    arguments = template_arguments(turn, target)
    prompt = _estimate_prompt(turn, model, arguments.values)
    start = start_after(model.syntax, prompt.tail)
    apply_sampling_defaults(turn.sampling, target, start.state, turn.changes)
    body = chat_body(turn, target, arguments.values)
    if field:
        state = "content" if model.syntax.states[start.state].part else start.state
        body["structured_outputs"] = structured_outputs(own_part, model.profile, model.syntax.markers, state)
        if model.profile.calls and "tools" in body:
            body["tool_choice"] = "none"  # else vLLM's tool parser would put its own grammar in place of this one
    return Plan(turn, target, prompt, start, tools, CHAT_ROUTE, body, field)


def _estimate_prompt(turn: Turn, model: Model, arguments: Json) -> Prompt:
    """How the prompt will end, as far as the gateway's copy of the template can tell."""
    text_only = [replace(message, parts=(message.text,)) for message in turn.messages]
    try:
        text = model.renderer.render(replace(turn, messages=text_only, changes=set()), arguments)
    except InvalidRequest as error:
        if error.param != "messages":
            raise
        text = ""  # vLLM's template has the last word
    return Prompt(unshield(text), [], model.renderer.tail(text))


def _may_think(model: Model, start: Start) -> bool:
    return model.thinks and model.syntax.may_think(start.state)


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


def _callable_tools(turn: Turn, model: Model, serves_tools: bool) -> dict[str, Tool]:
    tools = {tool.name: tool for tool in turn.tools}
    if isinstance(turn.tool_choice, NamedTool) and turn.tool_choice.name not in tools:
        name = turn.tool_choice.name[:200]
        raise InvalidRequest(f"tool_choice names {name!r}, which is not in `tools`.", param="tool_choice")
    if turn.must_call and not tools:
        raise InvalidRequest("tool_choice asks for a call, but there are no `tools`.", param="tool_choice")
    if tools and not serves_tools:
        if turn.must_call:
            message = (
                f"tool_choice asks for a call, but this model's profile, {model.profile.name}, has no tool syntax."
            )
            raise InvalidRequest(message, param="tool_choice")
        turn.tools = []
        turn.changes.add(Change.TOOLS_LEFT_OUT)
    return tools if turn.tools and turn.tool_choice != "none" else {}
