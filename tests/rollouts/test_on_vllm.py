"""Rollouts on real vLLM. tests/models has those of a real model."""

import pytest

from tests.apis.wire import said, thought, turn
from tests.guards.replies import THINK
from tests.rollouts.agent import branches_of, sampled_in
from tests.support import vocabulary
from tests.support.publishers import user
from tests.support.serving import script, serving

OUTPUT = "\nIt ra⟦in⟧s.<|im_end|><|endofturn|>"


async def tells_versions(gateway, vllm):
    schemas = (await gateway.http.get(f"{vllm}/openapi.json")).json()["components"]["schemas"]
    return "return_weight_versions" in schemas["CompletionRequest"]["properties"]


async def test_each_turn_has_vllms_ids_and_weight_version(standin):
    async with serving(standin) as gateway:
        history = []
        for question in ("Weather?", "And now?"):
            history.append(user(question))
            body = {"messages": history} | script(OUTPUT)
            reply = await gateway.http.post("/rollouts/r/v1/chat/completions", json=body)
            history.append(reply.json()["choices"][0]["message"])
        (branch,) = await branches_of(gateway)
        has_versions = await tells_versions(gateway, standin)
    assert sampled_in(branch) == vocabulary.encode(OUTPUT) * 2
    for each in branch["turns"]:
        whole = [{"version": "default", "start": each["start"], "end": each["end"]}]
        assert each["weight_versions"] == (whole if has_versions else None)


@pytest.mark.parametrize("fields", [{"stop": "STOP"}, {"thinking_token_budget": 5}])
async def test_so_has_one_that_the_gateway_steps_into(standin, fields):
    output = turn(thought("One STOP two three four five six seven eight nine ten eleven."), said("Yes STOP and so on."))
    body = {"messages": [user("Go.")], "n": 2, "max_tokens": 40} | script(output) | THINK | fields
    async with serving(standin) as gateway:
        await gateway.http.post("/rollouts/r/v1/chat/completions", json=body)
        branches, has_versions = await branches_of(gateway), await tells_versions(gateway, standin)
    assert len(branches) == 2
    for branch in branches:
        spans = branch["turns"][0]["weight_versions"] or ()
        sampled = [n for n, is_sampled in enumerate(branch["loss_mask"]) if is_sampled]
        assert [n for span in spans for n in range(span["start"], span["end"])] == (sampled if has_versions else [])
