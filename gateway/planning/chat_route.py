"""Planning a request whose prompt vLLM renders."""

import json
from dataclasses import replace

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest
from gateway.core.prompt import Prompt
from gateway.core.turn import Json, Turn
from gateway.grammar.turn import check_schema_size, constrained_field
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.parsing.machine import start_after
from gateway.planning.defaults import apply_sampling_defaults, template_arguments
from gateway.planning.grammar import Grammar, Timing
from gateway.planning.plan import ChatPlan
from gateway.planning.tools import callable_tools, calls_are_vllms
from gateway.profiles.schema import Calls, Profile
from gateway.prompt.conversation import Conversation, build_conversation
from gateway.prompt.shield import Shield, unshield

_NO_SHIELD = Shield(())
# Keeps calls in the history as calls, for a model whose call syntax only vLLM knows.
_SOME_CALL_SYNTAX = Calls(forms=["{object}"])


def plan_chat_route(turn: Turn, served: ServedModel) -> ChatPlan:
    model = served.model
    turn.changes.add(Change.CHAT_ROUTE)
    # A vLLM with a tool parser may know a call syntax that no profile does.
    template_takes_tools = not model.checkpoint.template or model.facts.reads_tools
    serves_tools = bool(model.profile.calls) or template_takes_tools or calls_are_vllms(turn, served)
    check_schema_size(turn)
    tools = callable_tools(turn, model.profile, serves_tools)
    if tools and not (served.server.shows_tools or turn.must_call):
        turn.changes.add(Change.TOOLS_LEFT_OUT)  # by vLLM's template
    field = _enforced_field(turn, model)
    if field and model.has_thinking_switch:
        _switch_thinking_off(turn, model.profile)

    arguments = template_arguments(turn, served).values
    prompt = _estimate_prompt(turn, model, arguments)
    start = start_after(model.syntax, prompt.tail)
    apply_sampling_defaults(turn.sampling, served, start.state, turn.changes)
    conversation = conversation_for_vllm(turn, _profile_for_vllms_template(served))
    grammar = None
    if field:
        state = "content" if model.syntax.states[start.state].part else start.state
        grammar = Grammar(_gateways_part(turn, model), model, field, Timing.NOW, state)
    return ChatPlan(
        turn=turn,
        served=served,
        prompt=prompt,
        start=start,
        tools=tools,
        max_tokens=turn.max_tokens and min(turn.max_tokens, served.context_length or turn.max_tokens),
        grammar=grammar,
        conversation=conversation,
        template_arguments=arguments | turn.template_kwargs,
    )


def conversation_for_vllm(turn: Turn, profile: Profile) -> Conversation:
    """The repaired history, as vLLM's chat endpoint takes it."""
    if turn.tools and not profile.calls:
        profile = profile.model_copy(update={"calls": _SOME_CALL_SYNTAX})
    conversation = build_conversation(turn, profile, _NO_SHIELD)
    for message in conversation.messages:
        for call in message.get("tool_calls", ()):
            function = call["function"]
            if not isinstance(function["arguments"], str):
                function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return conversation


def _profile_for_vllms_template(served: ServedModel) -> Profile:
    """vLLM may have been given a template with tools, to go with its parser, where the checkpoint's has none."""
    profile, server = served.model.profile, served.server
    if profile.history.lists_tools or not (server.parses_calls and server.shows_tools):
        return profile
    takes_tools = {"lists_tools": True, "writes_calls": True, "writes_results": True}
    return profile.model_copy(update={"history": profile.history.model_copy(update=takes_tools)})


def _gateways_part(turn: Turn, model: LoadedModel) -> Turn:
    """The turn as the gateway's grammar sees it. vLLM enforces the tools whose syntax only it knows."""
    return turn if model.profile.calls else replace(turn, tools=[], tool_choice="auto")


def _enforced_field(turn: Turn, model: LoadedModel) -> str | None:
    if turn.must_call and not model.profile.calls:
        return None  # vLLM forces the call, which leaves nothing else to constrain
    field = constrained_field(_gateways_part(turn, model))
    only_governs_calls = field in ("tools", "tool_choice") and not turn.must_call and turn.answer_schema is None
    if only_governs_calls and model.thinks:
        turn.ignore("tool_choice" if field == "tool_choice" else "tools.strict")
        return None  # not worth the reasoning that it would cost
    return field


def _switch_thinking_off(turn: Turn, profile: Profile) -> None:
    """One request cannot both leave reasoning free and be sure of its grammar."""
    switches = profile.thinking.enable.keys() if profile.thinking else ()
    turn.template_kwargs = {key: value for key, value in turn.template_kwargs.items() if key not in switches}
    turn.thinking = False


def _estimate_prompt(turn: Turn, model: LoadedModel, arguments: Json) -> Prompt:
    """How the prompt will end, as far as the gateway's copy of the template can tell."""
    text_only = [replace(message, parts=(message.text,)) for message in turn.messages]
    try:
        text = model.renderer.render(replace(turn, messages=text_only, changes=set()), arguments)
    except InvalidRequest as error:
        if error.param != "messages":
            raise
        text = ""  # vLLM's template has the last word
    return Prompt(unshield(text), [], model.renderer.tail(text))
