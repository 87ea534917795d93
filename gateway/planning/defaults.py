"""Filling in what a request leaves out: from the operator's config, else the checkpoint, else the profile."""

from dataclasses import replace
from itertools import chain
from typing import NamedTuple, cast

from gateway.core.names import Change
from gateway.core.turn import Effort, Fields, Json, Turn
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.profiles.schema import Thinking
from gateway.template.facts import EFFORT_ARGUMENT
from gateway.vllm.server import TokenLimits

# Clients that know one family's switch send it to all.
_COMMON_SWITCHES = ("enable_thinking", "thinking")


class TemplateArguments(NamedTuple):
    values: Json  # all but the request's own
    thinking: bool | None  # what was asked for, if anything
    changes: set[Change]


def with_request_defaults(turn: Turn, served: ServedModel) -> Turn:
    if not served.defaults:
        return turn
    turn = _as_vllms_flags_ask(turn, served)
    if turn.reasoning.budget is None:
        effort = turn.reasoning.effort or served.default("reasoning_effort")
        budgets = [layer.thinking_budgets.get(effort, layer.thinking_token_budget) for layer in served.defaults]
        if (budget := next((each for each in reversed(budgets) if each is not None), None)) is not None:
            turn = turn.changed(Change.REQUEST_DEFAULTS, reasoning=replace(turn.reasoning, budget=budget))
    if turn.sampling.max_tokens is None and (most := served.default("max_tokens")) is not None:
        turn = turn.changed(Change.REQUEST_DEFAULTS, sampling=replace(turn.sampling, max_tokens=most))
    if turn.sampling.stop is None and (stop := served.default("stop")) is not None:
        turn = turn.changed(Change.REQUEST_DEFAULTS, sampling=replace(turn.sampling, stop=tuple(stop)))
    takes_strictness = turn.tools and turn.strict_tools is None and not turn.structured_outputs.get("structural_tag")
    if takes_strictness and (strictness := served.default("strict_tools")):
        turn = turn.changed(Change.REQUEST_DEFAULTS, strict_tools=strictness)
    if turn.format.schema is not None and turn.format.is_shown is None:
        turn = replace(turn, format=replace(turn.format, is_shown=served.default("show_schema")))
    return turn


def _as_vllms_flags_ask(turn: Turn, served: ServedModel) -> Turn:
    if turn.tools and turn.tool_choice == "none" and served.default("exclude_tools_when_tool_choice_none"):
        turn = turn.changed(Change.REQUEST_DEFAULTS, tools=(), tool_choice="auto")
    if served.default("join_text_parts"):
        joined = (each if each.has_media else replace(each, parts=(each.text,)) for each in turn.messages)
        turn = replace(turn, messages=tuple(joined))
    if turn.stream and served.default("include_usage"):
        turn = replace(turn, reporting=replace(turn.reporting, token_counts=True))
    return turn


def with_token_limits(turn: Turn, served: ServedModel, prompt_tokens: int) -> Turn:
    """vLLM counts these for each upstream request, and a reply may take several, so they become the turn's own."""
    asked, limits = turn.sampling.max_tokens, served.server.token_limits
    if not limits and (default := served.model.checkpoint.sampling.get("max_tokens")):
        limits = TokenLimits(default)
    limit = limits and (limits.most if asked else limits.default)
    if not limit or (asked and asked <= limit):
        return turn
    if served.context_length and prompt_tokens + limit >= served.context_length:
        return turn
    changes = [Change.MAX_TOKENS_CLAMPED] if asked else []
    return turn.changed(*changes, sampling=replace(turn.sampling, max_tokens=limit))


def with_sampling_defaults(turn: Turn, served: ServedModel, state: str, changes: set[Change]) -> Turn:
    """The last step of planning, so it also names the `changes` that rendering has made."""
    filled = sampling_defaults(turn.sampling.fields, served, state, takes_advice=not turn.sampling.is_models_own)
    if not filled:
        return turn.changed(*changes)
    sampling = replace(turn.sampling, fields={**turn.sampling.fields, **filled})
    return turn.changed(Change.SAMPLING_DEFAULTS, *changes, sampling=sampling)


def sampling_defaults(given: Fields, served: ServedModel, state: str, *, takes_advice: bool = True) -> Json:
    """The values for what is not given.

    `state` is where the prompt leaves the model, since publishers advise other values for thinking.
    """
    model, profile = served.model, served.model.profile
    thinking = profile.thinking.sampling if profile.thinking and model.may_think(state) else None
    # vLLM applies the checkpoint's values to what is left out, or those that its own flags put in their place.
    # Of a checkpoint that the gateway cannot read, any value may be set.
    advised = (thinking or profile.sampling).values() if takes_advice and model.checkpoint.source else {}
    if not (advised or served.defaults):
        return {}
    already_set = model.checkpoint.sampling | (served.server.sampling or {})
    values = {name: value for name, value in advised.items() if name not in already_set}
    for layer in served.defaults:
        values |= layer.values()
    return {name: value for name, value in values.items() if given.get(name) is None}


def template_arguments(turn: Turn, served: ServedModel) -> TemplateArguments:
    model, asked, own = served.model, turn.reasoning, turn.prompting.template_arguments
    values, thinking = dict(model.profile.chat_template_kwargs), None
    if not (values or own or served.defaults) and asked.enabled is None and not asked.effort:
        return TemplateArguments(values, None, set())
    takes_effort = False
    layers = [(d.chat_template_kwargs, d.thinking, d.reasoning_effort) for d in served.defaults]
    for kwargs, wish, effort in [*layers, (own, asked.enabled, asked.effort)]:
        if mapped := effort and (served.default("reasoning_effort_map") or {}).get(effort):
            effort = cast(Effort, mapped)  # it may be a level that only this template knows
        if (spec := model.profile.thinking) and (kwargs or effort or wish is not None):
            thinking = _switch(values, spec, kwargs, wish, effort, thinking)
        if effort and (mapped not in (None, "none") or _takes_effort_as_it_is(model, effort)):
            values[EFFORT_ARGUMENT], takes_effort = effort, True
        values |= kwargs
    for key in own:
        del values[key]
    changes = set()
    if thinking is not None and model.thinks:
        changes.add(Change.THINKING_SWITCHED)
    elif (thinking is not None or asked.effort) and not (model.thinks or takes_effort):
        changes.add(Change.THINKING_SWITCH_IGNORED)
    if not values.keys().isdisjoint(chain(model.profile.chat_template_kwargs, *[layer[0] for layer in layers])):
        changes.add(Change.TEMPLATE_DEFAULTS)
    return TemplateArguments(values, thinking, changes)


def _takes_effort_as_it_is(model: LoadedModel, effort: Effort) -> bool:
    """Whether the template reads `reasoning_effort` and accepts this one, and the profile has no levels of its own."""
    if spec := model.profile.thinking:
        translations = (spec.enable, spec.disable, *spec.efforts.values())
        if any(EFFORT_ARGUMENT in arguments for arguments in translations):
            return False
    if model.takes_chat_route and not model.checkpoint.template:
        return True  # only vLLM knows how it renders
    return effort in model.facts.efforts


def _switch(
    values: Json, spec: Thinking, kwargs: Fields, wish: bool | None, effort: Effort | None, earlier: bool | None
) -> bool | None:
    """Lay one layer's wish over `values`, in the family's own template arguments, and return the wish in force."""
    switches = spec.enable.keys() | spec.disable.keys()
    explicit = not switches.isdisjoint(kwargs)
    if wish is None:
        common = next((kwargs[key] for key in _COMMON_SWITCHES if isinstance(kwargs.get(key), bool)), None)
        wish = common if common is not None or not effort else effort != "none"
    if wish is None and not explicit:
        return earlier
    for key in switches:
        values.pop(key, None)
    if not explicit:
        values |= spec.enable if wish else spec.disable
    if wish is not None and (level := effort if wish else "none"):
        values |= {
            key: value for key, value in spec.efforts.get(level, {}).items() if not (explicit and key in switches)
        }
    return None if explicit else wish


def skipped_thought(model: LoadedModel, state: str) -> str:
    """What to add to a prompt in this state so that the model does not think."""
    if not (model.profile.thinking and model.may_think(state)):
        return ""
    return model.profile.thinking.close if model.syntax.states[state].part else model.profile.thinking.empty
