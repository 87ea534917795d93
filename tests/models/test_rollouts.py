"""Rollouts of a real model."""

import httpx
import pytest

from tests.rollouts.agent import APIS, Agent, branches_of
from tests.support.real_vllm import GRANITE
from tests.support.serving import serving

pytestmark = pytest.mark.vllm


@pytest.mark.parametrize("api", APIS)
async def test_a_tool_loop_is_one_branch_with_the_logprobs_that_vllm_gives_for_its_ids(granite, api):
    async with serving(granite) as gateway:
        await gateway.http.put("/rollouts/r", json={"sampling": {"temperature": 0, "max_tokens": 40}})
        async with Agent(api, f"{gateway.url}/rollouts/r", GRANITE, stream=api != "chat") as agent:
            turns = await agent.ask("Get the forecast for Lima.") + await agent.ask("Get the forecast for Oslo.")
        (branch,) = await branches_of(gateway)
    assert (len(branch["turns"]), branch["unsampled_turns"]) == (turns, 0)
    assert turns > 2 and branch["turns"][0]["finish_reason"] == "tool_calls"

    ids = branch["token_ids"]
    async with httpx.AsyncClient(timeout=120, trust_env=False) as http:
        body = {"model": GRANITE, "prompt": ids, "max_tokens": 1, "prompt_logprobs": 0}
        theirs = (await http.post(f"{granite}/v1/completions", json=body)).json()["choices"][0]["prompt_logprobs"]
    sampled = [n for n, is_sampled in enumerate(branch["loss_mask"]) if is_sampled]
    ours, expected = [branch["logprobs"][n] for n in sampled], [theirs[n][str(ids[n])]["logprob"] for n in sampled]
    assert ours == pytest.approx(expected, abs=1e-3)
    assert min(ours) < -0.1  # so that a shift by one token would show


async def test_outside_a_rollout_responses_has_vllms_own_logprobs(granite):
    request = {"model": GRANITE, "input": "Name a city.", "temperature": 0, "max_output_tokens": 4, "top_logprobs": 2}
    request["include"] = ["message.output_text.logprobs"]
    async with serving(granite) as gateway:
        replies = [await gateway.http.post(f"{url}/v1/responses", json=request) for url in (gateway.url, granite)]
    ours, theirs = (reply.json()["output"][0]["content"][0]["logprobs"] for reply in replies)
    assert ours
    for our, their in zip(ours, theirs, strict=True):
        assert (our["token"], our["bytes"]) == (their["token"], their["bytes"])
        assert our["logprob"] == pytest.approx(their["logprob"], abs=1e-3)
        assert [top["token"] for top in our["top_logprobs"]] == [top["token"] for top in their["top_logprobs"]]
