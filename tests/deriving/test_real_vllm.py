"""On real vLLM, for each argument syntax: a derived profile forces calls, and serves a history of them."""

import asyncio
import json

import jsonschema
import pytest

from tests.grammar.test_enforcement import ARGUMENTS, CLOCK, FINITE_SCHEMA, answer_to, calls_of, forecast, pipeline
from tests.support import vocabulary
from tests.support.made_up import SYNTAXES, Family
from tests.support.models import plan_for
from tests.support.publishers import assistant, result, user
from tests.support.real_vllm import STANDIN
from tests.support.serving import script

__all__ = ["pipeline"]


@pytest.mark.parametrize("seed", range(len(SYNTAXES)), ids=SYNTAXES)
async def test_forced_calls_and_a_history(pipeline, seed):
    family = Family(seed)
    reasoning = "Hm." if family.reasoning else ""
    history = [user("Rain?"), assistant("", ("c1", "forecast", json.dumps(ARGUMENTS))), result("c1", "Wet.")]

    def plan(output, **fields):
        return plan_for(
            family.model, name=STANDIN, messages=history, temperature=0, max_tokens=250, **script(output), **fields
        )

    async def answer(output, **fields):
        return await answer_to(plan(output, **fields), pipeline)

    talk, call = (
        family.output(reasoning, "I would rather talk."),
        family.output(reasoning, "", [("forecast", ARGUMENTS)]),
    )
    named = {"type": "function", "function": {"name": "forecast"}}
    resisting, complying, free = await asyncio.gather(
        answer(talk, tools=[CLOCK, forecast(FINITE_SCHEMA)], tool_choice=named),
        answer(call, tools=[CLOCK, forecast()], tool_choice="required"),
        answer(talk, tools=[forecast()]),
    )
    [(name, arguments)] = calls_of(resisting)
    assert (name, resisting.content, resisting.finish_reason) == ("forecast", "", "tool_calls")
    jsonschema.validate(arguments, FINITE_SCHEMA)
    assert (complying.reasoning, calls_of(complying)) == (reasoning, [("forecast", ARGUMENTS)])
    assert (free.reasoning, free.content, free.finish_reason) == (reasoning, "I would rather talk.", "stop")
    past_call = family.output("", "", [("forecast", ARGUMENTS)])
    assert past_call in vocabulary.decode(plan(talk, tools=[forecast()]).prompt.token_ids)
