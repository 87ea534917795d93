import json
import random

import jiter
import pytest

from gateway.apis.messages.tool_input import ToolInput

VALID = [
    "{}",
    ' { "a" : [ ] , "b" : { } }\n',
    '{"a": [1, -0.5e+3, true, null, {"b": ["}", "\\"\\\\"]}], "é": "\\ud83d\\ude42 \\u00e9 🙂", "n": 1e99}',
    '{"n": 123456789012345678901234567890}',
]
BROKEN = [
    *["[1]", '"text"', "Lima", "{", '{"a"', '{"a": 1,}', "{'a': 1}", '{"a": NaN}', '{"a": 01}', '{"a": "\\d+"}'],
    *['{"a": "\\ud83d"}', '{"a": [1,]}', '{"a": {"b": 1,}}', '{"a": 1} {"b": 2}', '{"a": [}', '{"a" 1}'],
    pytest.param('{"a": ' + "[" * 300 + "]" * 300 + "}", id="deep"),
    pytest.param('{"a": ' + "1" * 5000 + "}", id="long"),
]


def sent(pieces, cut=False):
    """What a client gets, which the SDK's parser must take after every piece."""
    reader, text = ToolInput(), ""
    for piece in pieces:
        if text := text + reader.feed(piece):
            jiter.from_json(text.encode(), partial_mode=True)
    return text + reader.finish(cut=cut)


@pytest.mark.parametrize("text", VALID)
def test_an_object_passes_unchanged_and_may_be_cut_anywhere(text):
    assert sent([text]) == sent(text) == sent(text, cut=True) == text.strip()
    assert all(text.strip().startswith(sent(text[:end], cut=True)) for end in range(len(text)))


@pytest.mark.parametrize("text", BROKEN)
def test_anything_else_becomes_an_object_that_holds_it(text):
    assert sent([text]) == sent(text)
    assert jiter.from_json(sent(text).encode())["invalid_arguments"] == text


def test_no_arguments_are_an_empty_object():
    assert sent([]) == sent([" "]) == "{}"


def test_mutated_objects_agree_with_the_sdks_parser():
    chance = random.Random(1)
    for _ in range(1000):
        letters = list(chance.choice(VALID))
        at = chance.randrange(len(letters))
        letters[at : at + chance.randrange(3)] = chance.choices('{}[]:,"\\ 1e-tu\n', k=chance.randrange(3))
        text = "".join(letters)
        try:
            value = jiter.from_json(text.encode(), allow_inf_nan=False) if text.strip() else {}
        except ValueError:
            value = None
        result = json.loads(sent(text))
        assert result == json.loads(sent([text]))
        assert result == value if isinstance(value, dict) else result["invalid_arguments"] == text
