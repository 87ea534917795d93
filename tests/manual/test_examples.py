"""The manual's commands, configs and requests. tests/batch/test_examples.py runs its batch jobs."""

import asyncio
import json
import re

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from gateway.cli.main import main
from tests.manual.pages import README, blocks, commands
from tests.support import vocabulary
from tests.support.serving import HELLO, script, serving

CHATML = vocabulary.shipped_template("chatml")
GATEWAY_URL = "http://127.0.0.1:9000"
ACME_OUTPUT = '<plan>Look it up.</plan><acme:call>forecast {"city": "Lima"}</acme:call><|im_end|>'


def examples(found):
    assert found
    return [pytest.param(example, id=f"{page}-{n}") for n, (page, example) in enumerate(found)]


def yaml_on(page):
    return next(code for name, code in blocks("yaml") if name == page)


def is_gateway_config(page, code):
    return page not in ("profiles.md", "deployment.md") or "upstreams:" in code


def needs_no_server(arguments):
    return arguments[0] in ("check", "render", "parse", "profiles") and "--upstream" not in arguments


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory):
    """The files that the examples name. A folder with a hub model's name is used in place of the hub."""
    folder = tmp_path_factory.mktemp("manual")
    for name in ("Qwen/Qwen3-8B", vocabulary.SMOLLM2, "my-model"):
        vocabulary.write_checkpoint(folder / name, CHATML, eos="<|im_end|>")
    vocabulary.write_checkpoint(folder / "acme/chat-8b", "{# <acme:call> #}" + CHATML)
    (folder / "profiles").mkdir()
    (folder / "profiles/acme.yaml").write_text(yaml_on("profiles.md"))
    (folder / "gateway.yaml").write_text(yaml_on("configuration.md"))
    (folder / "keys.txt").write_text("intern: sk-test\n")
    (folder / "request.json").write_text(json.dumps({"model": "my-model", "messages": HELLO}))
    (folder / "output.txt").write_text(ACME_OUTPUT)
    (folder / "trace.jsonl").touch()
    (folder / "examples").symlink_to(vocabulary.ROOT / "examples")
    return folder


@pytest.fixture
def run(readers_folder, monkeypatch):
    monkeypatch.chdir(readers_folder)

    def run(*arguments, given=""):
        result = CliRunner().invoke(main, arguments, input=given)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.mark.slow
@pytest.mark.parametrize("arguments", examples(commands("gateway")))
def test_a_command_runs_or_if_it_needs_a_server_has_valid_options(run, arguments):
    if needs_no_server(arguments):
        assert run(*arguments, given="Hello.")
    else:
        name, *options = arguments
        with main.get_command(None, name).make_context(name, options) as context:
            assert context.params


def test_the_example_of_a_repair_gives_what_the_page_says(run):
    [piped] = [arguments for page, arguments in commands("echo") if page == "repairs.md"]
    [arguments] = [arguments for page, arguments in commands("gateway") if page == "repairs.md"]
    parsed = json.loads(run(*arguments, given=piped[0] + "\n"))
    assert [json.loads(call["arguments"]) for call in parsed["tool_calls"]] == [{"city": "Lima"}]
    assert parsed["repairs"] == ["argument_syntax"]


@pytest.mark.parametrize("config", examples([block for block in blocks("yaml") if is_gateway_config(*block)]))
def test_a_config_passes_gateway_check(run, readers_folder, config):
    (readers_folder / "example.yaml").write_text(config)
    assert run("check", "example.yaml").startswith("OK")


def test_the_helm_values_fit_the_charts_schema():
    schema = json.loads((vocabulary.ROOT / "deploy/helm/values.schema.json").read_text())
    jsonschema.validate(yaml.safe_load(yaml_on("deployment.md")), schema)


def is_for_a_chat_model(arguments):
    return not any(word.endswith(("/rerank", "/transcriptions")) for word in arguments)


@pytest.mark.parametrize("arguments", examples([call for call in commands("curl") if is_for_a_chat_model(call[1])]))
async def test_a_curl_line_gets_an_answer(fake, gateway, arguments, monkeypatch):
    monkeypatch.setattr(fake, "script", '{"city": "Lima"}<|endoftext|>')  # fits the schema that one asks for
    [path] = [word.removeprefix(GATEWAY_URL) for word in arguments if word.startswith(GATEWAY_URL)]
    if "-d" in arguments:
        response = await gateway.http.post(path, json=json.loads(arguments[arguments.index("-d") + 1]))
        assert "fields_ignored" not in response.headers.get("x-gateway-changes", "")
    else:
        response = await gateway.http.get(path)
    assert response.status_code == 200, response.text


# The agents page needs Pydantic AI, which the tests do not install. The batch page has tests of its own.
@pytest.mark.slow
@pytest.mark.parametrize("code", examples([b for b in blocks("python") if b[0] not in ("agents.md", "batch.md")]))
async def test_an_sdk_example_runs(fake, code):
    async with serving(fake.url, aliases={"MODEL": "m"}) as gateway:
        await asyncio.to_thread(exec, code.replace(GATEWAY_URL, gateway.url), {})
    assert len(fake.received) >= code.count(".create(")


async def test_the_readmes_before_and_after_is_what_real_vllm_gives(standin):
    [(_, shown)] = blocks("text", [README])
    before, after = (
        {field: json.loads(value) for field, value in re.findall(r'(\w+): +(".*")', half)}
        for half in shown.split("\n\n")
    )
    turn = "/think\nNothing divides 17.<|im_end|>\n<|im_start|>assistant\nYes.<|im_end|><|endofturn|>"
    request = {"messages": [{"role": "user", "content": "Is 17 prime?"}], "max_tokens": 32} | script(turn)
    async with serving(standin) as gateway:
        for url, expected in [(standin, before), (gateway.url, after)]:
            [choice] = (await gateway.http.post(f"{url}/v1/chat/completions", json=request)).json()["choices"]
            reply = choice["message"] | {"finish_reason": choice["finish_reason"]}
            assert {
                field: reply[field] for field in ("reasoning", "content", "finish_reason") if reply[field]
            } == expected
