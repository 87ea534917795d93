"""A grammar grows in proportion to its schemas, and one with shared rules binds as the others do."""

import asyncio
import json
import random
import re

import jsonschema
import pytest

from gateway.core.errors import InvalidRequest
from gateway.core.turn import Tool, Turn
from gateway.grammar.patterns import without_assertions
from gateway.grammar.turn import TurnGrammar
from gateway.grammar.value_grammar import _number_pattern
from tests.grammar.test_enforcement import Family, forecast, pipeline, strict_call  # noqa: F401
from tests.support import syntaxes
from tests.support.models import plan_for
from tests.support.parsing import model_of


def obj(**properties):
    return {"type": "object", "properties": properties}


def ref(n):
    return {"$ref": f"#/$defs/d{n}"}


def chained(count):
    """Each parameter leads to every definition."""
    own = {"name": {"type": "string"}, "rank": {"type": "integer", "minimum": 1, "maximum": 25}}
    definitions = {f"d{n}": obj(**own, next=ref((n + 1) % count)) | {"required": ["rank"]} for n in range(count)}
    return obj(**{f"p{n}": {"anyOf": [ref(n), {"type": "null"}]} for n in range(count)}) | {"$defs": definitions}


def free_form(count):
    return obj(**{f"p{n}": {"type": "object"} for n in range(count)})


def one_large_enum(count):
    return obj(**{f"p{n}": ref(0) for n in range(count)}) | {"$defs": {"d0": {"enum": list(range(5 * count))}}}


def nested_lists(count):
    schema = {"type": "string"}
    for _ in range(count // 8):
        schema = {"type": "array", "items": schema}
    return obj(p=schema)


def half_required(count):
    return free_form(count) | {"required": [f"p{n}" for n in range(0, count, 2)]}


def grammar_size(model, schema, unordered):
    turn = Turn([], tools=[Tool("forecast", None, schema)], tool_choice="required")
    grammar = TurnGrammar(turn, model.profile, model.syntax.markers, unordered_tools=frozenset(unordered))
    return len(grammar.request_from("content")["structural_tag"])


@pytest.mark.parametrize("name", ["qwen3.5", "glm4.7", "gemma4", "python", "nested", "qwen3"])
@pytest.mark.parametrize("schema", [chained, free_form, one_large_enum, nested_lists, half_required])
@pytest.mark.parametrize("unordered", [[], ["forecast"]])
def test_a_grammar_grows_in_proportion_to_its_schema(name, schema, unordered):
    model = syntaxes.model_of(name) if name in syntaxes.CALLS else model_of(name)
    small, large = (grammar_size(model, schema(count), unordered) for count in (40, 160))
    assert large < 5 * small + 50_000
    assert large < 1_000_000


@pytest.mark.parametrize("others", [True, {}])
def test_a_forced_call_may_have_further_keys_where_its_schema_says_so(others):
    schema = obj(a=obj(b={}, c={}) | {"additionalProperties": others}, d={})
    plan = plan_for(model_of("qwen3"), tools=[forecast(schema)], tool_choice="required")
    assert "additionalProperties" in plan.grammar.from_state("content")["structural_tag"]


def test_schemas_past_the_limit_are_refused():
    with pytest.raises(InvalidRequest, match="the limit is 1048576") as refusal:
        plan_for(model_of("gemma4"), tools=[forecast(free_form(40_000))], tool_choice="required")
    assert refusal.value.code == "limit_exceeded"


@pytest.mark.parametrize(
    ("pattern", "plain"),
    [
        (r"^(?:a|\(?!)[(?=]+", r"^(?:a|\(?!)[(?=]+"),
        (r"^(?!\.)(?=.*(a|[)]))\b[a-z.]+(?<!x)$", "^[a-z.]+$"),
        (r"^(?=.*\d)", None),
        (r"^(a|b)\1$", None),
        (r"^[\p{L} ]+$", None),
        ("(?i)^ab$", None),
    ],
)
def test_a_pattern_loses_what_xgrammar_cannot_compile(pattern, plain):
    assert without_assertions(pattern) == plain


def test_a_number_is_held_to_its_bounds():
    rng = random.Random(0)
    for _ in range(100):
        least, most = sorted(rng.choices(range(-1200, 1200), k=2))
        for kind, fraction in (("integer", ""), ("number", ".5")):
            pattern = re.compile(_number_pattern({"type": kind, "minimum": least, "maximum": most}))
            for text in (
                f"{n}{fraction}" for n in (least - 1, least, most, most + 1, *rng.sample(range(-1300, 1300), 30))
            ):
                assert bool(pattern.fullmatch(text)) == (least <= float(text) <= most), (least, most, text)


@pytest.mark.parametrize("name", ["qwen3-coder", "glm4.7", "gemma4"])
async def test_shared_rules_bind_on_real_vllm(pipeline, name):  # noqa: F811
    family, schema = Family(name, pipeline), chained(30)
    plan = plan_for(family.model, tools=[forecast(schema, strict=True)])
    assert "Regex(" in plan.checks.grammar.for_call("content", follows_call=False)["structural_tag"]
    right = {"p1": {"name": "São", "next": {"next": {"rank": 3}, "rank": 25}, "rank": 1}}
    if name != "gemma4":
        right = {"p1": {"name": "São", "rank": 1, "next": {"rank": 25, "next": {"rank": 3}}}}
    deep = {"p0": {"a": [{"b": [{"c": [1.5, "x", None]}]}]}}
    kept, bent, free = await asyncio.gather(
        strict_call(family, schema, right),
        strict_call(family, schema, {"p1": {"rank": 27}}),
        strict_call(family, free_form(2), deep),
    )
    assert (kept, free) == (right, deep)
    jsonschema.validate(bent, schema)


VERDICT = obj(ok={"const": True}, why={"enum": ["fine"]}) | {"required": ["ok", "why"], "additionalProperties": False}


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"schema": schema}}


async def test_blanks_in_a_json_answer_come_to_an_end(pipeline):  # noqa: F811
    answer = await Family("gemma2", pipeline).answer("\n", response_format=response_format(VERDICT))
    assert (json.loads(answer.content), answer.finish_reason) == ({"ok": True, "why": "fine"}, "stop")


async def test_a_prefill_of_a_json_answer_is_continued(pipeline):  # noqa: F811
    family, verdicts = Family("gemma2", pipeline), {"type": "array", "items": VERDICT, "minItems": 2, "maxItems": 2}

    async def continued(schema, begun):
        messages = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": begun}]
        answer = await family.answer("No.", messages=messages, response_format=response_format(schema))
        jsonschema.validate(json.loads(begun + answer.content), schema)

    prefills = ["{", '{"o', '{"ok"', '{"ok":', '{"ok": true,', '{"why": "fi']
    await asyncio.gather(*(continued(VERDICT, begun) for begun in prefills), continued(verdicts, '[{"ok": tr'))
    with pytest.raises(InvalidRequest, match="not the beginning of JSON that fits"):
        await continued(VERDICT, '{"other": ')


async def test_the_rest_of_an_answer_may_have_any_key_that_its_schema_allows(pipeline):  # noqa: F811
    family, text = Family("gemma2", pipeline), {"type": "string"}
    schema = obj(name=text, nation=text, note=text, rank=text) | {"required": ["nation"], "additionalProperties": text}
    whole = '{"nation": "x", "rank": "y", "other": "z"}'

    async def continued(begun):
        messages = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": begun}]
        rest = whole.removeprefix(begun)
        assert (await family.answer(rest, messages=messages, response_format=response_format(schema))).content == rest

    await asyncio.gather(*(continued(whole[:length]) for length in (2, 4, 17, 30, 32)))
