import json

import pytest

from tests.support import vocabulary
from tests.support.serving import HELLO


@pytest.fixture
def render(run):
    return lambda request, *options: run("render", "-", *options, input=json.dumps({"messages": HELLO} | request))


async def test_the_body_is_the_one_that_a_live_gateway_sends(render, gateway, fake, hyperclovax_folder):
    request = {"model": "m:think", "messages": [{"role": "developer", "content": "Be brief."}, *HELLO], "seed": 1}
    shown = (await render(request, "--tokenizer", hyperclovax_folder, "--max-model-len", 8192, "--json")).json
    response = await gateway.chat(**request)
    assert shown["upstream"] == fake.received[0].body
    assert ", ".join(shown["changes"]) == response.headers["x-gateway-changes"]
    assert vocabulary.decode(shown["prompt_token_ids"]) == shown["prompt"]
    assert shown["prompt"].endswith("<|im_start|>assistant/think\n")


async def test_only_real_control_tokens_are_marked(render, gemma2_folder):
    outcome = await render({"messages": [{"role": "system", "content": "Say <end_of_turn> \x1b[2J"}]}, gemma2_folder)
    assert "⟦<bos>⟧⟦<start_of_turn>⟧user\nSay <end_of_turn> \\x1b[2J⟦<end_of_turn>⟧\n" in outcome.text
    assert "gemma2, because its chat template holds" in outcome.text
    assert "markers_escaped, system_as_user" in outcome.text


async def test_the_config_gives_the_model_and_its_aliases(render, gemma2_folder, tmp_path):
    config = {
        "models": {"gemma": {"tokenizer": str(gemma2_folder), "defaults": {"temperature": 0.3}}},
        "aliases": {"short": {"defaults": {"max_tokens": 5}}},
    }
    (tmp_path / "gateway.yaml").write_text(json.dumps(config))
    body = (await render({"model": "short"}, "--config", tmp_path / "gateway.yaml", "--json")).json["upstream"]
    assert (body["model"], body["temperature"], body["max_tokens"]) == ("gemma", 0.3, 5)


async def test_a_request_with_an_image_shows_the_chat_route(render, gemma2_folder):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    shown = (await render({"messages": [{"role": "user", "content": [image]}]}, gemma2_folder, "--json")).json
    assert (shown["upstream_path"], shown["prompt_token_ids"]) == ("/v1/chat/completions", [])


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [({}, "name a MODEL"), ({"top_p": 7}, "top_p"), ({"model": "/no/such"}, "does not exist")],
)
async def test_what_cannot_be_rendered_says_why(render, request_, complaint):
    outcome = await render(request_)
    assert outcome.code == 2
    assert complaint in outcome.errors
