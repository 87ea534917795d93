"""Whether a reply's calls are valid and right, and how sure a score is."""

import json
import random
import re
from collections.abc import Sequence
from itertools import permutations

import jsonschema

from evaluation.items import Item, Json

_RESAMPLES = 2000


def is_valid(item: Item, call: Json) -> bool:
    """Whether it names a declared tool and fits its schema."""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in item.tools}
    try:
        return jsonschema.Draft202012Validator(schemas.get(call["name"], False)).is_valid(json.loads(call["arguments"]))
    except ValueError:
        return False


def is_right(item: Item, calls: list[Json]) -> bool:
    """`calls` are OpenAI's `function` objects, in any order."""
    if len(calls) != len(item.expected):
        return False
    if item.category == "hard" and not all(is_valid(item, call) for call in calls):
        return False  # the leaderboard's own answers do not all fit their schemas
    fits = [[_call_fits(call, name, accepted) for call in calls] for name, accepted in item.expected]
    return any(all(fits[row][column] for row, column in enumerate(order)) for order in permutations(range(len(calls))))


def _call_fits(call: Json, name: str, accepted: Json) -> bool:
    try:
        return call["name"] == name and _value_fits(json.loads(call["arguments"]), accepted)
    except ValueError:
        return False


def _value_fits(value: object, wanted: object) -> bool:
    if isinstance(wanted, dict):
        if not isinstance(value, dict) or not value.keys() <= wanted.keys():
            return False
        return all(_member_fits(value, key, options) for key, options in wanted.items())
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_value_fits, value, wanted))
    if isinstance(wanted, str):
        return isinstance(value, str) and _loosely(value) == _loosely(wanted)
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)


def _member_fits(holder: Json, key: str, options: object) -> bool:
    accepted = options if isinstance(options, list) else [options]
    if key not in holder:
        return "" in accepted
    return any(_value_fits(holder[key], option) for option in accepted)


def _loosely(text: str) -> str:
    """As on the leaderboard, letter case, spaces and some punctuation do not count."""
    return re.sub(r"[\s,./_*^-]", "", text).lower().replace("'", '"')


def interval(means: Sequence[float]) -> tuple[float, float]:
    """Of their true mean, at 95%. Each is that of one item's samples, which are not independent of each other."""
    rng = random.Random(0)
    resampled = sorted(sum(rng.choices(means, k=len(means))) / len(means) for _ in range(_RESAMPLES))
    return resampled[_RESAMPLES // 40], resampled[-1 - _RESAMPLES // 40]
