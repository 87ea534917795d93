"""On real vLLM, for every syntax: grammars bind a model that resists, and let one through that complies."""

import asyncio
import json
import re

import jsonschema
import pytest

from gateway.core.errors import InvalidRequest
from gateway.core.events import Answer, collect
from gateway.core.record import Record
from gateway.grammar.combining import enforceable
from gateway.parsing.machine import start_after
from gateway.pipeline import open_pipeline
from gateway.profiles.forms import Slot, split_form
from gateway.prompt.tool_text import write_arguments
from gateway.settings import load_settings
from gateway.vllm.server import GrammarStart
from tests.support import vocabulary
from tests.support.models import library, model_for, plan_for
from tests.support.real_vllm import STANDIN
from tests.support.serving import script, until

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"enum": [2, 7]},
        "note": {"type": ["string", "null"]},
        "units": {"$ref": "#/$defs/units"},
    },
    "required": ["city", "days", "units"],
    "additionalProperties": False,
    "$defs": {"units": {"type": "array", "items": {"enum": ["mm"]}, "minItems": 1, "maxItems": 1}},
}
ARGUMENTS = {"city": "São Paulo", "days": 2, "units": ["mm"]}
FINITE_SCHEMA = SCHEMA | {"properties": SCHEMA["properties"] | {"city": {"enum": ["Lima"]}, "note": {"const": "x"}}}
CLOCK = {"type": "function", "function": {"name": "clock"}}


def forecast(schema=SCHEMA, **fields):
    return {"type": "function", "function": {"name": "forecast", "parameters": schema, **fields}}


def distinct_syntaxes():
    profiles = {}
    for profile in library().profiles.values():
        closing = profile.thinking and (profile.thinking.close, profile.thinking.empty)
        profiles.setdefault(repr((profile.output.states, profile.calls, closing)), profile.name)
    return list(profiles.values())


class Family:
    """A profile with a minimal template, and what its model would write."""

    def __init__(self, name, pipeline):
        self.profile = profile = library().get(name)
        self.pipeline = pipeline
        switches = "".join(f"{{{{ {key} }}}}" for key in (profile.thinking.enable if profile.thinking else ()))
        turn_start = "".join(profile.output.turn_starts[:1])
        self.model = model_for(f"{switches}<|im_end|>{{{{ messages[-1].content ~ {turn_start!r} }}}}", profile=name)
        assert self.model.thinks or not switches
        self.states = profile.output.states
        self.stop = "<|endoftext|>"

    def way_to(self, part, state="start"):
        markers = {} if self.states[state].part else self.states[state].markers
        closers = self.states["reasoning"].markers if "reasoning" in self.states else ()
        return next((m for m, target in markers.items() if self.states[target].part == part and m not in closers), "")

    def thought(self, then):
        """A thought if the family has any, and the header of what follows."""
        if not self.model.thinks:
            return self.header("start", then)
        thinking = self.profile.thinking
        closer = thinking.close_for_calls if then == "call" and thinking.close_for_calls else thinking.close
        thought = f"{self.way_to('reasoning')}Prose {{is}} free here.{closer}"
        after = start_after(self.model.syntax, self.model.syntax.markers.mark(thought)).state
        # The stand-in spells some families' markers, and no token of a real tokenizer reaches across two.
        return (thought + self.header(after, then)).replace("|><|", "|>⟦⟧<|")

    def header(self, state, then):
        if then == "answer":
            return self.way_to("content", state)
        closers = self.states[state].markers.items() if self.states[state].part and not self.states[state].calls else ()
        return next((marker for marker, target in closers if self.states[target].calls), "")

    def call(self, given=ARGUMENTS):
        calls = self.profile.calls
        if calls.arguments in ("python", "nested_tags") or "{type}" in calls.parameter:
            arguments = write_arguments(given, calls.model_copy(update={"quotes_all_values": False}))
            arguments = re.sub(r"\[.*\]", lambda match: match[0].replace("'", '"'), arguments)
        elif calls.arguments == "tags":
            values = {k: v if isinstance(v, str) else json.dumps(v) for k, v in given.items()}
            arguments = "".join(calls.parameter.format(key=key, value=value) for key, value in values.items())
        elif calls.arguments == "bare_keys":
            arguments = re.sub(r'"(\w+)":', r"\1:", json.dumps(given, ensure_ascii=False, separators=",:"))
            arguments = arguments.replace('"', calls.quote)
        else:
            arguments = json.dumps(given, ensure_ascii=False)
        slots = {Slot.NAME: "forecast", Slot.ARGUMENTS: arguments, Slot.ID: "a1b2c3d4e", Slot.INDEX: "0"}
        whole = "".join(slots.get(step, step) for step in split_form(calls.object_layout()))
        slots |= {Slot.OBJECT: whole, Slot.OBJECTS: f"[{whole}]"}
        return calls.begin + "".join(slots.get(step, step) for step in split_form(calls.forms[0])) + calls.end

    def two_calls(self, first, second):
        calls = self.profile.calls
        first, second = self.call(first).removesuffix(calls.end), self.call(second).removeprefix(calls.begin)
        if "{objects}" in calls.forms[0]:
            before, _, after = calls.forms[0].partition("{objects}")
            return first.removesuffix(f"]{after}") + ", " + second.removeprefix(f"{before}[")
        return first + calls.separator + second

    async def answer(self, output, **fields):
        usual = {"temperature": 0, "max_tokens": 350, "return_token_ids": True, "grammar_start": GrammarStart()}
        return await answer_to(plan_for(self.model, name=STANDIN, **usual | script(output) | fields), self.pipeline)


class CountedAnswer(Answer):
    requests = 0  # to vLLM


async def answer_to(plan, pipeline):
    record, answer = Record("test"), CountedAnswer()
    failover = pipeline.failover(plan.served, record)
    stream = failover.stream

    def counted(*arguments):
        answer.requests += 1
        return stream(*arguments)

    failover.stream = counted
    with await pipeline.open_reply(plan, failover, record) as reply:
        await reply.run(lambda events: collect(events, [answer]))
    return answer


@pytest.fixture
async def pipeline(standin):
    async with open_pipeline(load_settings(None, {"upstreams": [standin]})) as pipeline:
        await until(pipeline.pool.listed_models)
        yield pipeline


def calls_of(answer):
    return [(call.name, json.loads(call.text)) for call in answer.calls]


@pytest.mark.parametrize("name", [name for name in distinct_syntaxes() if library().get(name).calls])
async def test_tool_choice(pipeline, name):
    family = Family(name, pipeline)
    talk = f"{family.thought('answer')}I would rather talk.{family.stop}"
    call = f"{family.thought('call')}⟦⟧{family.call()}{family.stop}"
    named = {"type": "function", "function": {"name": "forecast"}}
    forced, chosen, strict, free, forbidden = await asyncio.gather(
        family.answer(talk, tools=[CLOCK], tool_choice="required", parallel_tool_calls=False),
        family.answer("No.", tools=[CLOCK, forecast(FINITE_SCHEMA)], tool_choice=named, max_tokens=700),
        family.answer(call, tools=[CLOCK, forecast(strict=True)]),
        family.answer(talk, tools=[forecast(strict=True)]),
        family.answer(call, tools=[forecast()], tool_choice="none"),
    )
    thought = "Prose {is} free here." if family.model.thinks else ""
    assert (forced.reasoning, forced.content, calls_of(forced)) == (thought, "", [("clock", {})])
    assert forced.requests == 1
    assert forced.finish_reason == chosen.finish_reason == strict.finish_reason == "tool_calls"
    [(chosen_name, arguments)] = calls_of(chosen)
    assert (chosen_name, chosen.content) == ("forecast", "")
    jsonschema.validate(arguments, FINITE_SCHEMA)
    assert (strict.reasoning, calls_of(strict)) == (thought, [("forecast", ARGUMENTS)])
    assert strict.token_ids == vocabulary.encode(call)
    assert (free.reasoning, free.content, free.finish_reason) == (thought, "I would rather talk.", "stop")
    assert not forbidden.calls
    assert family.call() not in vocabulary.decode(forbidden.token_ids)


@pytest.mark.parametrize("name", [name for name in distinct_syntaxes() if library().get(name).calls])
async def test_a_strict_call_that_fails_is_drawn_again_under_its_grammar(pipeline, name):
    family, wrong, first = Family(name, pipeline), ARGUMENTS | {"days": 3}, ARGUMENTS | {"days": 7}
    schema = SCHEMA | {"properties": SCHEMA["properties"] | {"days": {"enum": [7]}}}
    outputs = [family.call(wrong), *([family.two_calls(first, wrong)] if family.profile.calls.parallel else [])]
    tools = [CLOCK, forecast(schema, strict=True)]
    answers = [family.answer(f"{family.thought('call')}⟦⟧{each}{family.stop}", tools=tools) for each in outputs]
    for count, answer in enumerate(await asyncio.gather(*answers), 1):
        assert (answer.content, calls_of(answer)) == ("", [("forecast", first)] * count)


@pytest.mark.parametrize("name", [name for name in distinct_syntaxes() if library().get(name).calls])
async def test_a_forced_call_has_its_optional_keys_in_any_order(pipeline, name):
    family, numbers = Family(name, pipeline), {key: {"type": "integer"} for key in "abc"}
    inner = {"type": "object", "properties": numbers, "required": ["b"]}
    schema = inner | {"properties": numbers | {"rows": {"type": "array", "items": inner}}}
    given = {"rows": [{"c": 4, "b": 5, "a": 6}], "c": 1, "b": 2, "a": 3}
    output = f"{family.thought('call')}⟦⟧{family.call(given)}{family.stop}"
    answer = await family.answer(output, tools=[forecast(schema)], tool_choice="required")
    assert (calls_of(answer), answer.requests) == ([("forecast", given)], 1)


@pytest.mark.parametrize("name", distinct_syntaxes())
async def test_response_format(pipeline, name):
    family = Family(name, pipeline)
    written = json.dumps(ARGUMENTS, ensure_ascii=False)
    complying = family.thought("answer") + written + family.stop
    python_style = FINITE_SCHEMA | {"type": "dict"}
    described, any_object, on_unknown_server, resisting = await asyncio.gather(
        family.answer(complying, response_format={"type": "json_schema", "json_schema": {"schema": SCHEMA}}),
        family.answer(complying, response_format={"type": "json_object"}),
        family.answer(complying, response_format={"type": "json_object"}, grammar_start=None),
        family.answer("No.", response_format={"type": "json_schema", "json_schema": {"schema": python_style}}),
    )
    thought = "Prose {is} free here." if family.model.thinks else ""
    for answer in (described, any_object, on_unknown_server):
        assert (answer.reasoning, answer.content, answer.finish_reason) == (thought, written, "stop")
    assert described.requests == any_object.requests == 1
    assert not resisting.reasoning
    jsonschema.validate(json.loads(resisting.content), FINITE_SCHEMA)


async def test_a_derived_profile_thinks_and_calls_in_one_request(pipeline):
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ tools | tojson if tools and loop.first else '' }}"
        "{% if m.reasoning_content %}<ponder>\n{{ m.reasoning_content }}\n</ponder>\n{% endif %}{{ m.content or '' }}"
        "{% for c in m.tool_calls or [] %}<do>{{ c.function.name }} {{ c.function.arguments | tojson }}</do>"
        "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    family = Family("qwen3", pipeline)
    family.model = model_for(template)
    output = "<ponder>\nProse is free.\n</ponder>\nNo.<|im_end|>"
    answer = await family.answer(output, tools=[CLOCK], tool_choice="required", parallel_tool_calls=False)
    assert (answer.reasoning, calls_of(answer), answer.requests) == ("Prose is free.", [("clock", {})], 1)


async def test_what_may_come_before_an_answer_under_a_grammar(pipeline):
    family, yes = Family("qwen3", pipeline), {"structured_outputs": {"choice": ["yes indeed"]}}
    pattern = {"structured_outputs": {"regex": "[^!]*yes[^!]*"}}
    answers = await asyncio.gather(
        family.answer("yes indeed<|im_end|>", **yes),
        family.answer("</think>\n\nyes indeed<|im_end|>", **yes),
        family.answer("\n<think>Is ⟦</think>⟧ a <tool_call>?</think>yes indeed<|im_end|>", **yes),
        family.answer("<think>yes</think>no<|im_end|>, yes indeed<|im_end|>", **pattern),
    )
    assert [answer.reasoning for answer in answers] == ["", "", "Is </think> a <tool_call>?", "yes"]
    assert all(answer.content.endswith("yes indeed") and answer.requests == 1 for answer in answers)


async def strict_call(family, schema, given, others=()):
    tools = [forecast(schema, strict=not others), *others]
    output = f"{family.thought('call')}⟦⟧{family.call(given)}{family.stop}"
    # Unless it is forced, a valid call never meets the grammar.
    answer = await family.answer(output, tools=tools, tool_choice="auto" if others else "required")
    return json.loads(answer.calls[0].text)


@pytest.mark.parametrize("name", ["qwen3-coder", "glm4.7", "gemma4"])
async def test_a_string_of_bounded_length_may_hold_tags(pipeline, name):
    family = Family(name, pipeline)
    schema = {"properties": {"page": {"type": "string", "minLength": 1, "maxLength": 16}}, "required": ["page"]}
    pages = ["<b>a < b</b> c", "a<b", "one two three four five"]
    *fitting, long = await asyncio.gather(*(strict_call(family, schema, {"page": page}) for page in pages))
    assert fitting == [{"page": page} for page in pages[:2]]
    assert long["page"].startswith("one two three")
    assert len(long["page"]) <= 16


@pytest.mark.parametrize("name", ["qwen3-coder", "gemma4"])
async def test_a_pattern_may_look_ahead(pipeline, name):
    schema = {"properties": {"tag": {"type": "string", "pattern": "^(?!-)[a-z-]{1,9}$"}}, "required": ["tag"]}
    assert await strict_call(Family(name, pipeline), schema, {"tag": "hex-nut"}) == {"tag": "hex-nut"}


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3-coder", "gemma4"])
async def test_combined_and_loosely_written_schemas(pipeline, name):
    family = Family(name, pipeline)
    city, days = ({"properties": {key: {"const": ARGUMENTS[key]}}, "required": [key]} for key in ("city", "days"))
    both, only_days = {"city": "São Paulo", "days": 2}, {"days": 2}
    all_of = {"allOf": [{"$ref": "#/$defs/city"}, days], "$defs": {"city": city}}
    either = {"properties": both.fromkeys(both, days["properties"]["days"]), "anyOf": [city, {"required": ["days"]}]}
    pair = {"type": "array", "items": [{"type": "string"}], "additionalItems": {"type": "integer"}}
    kinds = {"a": {"type": "integer"}, "b": {"type": "integer", "enum": [1]}, "c": {"$ref": "#/$defs/n"}}
    nullable, nulls = {key: each | {"nullable": True} for key, each in kinds.items()}, dict.fromkeys(kinds)
    cases = [
        (all_of, both, both),
        (all_of, both | {"days": 7}, both),
        (either, only_days, only_days),
        (either, {"days": 7}, only_days),
        ({"properties": days["properties"], "required": None, "items": None}, only_days, only_days),
        ({"type": "object", "properties": {}, "additionalProperties": True}, {"도시": "x"}, {"도시": "x"}),
        ({"properties": city["properties"], "required": ["city", "days"]}, both, both),
        ({"required": ["days"]}, both, both),
        ({"properties": {"days": {"type": "integer", "minimum": 1, "exclusiveMinimum": True}}}, only_days, only_days),
        ({"properties": {"days": {"type": "integer", "enum": []}}}, only_days, only_days),
        ({"properties": {"at": pair}}, {"at": ["a", 1]}, {"at": ["a", 1]}),
        ({"properties": nullable, "required": [*nullable], "$defs": {"n": {"type": "integer"}}}, nulls, nulls),
    ]
    found = await asyncio.gather(*(strict_call(family, schema, given) for schema, given, _ in cases))
    assert found == [wanted for *_, wanted in cases]


async def test_a_strict_tool_leaves_the_others_free(pipeline):
    deep = {"a": [{"b": [{"c": [1]}]}]}
    strict_clock = {"type": "function", "function": {"name": "clock", "strict": True}}
    assert await strict_call(Family("gemma4", pipeline), {}, deep, [strict_clock]) == deep


async def test_an_unmarked_call_is_strict_however_it_begins(pipeline):
    family, schema = Family("llama3", pipeline), {"properties": {"days": {"const": 2}}, "required": ["days"]}
    for opening in ['{"type": "function", "name": ', '{"name":']:
        output = f'{opening}"forecast", "parameters": {{"days": 7}}}}{family.stop}'
        answer = await family.answer(output, tools=[forecast(schema, strict=True)])
        assert calls_of(answer) == [("forecast", {"days": 2})]


async def test_vllms_own_constraints_hold_for_the_whole_answer(pipeline):
    family = Family("gemma2", pipeline)
    for asked in [{"choice": ["yes"]}, {"grammar": 'start: "yes"'}]:
        assert (await family.answer("\nyes", structured_outputs=asked)).content == "yes"


def test_a_schema_that_combines_itself_is_left_finite():
    node = {"allOf": [{"$ref": "#/$defs/node"}] * 2}
    assert len(json.dumps(enforceable(node | {"$defs": {"node": node}}))) < 10_000


async def test_a_marker_within_a_json_answer_is_text(pipeline):
    family, written = Family("hyperclovax-seed-think-14b", pipeline), '{"marker": "<|im_end|>"}'
    output = f"\n{written}<|im_end|><|endofturn|>"
    answer = await family.answer(output, response_format={"type": "json_object"})
    assert (answer.content, answer.finish_reason) == (written, "stop")


async def test_a_token_that_ends_the_thought_begins_the_answer_only_if_it_fits(pipeline):
    output = "<seed:think>Hm.</seed:think><b>"
    assert "><" in [vocabulary.decode([n]) for n in vocabulary.encode(output)]
    family = Family("seed-oss", pipeline)
    answer = await family.answer(output, structured_outputs={"choice": ["yes"]}, grammar_start=None)
    assert (answer.reasoning, answer.content) == ("Hm.", "yes")
    fitting = await family.answer(output + family.stop, structured_outputs={"choice": ["<b>"]})
    assert (fitting.reasoning, fitting.content, fitting.requests) == ("Hm.", "<b>", 1)


async def test_an_answer_is_still_owed_when_the_thought_ends_early(pipeline):
    family = Family("qwen3", pipeline)
    fields = {"structured_outputs": {"choice": ["yes"]}}
    given_up = await family.answer("<think>\nToo hard.<|im_end|>", **fields)
    out_of_budget = await family.answer("<think>\nOne two three four five", thinking_token_budget=3, **fields)
    assert (given_up.reasoning, given_up.content) == ("Too hard.", "yes")
    assert (out_of_budget.reasoning, out_of_budget.content) == ("One two", "yes")


async def test_a_schema_that_vllm_cannot_compile_is_named(pipeline):
    response_format = {"type": "json_schema", "json_schema": {"schema": {"type": "string", "pattern": "(("}}}
    with pytest.raises(InvalidRequest, match="response_format"):
        await Family("gemma2", pipeline).answer("No.", response_format=response_format)
