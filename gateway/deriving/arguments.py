"""The syntax of a call's arguments. Each guess is tried by a round trip, so there may be several."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gateway.core.turn import Json
from gateway.deriving.sampler import KEY, OTHER_KEY, OTHER_VALUE, VALUE
from gateway.deriving.units import Units, after, before

Write = Callable[[Json], str]  # the turn that holds one call with these arguments

_NUMBER = 731
_OF_EACH_TYPE = {"integer": _NUMBER, "number": 7.5, "boolean": True, "null": None, "array": [1], "object": {"a": 1}}
_WITH_MARKUP = "a < b &\nc"


@dataclass(frozen=True, slots=True)
class Guess:
    spec: Json  # for the profile's `calls`
    pattern: re.Pattern[str]  # what the one argument of the sample call looks like


def guess_arguments(write: Write, units: Units) -> Iterator[Guess]:
    text = write({KEY: VALUE})
    number_text = write({KEY: _NUMBER})
    if re.search(pattern := rf'\{{\s*"{KEY}"\s*:\s*"{VALUE}"\s*\}}', text):
        yield Guess({}, re.compile(pattern))
    if (as_string := json.dumps(json.dumps({KEY: VALUE}))) in text:
        yield Guess({}, re.compile(re.escape(as_string)))
    if match := re.search(pattern := rf"""\(\s*{KEY}\s*=\s*(["']?){VALUE}\1,?\s*\)""", text):
        quotes_all = bool(match[1]) and f"{match[1]}{_NUMBER}{match[1]}" in number_text
        yield Guess({"arguments": "python", "quotes_all_values": quotes_all}, re.compile(pattern))
    if match := re.search(pattern := rf"\{{\s*{KEY}\s*:\s*(\S+?){VALUE}\1\s*\}}", text):
        quotes_all = f"{match[1]}{_NUMBER}{match[1]}" in number_text
        yield Guess({"arguments": "bare_keys", "quote": match[1], "quotes_all_values": quotes_all}, re.compile(pattern))
    yield from _tags(write, units)


def _tags(write: Write, units: Units) -> Iterator[Guess]:
    text = write({KEY: VALUE, OTHER_KEY: OTHER_VALUE})
    match = re.fullmatch(f"(.*?){KEY}(.*?){VALUE}(.*?){OTHER_KEY}.*?{OTHER_VALUE}(.*)", text, re.S)
    if not match:
        return
    head, middle, between, rest = match.groups()
    for closer, opener in splits(head, between, rest.replace(OTHER_KEY, KEY), units):
        if not (closer.strip() and opener):
            continue
        one = f"{opener}{KEY}{middle}{VALUE}{closer}"
        pattern = re.compile(re.escape(one.rstrip()) + (r"\s*" if one[-1].isspace() else ""))
        parameter = opener + "{key}" + middle + "{value}" + closer.replace(KEY, "{key}")
        if KEY in closer:
            item = _item_key(write, parameter)
            yield Guess({"arguments": "nested_tags", "parameter": parameter, "item": item}, pattern)
        else:
            yield Guess({"arguments": "tags"} | _typed(write, parameter) | _wrapper(write, parameter), pattern)


def splits(head: str, between: str, rest: str, units: Units) -> Iterator[tuple[str, str]]:
    """Each way to read what stands between two things as one's closer and the next one's opener."""
    cuts = [span.start() for span in units.spans(between)] + [len(between)]
    fitting = [at for at in cuts if after(between[:at], rest) is not None and before(between[at:], head) is not None]
    fitting.sort(key=lambda at: (units.reaches_into_tag(between[:at]), -at))
    for at in fitting:
        yield between[:at], between[at:]


def _item_key(write: Write, parameter: str) -> str:
    opener, _, middle = parameter.partition("{value}")[0].partition("{key}")
    match = re.search(rf"{re.escape(opener)}(\w+){re.escape(middle)}{VALUE}", write({KEY: [VALUE]}))
    return match[1] if match else ""


def _typed(write: Write, parameter: str) -> Json:
    """The word before a value that changes with its type, if there is one."""
    head, _, closer = parameter.partition("{value}")
    number_text = write({KEY: _NUMBER})
    if head.replace("{key}", KEY) in number_text:
        return {"parameter": parameter}
    for word in re.finditer(r"(?<![{\w])\w+", head):
        first, last = head[: word.start()], head[word.end() :]
        pattern = re.compile(r"(\w+)".join(re.escape(text.replace("{key}", KEY)) for text in (first, last)))
        if pattern.search(number_text):
            found = {kind: pattern.search(write({KEY: value})) for kind, value in _OF_EACH_TYPE.items()}
            names = {kind: match[1] for kind, match in found.items() if match}
            if len(set(names.values())) == 1:
                names = {"other": names["integer"]}
            names = {
                kind: name for kind, name in ({"string": word[0]} | names).items() if name != kind or kind == "integer"
            }
            return {"parameter": f"{first}{{type}}{last}{{value}}{closer}", "type_names": names}
    return {"parameter": parameter}


def _wrapper(write: Write, parameter: str) -> Json:
    head, _, closer = parameter.replace("{key}", KEY).partition("{value}")
    pattern = f"{re.escape(head)}(.+?){re.escape(_WITH_MARKUP)}(.+?){re.escape(closer.rstrip())}"
    match = re.search(pattern, write({KEY: _WITH_MARKUP}), re.S)
    return {"value_wrapper": f"{match[1]}{{value}}{match[2]}"} if match else {}
