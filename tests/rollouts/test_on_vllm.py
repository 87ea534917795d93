"""Rollouts on real vLLM. tests/models has those of a real model."""

from tests.rollouts.agent import branches_of, sampled_in
from tests.support import vocabulary
from tests.support.publishers import user
from tests.support.serving import script, serving

OUTPUT = "\nIt ra⟦in⟧s.<|im_end|><|endofturn|>"


async def test_each_turn_has_vllms_ids_and_weight_version(standin):
    async with serving(standin) as gateway:
        history = []
        for question in ("Weather?", "And now?"):
            history.append(user(question))
            body = {"messages": history} | script(OUTPUT)
            reply = await gateway.http.post("/rollouts/r/v1/chat/completions", json=body)
            history.append(reply.json()["choices"][0]["message"])
        (branch,) = await branches_of(gateway)
        schemas = (await gateway.http.get(f"{standin}/openapi.json")).json()["components"]["schemas"]
    assert sampled_in(branch) == vocabulary.encode(OUTPUT) * 2
    has_versions = "return_weight_versions" in schemas["CompletionRequest"]["properties"]
    for turn in branch["turns"]:
        whole = [{"version": "default", "start": turn["start"], "end": turn["end"]}]
        assert turn["weight_versions"] == (whole if has_versions else None)
