"""Filling in what a request leaves out: from the operator's config, else the checkpoint, else the profile."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gateway.core.changes import Change
from gateway.core.turn import Effort, Json, Turn
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.profiles.schema import Thinking
from gateway.settings import Defaults
from gateway.template.facts import EFFORT_ARGUMENT

# Clients that know one family's switch send it to all.
_COMMON_SWITCHES = ("enable_thinking", "thinking")


@dataclass(frozen=True, slots=True)
class TemplateArguments:
    values: Json  # all but the request's own
    thinking: bool | None  # what was asked for, if anything


def operator_default(layers: Sequence[Defaults], name: str) -> Any:
    for layer in reversed(layers):
        value = getattr(layer, name)
        if value is not None:
            return value
    return None


def apply_request_defaults(turn: Turn, served: ServedModel) -> None:
    layers = served.defaults
    if turn.thinking_budget is None:
        effort = turn.reasoning_effort or operator_default(layers, "reasoning_effort")
        budgets = [layer.thinking_budgets.get(effort, layer.thinking_token_budget) for layer in reversed(layers)]
        turn.thinking_budget = next((budget for budget in budgets if budget is not None), None)
        if turn.thinking_budget is not None:
            turn.changes.add(Change.REQUEST_DEFAULTS)
    for name in ("max_tokens", "stop"):
        if getattr(turn, name) is None and (value := operator_default(layers, name)) is not None:
            setattr(turn, name, value)
            turn.changes.add(Change.REQUEST_DEFAULTS)
    turn.repairs_valid_output = operator_default(layers, "repair_valid_output") is not False
    if turn.answer_schema is not None and turn.show_schema is None:
        turn.show_schema = operator_default(layers, "show_schema")
    if turn.loop_guard is None:
        # With ignore_eos a client asks for text past the end, which is bound to repeat.
        turn.loop_guard = operator_default(layers, "loop_guard") is not False and not turn.sampling.get("ignore_eos")


def apply_sampling_defaults(sampling: Json, served: ServedModel, state: str, changes: set[str]) -> None:
    """`state` is where the prompt leaves the model, since publishers advise other values for thinking."""
    model, profile = served.model, served.model.profile
    thinking = profile.thinking.sampling if profile.thinking and model.may_think(state) else None
    # vLLM applies the checkpoint's values to what is left out, or those that its own flags put in their place.
    # Of a checkpoint that the gateway cannot read, any value may be set.
    advised = (thinking or profile.sampling).values() if model.checkpoint.source else {}
    already_set = model.checkpoint.sampling | (served.server.sampling or {})
    unset = {name: value for name, value in advised.items() if name not in already_set}
    for values in (*(layer.values() for layer in reversed(served.defaults)), unset):
        for name, value in values.items():
            if sampling.get(name) is None:
                sampling[name] = value
                changes.add(Change.SAMPLING_DEFAULTS)


def template_arguments(turn: Turn, served: ServedModel) -> TemplateArguments:
    model = served.model
    values, thinking = dict(model.profile.chat_template_kwargs), None
    takes_effort = False
    layers = [(d.chat_template_kwargs, d.thinking, d.reasoning_effort) for d in served.defaults]
    for kwargs, wish, effort in [*layers, (turn.template_kwargs, turn.thinking, turn.reasoning_effort)]:
        if (spec := model.profile.thinking) and (kwargs or effort or wish is not None):
            thinking = _switch(values, spec, kwargs, wish, effort, thinking)
        if effort and _takes_effort_as_it_is(model, effort):
            values[EFFORT_ARGUMENT], takes_effort = effort, True
        values |= kwargs
    values = {key: value for key, value in values.items() if key not in turn.template_kwargs}
    if thinking is not None and model.thinks:
        turn.changes.add(Change.THINKING_SWITCHED)
    elif (thinking is not None or turn.reasoning_effort) and not (model.thinks or takes_effort):
        turn.changes.add(Change.THINKING_SWITCH_IGNORED)
    if any(
        key in values
        for kwargs in (model.profile.chat_template_kwargs, *(layer[0] for layer in layers))
        for key in kwargs
    ):
        turn.changes.add(Change.TEMPLATE_DEFAULTS)
    return TemplateArguments(values, thinking)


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
    values: Json, spec: Thinking, kwargs: Json, wish: bool | None, effort: Effort | None, earlier: bool | None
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
