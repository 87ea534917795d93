"""`gateway verify` against a fake server, for the faults that only a server can have."""

import json
import os
import subprocess

import psutil
import pytest
from aiohttp import web

from gateway.verify.conversations import BUILT_IN
from tests.support import vocabulary
from tests.support.fake_executable import FakeExecutable
from tests.support.processes import GATEWAY
from tests.support.serving import HELLO, script, serving, until
from tests.verify.chatting_vllm import Chat

GEMMA = vocabulary.shipped_template("gemma2")
ANSWER = "It is warm today.<end_of_turn>"
[BOS], [END_OF_TURN], [WARM], [COLD] = map(vocabulary.encode, ["<bos>", "<end_of_turn>", " warm", " cold"])


@pytest.fixture
async def fake(start_fake, gemma2_folder):
    fake = await start_fake(gemma2_folder)
    fake.script = ANSWER
    fake.chat = Chat(fake, GEMMA)
    fake.chat.end_ids = [END_OF_TURN]
    return fake


@pytest.fixture
def verify(run, fake, requests_file):
    """For one plain request, unless others are given."""

    def verify(*requests, options=("--json",)):
        file = requests_file(*[{"messages": HELLO} | request for request in requests or [{}]])
        return run("verify", "--upstream", fake.url, "--requests", file, *options)

    return verify


def waver(fake, when, logprobs):
    """Has the model write " cold" for some requests."""

    async def complete(request, body):
        if body.get("logprobs"):
            best = {f"token_id:{token}": value for token, value in logprobs.items()}
            return web.json_response({"choices": [{"logprobs": {"top_logprobs": [best]}}]})
        fake.script = ANSWER.replace("warm", "cold") if when(body) else ANSWER
        return await fake.complete(request, body)

    fake.handlers["/v1/completions"] = complete


async def test_the_built_in_conversations_pass(run, fake):
    outcome = await run("verify", "--upstream", fake.url, "--json")
    assert (outcome.code, outcome.json["result"]) == (0, "pass")
    assert [(check["verdict"], check["tokens"]) for check in outcome.checks("output")] == [("ok", 6)] * 8
    assert "tool_history_as_text" in outcome.checks("prompt")[7]["cause"]


async def test_a_fault_that_both_sides_read_fails_unless_the_gateway_makes_up_for_it(verify, fake, tmp_path):
    [finding] = (await verify()).model["findings"]
    assert (finding["cause"], finding["made_up_for"]) == ("eos_not_turn_end", True)
    fake.chat.template = GEMMA.replace("model\\n", "bot\\n")
    (tmp_path / "broken.jinja").write_text(fake.chat.template)
    outcome = await verify(options=["--chat-template", tmp_path / "broken.jinja"])
    assert (outcome.code, "✗ other generation prompt" in outcome.text) == (1, True)
    assert "It is warm today." in outcome.text


async def test_a_named_change_does_not_excuse_another_template(verify, fake):
    fake.chat.template = GEMMA.replace('"model"}', '"bot"}').replace("model\\n", "bot\\n")
    outcome = await verify({"messages": [{"role": "system", "content": "Be brief."}, *HELLO]})
    assert (outcome.code, outcome.faults) == (1, {"other_template"})
    assert "system_as_user" in outcome.model["conversations"][0]["changes"]
    difference = outcome.checks("prompt")[0]["difference"]
    assert [side["token"] for side in difference["sides"]] == ["model", "bot"]
    assert difference["before"].endswith("Hello.<end_of_turn>\n<start_of_turn>")


async def test_another_tokenizer_is_a_fault_though_the_gateway_would_fall_back(verify, fake):
    async def tokenize(request, body):
        return web.json_response({"tokens": list(body["prompt"].encode())})

    fake.handlers["/tokenize"] = tokenize
    outcome = await verify()
    assert (outcome.code, outcome.faults, outcome.model["route"]) == (1, {"other_tokenizer"}, "chat")


@pytest.mark.parametrize(("wraps_text", "cause"), [(False, "calls_reshaped"), (True, "content_as_parts")])
async def test_what_vllm_makes_of_the_same_template_is_its_own_departure(verify, fake, tmp_path, wraps_text, cause):
    (tmp_path / "same.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% for call in m.tool_calls or [] %}<tool_call>{{ call.function }}"
        "{% endfor %}<end_of_turn>{% endfor %}"
    )
    fake.chat.template, fake.chat.wraps_text = (tmp_path / "same.jinja").read_text(), wraps_text
    options = ["--json", "--profile", "hermes", "--chat-template", tmp_path / "same.jinja"]
    request = {"messages": BUILT_IN[-1].request["messages"]}
    outcome = await verify(request, options=options)
    assert (outcome.code, outcome.checks("prompt")[0]["cause"]) == (0, cause)
    assert cause in outcome.departures
    fake.chat.template += "!"
    assert (await verify(request, options=options)).faults == {"other_template"}


async def test_a_second_bos_in_vllms_chat_is_a_fault(verify, fake):
    fake.chat.added_bos, fake.chat.chat_adds_bos = [BOS], True
    outcome = await verify()
    assert (outcome.code, outcome.faults) == (1, {"second_bos"})


async def test_a_second_bos_for_text_prompts_is_shown_with_its_remedy(verify, fake):
    fake.chat.added_bos = [BOS]
    outcome = await verify()
    assert outcome.code == 0
    assert "add_special_tokens" in outcome.departures["second_bos"]["remedy"]


async def test_a_stop_that_only_vllms_chat_misses_is_shown_with_its_remedy(verify, fake):
    fake.chat.end_ids = []
    outcome = await verify()
    assert (outcome.code, [*outcome.departures]) == (0, ["stop_never_seen"])
    assert f"Add {END_OF_TURN} to eos_token_id" in outcome.departures["stop_never_seen"]["remedy"]


async def test_an_end_token_that_only_ends_a_block_is_shown(verify, fake, hyperclovax_folder):
    fake.cards[0]["root"] = str(hyperclovax_folder)
    fake.chat.template, fake.chat.end_ids = vocabulary.shipped_template("hyperclovax"), vocabulary.encode("<|im_end|>")
    outcome = await verify(script("/think\nHm.<|im_end|>\n<|im_start|>assistant\nFour.<|im_end|><|endofturn|>"))
    assert outcome.code == 0
    assert "<|im_end|>" in outcome.departures["stopped_early"]["message"]


async def test_a_missing_parser_is_shown_with_its_flag(verify, fake):
    fake.chat.template, fake.chat.end_ids = vocabulary.shipped_template("chatml"), vocabulary.encode("<|im_end|>")
    tools = [{"type": "function", "function": {"name": "note"}}]
    options = ["--json", "--profile", "qwen3", "--chat-template", "chatml"]
    outcome = await verify(script("<think>Hm.</think>Four.<|im_end|>") | {"tools": tools}, options=options)
    assert [departure["remedy"] for departure in outcome.model["conversations"][0]["departures"]] == [
        "Start vLLM with --enable-auto-tool-choice --tool-call-parser hermes.",
        "Start vLLM with --reasoning-parser qwen3.",
    ]


@pytest.mark.parametrize(
    ("logprobs", "code", "cause"),
    [({WARM: -0.7, COLD: -0.72}, 0, "near_tie"), ({WARM: -0.1, COLD: -3}, 1, "other_output"), ({}, 1, "other_output")],
)
async def test_a_near_tie_is_no_fault(verify, fake, logprobs, code, cause):
    waver(fake, lambda body: not body.get("stream"), logprobs)
    outcome = await verify()
    [check] = outcome.checks("output")
    assert (outcome.code, check["cause"], check["difference"]["position"]) == (code, cause, 2)


async def test_the_same_tokens_spelled_otherwise_are_a_fault(verify, monkeypatch):
    monkeypatch.setattr("gateway.parsing.detokenize.Detokenizer.step", lambda _, n: vocabulary.decode([n]).strip())
    assert (await verify()).faults == {"other_text"}


async def test_a_stream_that_loses_text_is_a_fault(verify, monkeypatch):
    monkeypatch.setattr("gateway.apis.chat.encode.ChatEncoder._delta", lambda *_: b"")
    assert (await verify()).faults == {"other_stream"}


async def test_what_the_request_asks_of_the_gateway_is_no_fault(verify):
    marker = {"messages": [{"role": "user", "content": "What is <end_of_turn>?"}]}
    outcome = await verify({"stop": "warm"}, marker, {"n": 3, "temperature": 1, "stream": True, "max_tokens": 2})
    assert outcome.code == 0
    assert [(c["cause"], c["tokens"]) for c in outcome.checks("output")] == [("stop_string", 3), (None, 6), (None, 2)]
    assert outcome.checks("prompt")[1]["cause"] == "markers_escaped"


async def test_a_built_in_conversation_that_the_template_rules_out_is_skipped(run, fake, tmp_path):
    fake.chat.template = '{{ raise_exception("No.") if messages | length > 2 else "" }}' + GEMMA
    (tmp_path / "strict.jinja").write_text(fake.chat.template)
    outcome = await run("verify", "--upstream", fake.url, "--json", "--chat-template", tmp_path / "strict.jinja")
    assert (outcome.code, outcome.checks("prompt")[2]["verdict"]) == (0, "skipped")


async def test_every_model_of_every_upstream_is_verified(run, start_fake, fake, gemma2_folder, tmp_path, requests_file):
    async def not_found(request, body):
        return web.Response(status=404)

    replica, embedder = await start_fake(gemma2_folder), await start_fake(name="embedder")
    Chat(replica, vocabulary.shipped_template("chatml"))
    embedder.handlers["/v1/completions"] = not_found
    config = tmp_path / "gateway.yaml"
    aliases = {"short": {"model": "m", "defaults": {"stop": ["warm"]}}}
    config.write_text(json.dumps({"upstreams": [fake.url, replica.url, embedder.url], "aliases": aliases}))
    requests = requests_file(*({"model": name, "messages": HELLO} for name in ("short", "unknown", "embedder")))
    outcome = await run("verify", "--config", config, "--requests", requests, "--json")
    good, bad, skipped = outcome.json["models"]
    assert outcome.code == 1
    assert [c["checks"]["output"]["cause"] for c in good["conversations"]] == ["stop_string", None]
    assert {c["checks"]["prompt"]["cause"] for c in bad["conversations"]} == {"other_template"}
    assert skipped["skipped"]


async def test_a_proxy_that_passes_only_v1_will_do(verify, fake):
    async def not_found(request, body):
        return web.Response(status=404)

    async def echoing(request, body):
        response = await fake.complete(request, body)
        if isinstance(body["prompt"], str):
            return web.json_response(
                json.loads(response.body) | {"prompt_token_ids": vocabulary.encode(body["prompt"])}
            )
        return response

    fake.handlers |= {"/tokenize": not_found, "/v1/completions": echoing}
    outcome = await verify()
    assert (outcome.code, outcome.model["checks"]["tokenizer"]["verdict"]) == (0, "ok")


async def test_the_report_shows_the_first_difference_and_steers_no_terminal(verify, fake):
    fake.chat.template = GEMMA.replace("model\\n", "bot\\n")
    outcome = await verify({"messages": [{"role": "user", "content": "\x1b[2J[red]"}]}, options=())
    assert "✗ other template" in outcome.text
    assert "<start_of_turn>⟦model⟧\\n" in outcome.text
    assert "<start_of_turn>⟦bot⟧\\n" in outcome.text
    assert "\x1b" not in outcome.text
    assert outcome.text.splitlines()[-1].startswith("FAIL")


async def test_a_server_that_is_down_or_failing_gives_2(verify, fake):
    async def crash(request, body):
        return web.json_response({"error": {"message": "engine died"}}, status=500)

    fake.handlers["/v1/chat/completions"] = crash
    outcome = await verify()
    assert (outcome.code, outcome.model["conversations"][0]["error"]) == (2, "engine died")
    await fake.stop()
    outcome = await verify(options=())
    assert outcome.code == 2
    assert "cannot be reached" in outcome.text


async def test_a_request_that_the_gateway_refuses_gives_2(verify):
    outcome = await verify({}, {"top_p": 7})
    assert outcome.code == 2
    assert "top_p" in outcome.model["conversations"][1]["error"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "holds no request"),
        ('{\n"messages": [,]\n}', "not valid JSON"),
        ('{"messages": []}\n{oops}\n', "line 2 is not valid JSON"),
        ('[{"messages": []}, {"prompt": "Hi"}]', "request 2 is not a chat request"),
    ],
)
async def test_a_bad_requests_file_is_named_before_any_server_is_asked(run, tmp_path, text, complaint):
    (tmp_path / "requests").write_text(text)
    outcome = await run("verify", "--requests", tmp_path / "requests")
    assert outcome.code == 2
    assert complaint in outcome.errors


@pytest.mark.slow
def test_a_named_model_gets_a_vllm_for_as_long_as_it_takes(gemma2_folder, tmp_path):
    vllm = FakeExecutable(tmp_path)
    command = [*GATEWAY, "verify", gemma2_folder, "--json", "--", "--served-model-name", "named"]
    result = subprocess.run(command, env=os.environ | vllm.environment, capture_output=True, timeout=120)
    assert (result.returncode, json.loads(result.stdout)["models"][0]["model"]) == (0, "named")
    assert not psutil.pid_exists(vllm.starts[0]["pid"])


async def test_serve_logs_a_finding_once_for_all_replicas(start_fake, gemma2_folder, caplog):
    def logged():
        return [record.getMessage() for record in caplog.records if record.name == "gateway.checkpoints"]

    caplog.set_level("INFO", "gateway.checkpoints")
    replicas = [await start_fake(gemma2_folder), await start_fake(gemma2_folder)]
    async with serving(*(replica.url for replica in replicas)):
        await until(logged)
    [line] = logged()
    assert "m has a fault in its checkpoint (eos_not_turn_end)" in line
    assert f"Add {END_OF_TURN} to eos_token_id" in line
