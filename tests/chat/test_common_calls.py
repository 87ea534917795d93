"""Tools on a model that has no call syntax."""

import json

import pytest

from gateway.generation.token_output import TokenOutput
from tests.support import vocabulary
from tests.support.models import answer_of, model_for, plan_for
from tests.support.serving import serving

PARAMETERS = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "forecast", "description": "Weather.", "parameters": PARAMETERS}}]
CALL = '<tool_call>\n{"name": "forecast", "arguments": {"city": "Oslo"}}\n</tool_call>'
PAST_CALL = {"id": "a", "type": "function", "function": {"name": "forecast", "arguments": '{"city":"Oslo"}'}}
QUESTION = {"role": "user", "content": "Will it rain in Oslo?"}
HISTORY = [
    QUESTION,
    {"role": "assistant", "content": "One moment.", "tool_calls": [PAST_CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "Sleet."},
]


def gemma():
    return model_for(vocabulary.shipped_template("gemma2"), bos="<bos>", eos="<eos>")


def test_tools_past_calls_and_results_reach_the_prompt_in_the_syntax_that_is_asked_for():
    plan = plan_for(gemma(), messages=HISTORY, tools=TOOLS)
    description, _, rest = plan.prompt.text.partition("Will it rain in Oslo?")
    assert json.dumps(PARAMETERS) in description
    assert '<tool_call>\n{"name": "tool_name"' in description
    assert f"model\nOne moment.\n{CALL}<end_of_turn>\n<start_of_turn>user\nTool result:\nSleet.<end_of_turn>" in rest
    assert "tools_described" in plan.changes


@pytest.mark.parametrize("template", ["gemma2", "chatml"])
@pytest.mark.parametrize(("tools", "content", "calls"), [(TOOLS, "Wait.", 2), (None, f"Wait.\n{CALL}\n{CALL}", 0)])
def test_calls_are_read_only_in_a_request_with_tools(template, tools, content, calls):
    plan = plan_for(model_for(vocabulary.shipped_template(template)), tools=tools)
    output = TokenOutput(plan, 0, plan.start, plan.vocabulary)
    for token_id in vocabulary.encode(f"Wait.\n{CALL}\n{CALL}"):
        output.add(token_id)
    output.finish("stop", None)
    answer = answer_of(output.drain())
    assert answer.content == content
    assert [(call.name, json.loads(call.text)) for call in answer.calls] == [("forecast", {"city": "Oslo"})] * calls


@pytest.mark.parametrize("route", ["token", "chat"])
async def test_a_real_model_with_no_call_syntax_makes_a_forced_call_and_reads_its_result(smollm2, route):
    async with serving(smollm2, models={vocabulary.SMOLLM2: {"route": route}}) as gateway:
        fields = {"tools": TOOLS, "temperature": 0, "max_tokens": 60, "parallel_tool_calls": False}
        forced = await gateway.chat(messages=[QUESTION], tool_choice="required", **fields)
        answered = await gateway.chat(messages=HISTORY, return_token_ids=True, **fields | {"max_tokens": 1})
        tokenizer = next(iter(gateway.pipeline.catalog.models.values())).model.vocabulary.tokenizer
    [call] = forced.json()["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"])["city"] in ("Oslo", "Lima")
    assert ("chat_route" in forced.headers["x-gateway-changes"]) == (route == "chat")
    prompt = tokenizer.decode(answered.json()["prompt_token_ids"])
    assert all(text in prompt for text in ("### forecast", CALL, "Tool result:\nSleet."))
