"""Right outputs with one marker dropped, doubled, swapped or cut short: no call that can be run has changed."""

import json
import random
import re

import pytest

from gateway.core.turn import Tool
from gateway.prompt.tool_text import write_calls
from tests.support import syntaxes
from tests.support.parsing import PROFILES, model_of, parse_pieces, parts_of, pieces_of

_PLACE = {"type": "object", "properties": {"zip": {"type": "string"}, "floor": {"type": "integer"}}}
_PARAMETERS = {
    "item": {"type": "string"},
    "count": {"type": "integer"},
    "note": {"type": "string"},
    "place": _PLACE,
    "exact": {"type": "boolean"},
    "tags": {"type": "array", "items": {"type": "string"}},
}
TOOLS = {"ship": Tool("ship", "", {"type": "object", "properties": _PARAMETERS}), "now": Tool("now", "", {})}
_TEXTS = ["bolt", "hex bolt, M8", "", "12", 'say "hi"', "a < b", "if x:\n    y = {1: [2]}\n", "<b>é</b>", "it's", "a,"]
_VALUES = {"count": [2, 40], "place": [{"zip": "0150", "floor": 3}], "exact": [True], "tags": [["a", "b c"], []]}
_TAG = re.compile("[\ud800-\udfff]|</?[\\w:]+>|<(?:function|parameter)=|<(?:invoke|parameter|arg)\\b")
_WHOLE_TAG = re.compile(r"<\|\w+\|>[^<>]+<\|sep\|>|(?:\]<\]minimax\[>\[)?<[^<>\n]+>")
_SIGN = re.compile(r"[{}\[\]()]")
MODELS = [*PROFILES, *(f"made-up {name}" for name in syntaxes.CALLS)]


def model_named(name):
    return model_of(name) if name in PROFILES else syntaxes.model_of(name.removeprefix("made-up "))


def written(model, calls):
    calls = [{"id": "abcdefghi", "function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return "".join(pieces_of(model, write_calls(calls, model.profile.calls)))


def some_calls(rng, parallel):
    def call():
        keys = rng.sample(list(_PARAMETERS), rng.randint(0, 4))
        return ("ship", {key: rng.choice(_VALUES.get(key, _TEXTS)) for key in keys}) if keys else ("now", {})

    return [call() for _ in range(rng.randint(1, 2 if parallel else 1))]


def damaged(rng, model, text):
    if rng.random() < 0.2 and (tags := list(_WHOLE_TAG.finditer(text))):
        tag = rng.choice(tags)
        return text[: tag.end()] + text[tag.start() :]
    if rng.random() < 0.3 and (tags := list(_TAG.finditer(text))):
        tag = rng.choice(tags)
        return text[: tag.start()] + rng.choice(tags)[0] + text[tag.end() :]
    markers = [*_TAG.finditer(text), *_SIGN.finditer(text)]
    if not markers:
        return text
    marker = rng.choice(markers)
    spelled = model.syntax.markers.spell(marker[0])
    stump = spelled[: rng.randrange(len(spelled))]
    return text[: marker.start()] + rng.choice(["", marker[0] * 2, stump]) + text[marker.end() :]


def runnable(answer):
    """Whatever a call's flags say, a client runs it if its arguments parse."""
    for call in answer.calls:
        try:
            arguments = json.loads(call.text or "{}")
        except ValueError:
            assert not call.complete
        else:
            assert call.complete
            if call.name in TOOLS:
                yield call.name, arguments


def is_written_so(model, call, text):
    """Whether the damage left right arguments of another call, as it does within a value."""
    name, arguments = call
    empty, whole = written(model, [(name, {})]), written(model, [call])
    start = next((n for n, (a, b) in enumerate(zip(empty, whole, strict=False)) if a != b), 0)
    end = next((n for n, (a, b) in enumerate(zip(empty[::-1], whole[::-1], strict=False)) if a != b), 0)
    return bool(arguments) and whole[max(start - 1, 0) : len(whole) - end + 1] in text


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_damage_never_changes_a_call_and_chunking_never_matters(name):
    rng, model = random.Random(name), model_named(name)
    spec, thinking = model.profile.calls, model.profile.thinking
    thought = ""
    if thinking and model.profile.output.thought_openers():
        thought = model.profile.output.thought_openers()[0] + "Hm." + (thinking.close_for_calls or thinking.close)
    for _ in range(40):
        calls = some_calls(rng, spec.parallel) if spec else []
        right = "".join(pieces_of(model, rng.choice(["", thought]))) + (written(model, calls) if calls else "Four.")
        text = damaged(rng, model, right)
        answer = parse_pieces(model, [text], tools=TOOLS)
        assert parts_of(parse_pieces(model, text, tools=TOOLS)) == parts_of(answer), ascii(text)
        for call in runnable(answer):
            assert call in calls or is_written_so(model, call, text), (model.syntax.markers.spell(text), call)
