"""`gateway verify` against real vLLM, with each fault planted on the gateway's side."""

import json

import pytest

from tests.support import vocabulary
from tests.support.serving import HELLO, script

HYPERCLOVAX = vocabulary.shipped_template("hyperclovax")
THOUGHT = "/think\nAdd them up.<|im_end|>\n<|im_start|>assistant\nFour.<|im_end|><|endofturn|>"


@pytest.fixture
def verify(run, standin, requests_file):
    def verify(*options, requests=({},)):
        file = requests_file(*({"messages": HELLO} | script(THOUGHT) | request for request in requests))
        return run("verify", "--upstream", standin, "--requests", file, "--max-tokens", 24, "--json", *options)

    return verify


async def test_a_real_model_passes(run, smollm2):
    outcome = await run("verify", "--upstream", smollm2, "--max-tokens", 10, "--json")
    assert (outcome.code, outcome.model["checks"]["tokenizer"]["verdict"]) == (0, "ok")
    assert {check["verdict"] for check in outcome.checks("prompt")} == {"ok", "explained"}
    assert {check["verdict"] for check in outcome.checks("output") + outcome.checks("stream")} <= {"ok", "near_tie"}


async def test_vllms_own_chat_departs_where_the_gateway_does_not(verify):
    outcome = await verify()
    assert outcome.code == 0
    assert outcome.checks("output")[0]["tokens"] == len(vocabulary.encode(THOUGHT))
    assert outcome.departures.keys() == {"stop_never_seen", "special_tokens_stripped", "missing_parser"}


async def test_the_gateways_own_steering_is_named(verify):
    requests = [{"thinking_token_budget": 2}, {"response_format": {"type": "json_object"}}]
    outcome = await verify(requests=requests)
    assert outcome.code == 0
    assert [check["cause"] for check in outcome.checks("output")] == ["thinking_budget", None]


async def test_the_chat_route_is_verified_too(verify, tmp_path):
    (tmp_path / "gateway.yaml").write_text("models: {standin: {route: chat}}")
    outcome = await verify("--config", tmp_path / "gateway.yaml")
    assert (outcome.code, outcome.model["route"]) == (0, "chat")
    assert outcome.checks("output")[0]["tokens"] == len(vocabulary.encode(THOUGHT))


async def test_another_template_is_a_fault(verify):
    outcome = await verify("--chat-template", "chatml")
    assert (outcome.code, outcome.faults) == (1, {"other_template"})


@pytest.mark.parametrize("swapped", [("Hello", "Ġworld"), ("Ġthe", "Ġof")], ids=["gateway refuses", "gateway accepts"])
async def test_another_tokenizer_is_a_fault(verify, tmp_path, swapped):
    folder = vocabulary.write_checkpoint(tmp_path / "other", HYPERCLOVAX)
    definition = json.loads(vocabulary.definition())
    ids, (one, other) = definition["model"]["vocab"], swapped
    ids[one], ids[other] = ids[other], ids[one]
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    outcome = await verify("--tokenizer", folder, requests=[{"messages": [{"role": "user", "content": "One of the"}]}])
    assert (outcome.code, outcome.faults) == (1, {"other_tokenizer"})


@pytest.mark.parametrize(("kept", "missing"), [("<|stop|>", "<|endofturn|>"), ("<|endofturn|>", "<|stop|>")])
async def test_a_missing_stop_is_a_fault(verify, tmp_path, kept, missing):
    profile = {"version": 1, "extends": "hyperclovax-seed-think-14b", "stop_tokens": [kept]}
    (tmp_path / "careless.yaml").write_text(json.dumps(profile))
    outcome = await verify("--profile-dir", tmp_path, "--profile", "careless")
    assert (outcome.code, outcome.faults - {"misread_turn", "leaked_marker"}) == (1, {"missing_stop"})
    assert f"Add {missing} to stop_tokens" in outcome.model["checks"]["stops"]["remedy"]


async def test_a_second_bos_is_a_fault(verify, tmp_path):
    folder = vocabulary.write_checkpoint(tmp_path / "twice", "{{ bos_token }}" + HYPERCLOVAX, bos="<|im_start|>")
    outcome = await verify("--tokenizer", folder)
    assert (outcome.code, outcome.faults) == (1, {"second_bos"})
