"""Whether a reply's calls are right, and how sure a score is."""

import json
import math
import re
from itertools import permutations

from evaluation.items import Item, Json

_Z_95 = 1.96


def is_right(item: Item, calls: list[Json]) -> bool:
    """`calls` are OpenAI's `function` objects, in any order."""
    if len(calls) != len(item.expected):
        return False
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


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """Of the true share, at 95%."""
    centre = right + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(right * (total - right) / total + _Z_95**2 / 4)
    return max(0.0, centre - spread) / (total + _Z_95**2), min(1.0, (centre + spread) / (total + _Z_95**2))


def sign_test(wins: int, losses: int) -> float:
    """How likely two equally good ways are to differ this much on the same items (McNemar's exact test)."""
    tail: int = sum(math.comb(wins + losses, n) for n in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / (1 << (wins + losses)))
