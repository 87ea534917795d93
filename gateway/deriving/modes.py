"""The template arguments that change how the model's turn begins, and the thinking switch among them."""

import re
from collections.abc import Callable, Sequence
from typing import Any, get_args

from gateway.core.turn import Effort, Json
from gateway.deriving.sampler import ANSWER, REASONING, Said, Sampler

_GIVEN = {"messages", "tools", "documents", "add_generation_prompt"}
# An argument that only changes the system text can be known by nothing but its name.
_ABOUT_THINKING = re.compile("think|reason|thought|deliberat", re.I)
_NEGATED = re.compile("skip|disable|suppress|(^|_)(no|non|without)_?(think|reason)", re.I)
_OFF_WORDS = {"none", "off", "disabled", "disable", "false", "no", "no_think", "nothink", "non_think"}
_ON_WORDS = {"on", "enabled", "enable", "true", "yes", "think", "high"}
_LEVELS: tuple[Effort, ...] = get_args(Effort)[1:]
_MOST_ARGUMENTS = 24
_MOST_WORDS = 8


def find_modes(sampler: Sampler) -> list[Json]:
    """No argument first, and then each that makes a difference, with each of its values."""
    arguments: dict[str, list[str]] = {}
    for template in sampler.templates:
        arguments |= template.arguments
    names = [name for name in arguments if name not in _GIVEN and not name.endswith("_token")]
    names.sort(key=lambda name: (not _ABOUT_THINKING.search(name), bool(arguments[name]), name))
    modes: list[Json] = [{}]
    for name in names[:_MOST_ARGUMENTS]:
        tried = [{name: value} for value in _values(name, arguments[name]) if _is_taken(sampler, name, value)]
        if any(_matters(sampler, mode) for mode in tried):
            modes += tried
    return modes


def _values(name: str, compared: list[str]) -> list[Any]:
    if "budget" in name:
        return [-1, 0]
    if "effort" in name:
        return list(dict.fromkeys(["high", "medium", "low", *compared[:_MOST_WORDS]]))
    return [*compared[:_MOST_WORDS]] or [True, False]


def _is_taken(sampler: Sampler, name: str, value: Any) -> bool:
    """A flag that the template prints was meant to be a text."""
    prompt, usual = sampler.whole_prompt({name: value}), sampler.whole_prompt({})
    is_printed = isinstance(value, bool) and prompt.count(str(value)) > usual.count(str(value))
    return sampler.prompt({name: value}) is not None and not is_printed


def _matters(sampler: Sampler, mode: Json) -> bool:
    [name] = mode
    if _ABOUT_THINKING.search(name) and sampler.whole_prompt(mode) != sampler.whole_prompt({}):
        return True
    prompt, usual = sampler.prompt(mode) or "", sampler.prompt({}) or ""
    if prompt != usual:
        return bool(sampler.units.common_start(prompt, usual))
    said = Said(REASONING, ANSWER)
    return sampler.turn(said, {}) is None and sampler.turn(said, mode) is not None


def find_switch(sampler: Sampler, modes: Sequence[Json], leaning: Callable[[Json], int]) -> Json:
    """`enable`, `disable` and `efforts`. `leaning` is 1 where the prompt opens reasoning, -1 where it closes it."""
    changing = {name for mode in modes if sampler.whole_prompt(mode) != sampler.whole_prompt({}) for name in mode}
    candidates = [mode for mode in modes if mode and mode.keys() <= changing]
    if not candidates:
        return {}

    def rank(mode: Json) -> tuple[int, int]:
        return leaning(mode), _meaning(mode)

    # Of equals, one that changes the prompt says more than one that repeats a default.
    candidates.sort(key=lambda mode: sampler.whole_prompt(mode) == sampler.whole_prompt({}))
    disable = min(candidates, key=rank)
    enable = max(candidates, key=lambda mode: (rank(mode), mode.keys() == disable.keys()))
    found: Json = {}
    is_switch = leaning(enable) > leaning(disable) or _meaning(disable) < 0 < _meaning(enable)
    if is_switch and sampler.whole_prompt(enable) != sampler.whole_prompt(disable):
        found = {"enable": enable, "disable": disable}
    levels = {value: mode for mode in candidates for value in mode.values() if value in _LEVELS and leaning(mode) >= 0}
    if len({sampler.whole_prompt(mode) for mode in levels.values()}) > 1:
        found["efforts"] = {level: levels[_nearest(level, list(levels))] for level in _LEVELS}
    return found


def _meaning(mode: Json) -> int:
    """1 if its words ask for reasoning, -1 if for none."""
    [(name, value)] = mode.items()
    if not _ABOUT_THINKING.search(name):
        return 0
    if isinstance(value, str):
        return 1 if value.lower() in _ON_WORDS else -1 if value.lower() in _OFF_WORDS else 0
    return 1 if bool(value) != bool(_NEGATED.search(name)) else -1


def _nearest(level: Effort, known: list[Effort]) -> Effort:
    return min(known, key=lambda other: abs(_LEVELS.index(other) - _LEVELS.index(level)))
