"""`gateway launch`, with a stand-in for each agent that shows how it was started."""

import asyncio
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.agents.scripted import MODEL, TEMPLATE, scripted_gateway
from tests.support import vocabulary
from tests.support.processes import GATEWAY, free_port

pytestmark = pytest.mark.slow

SHOWS_ITS_START = f"""#!{sys.executable}
import json, os, sys
print(json.dumps({{"arguments": sys.argv[1:], "environment": dict(os.environ)}}))
sys.exit(7)
"""
ALIAS = """it's "$(odd)" é"""


@pytest.fixture
async def url(tmp_path):
    checkpoint = vocabulary.write_checkpoint(tmp_path / "coder", TEMPLATE)
    async with scripted_gateway(checkpoint, 131_072, api_keys=["s3cret"], aliases={ALIAS: MODEL}) as (_, gateway):
        yield gateway.url


@pytest.fixture
def run(tmp_path):
    (tmp_path / "bin").mkdir()
    for agent in ("claude", "codex", "opencode"):
        (tmp_path / "bin" / agent).write_text(SHOWS_ITS_START)
        (tmp_path / "bin" / agent).chmod(0o755)

    async def run(*command, **variables):
        environment = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path), "GATEWAY_API_KEY": "s3cret"} | variables
        return await asyncio.to_thread(subprocess.run, command, env=environment, capture_output=True, text=True)

    return run


async def test_codex_gets_the_window_and_a_catalog_and_its_own_arguments(run, url):
    ran = await run(*GATEWAY, "launch", "codex", "--url", f"{url}/v1/", "--", "exec", "--model", "x")
    assert ran.returncode == 7, ran.stderr
    start = json.loads(ran.stdout)
    assert start["arguments"][-3:] == ["exec", "--model", "x"]
    config = tomllib.loads("\n".join(start["arguments"][1:-3:2]))
    provider = config["model_providers"][config["model_provider"]]
    assert (config["model"], config["model_context_window"], provider["base_url"]) == (MODEL, 131_072, f"{url}/v1")
    assert start["environment"][provider["env_key"]] == "s3cret"
    [entry] = json.loads(Path(config["model_catalog_json"]).read_text())["models"]
    assert (entry["slug"], entry["context_window"], entry["input_modalities"]) == (MODEL, 131_072, ["text"])


@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
async def test_the_printed_command_starts_the_agent_alike_and_hides_the_key(run, url, agent):
    launch = [*GATEWAY, "launch", agent, "--url", url, "--model", ALIAS]
    printed = (await run(*launch, "--print", "--", "a b")).stdout
    assert "s3cret" not in printed
    by_shell = json.loads((await run("/bin/sh", "-c", printed)).stdout)
    direct = json.loads((await run(*launch, "--", "a b", GATEWAY_API_KEY="team: s3cret, another")).stdout)
    assert by_shell["arguments"] == direct["arguments"]
    assert "s3cret" not in str(direct["arguments"])
    del direct["environment"]["GATEWAY_API_KEY"]
    assert direct["environment"].items() <= by_shell["environment"].items()


async def test_a_rollout_is_in_the_base_url(run, url):
    start = json.loads((await run(*GATEWAY, "launch", "claude", "--url", url, "--rollout", "task-7")).stdout)
    assert start["environment"]["ANTHROPIC_BASE_URL"] == f"{url}/rollouts/task-7"


async def test_what_is_wrong_is_named(run, url):
    for arguments, variables, words in [
        (["--url", url], {"GATEWAY_API_KEY": "wrong"}, "key is missing or wrong"),
        (["--url", url, "--model", "absent"], {}, f"The models are: {MODEL}"),
        (["--url", f"127.0.0.1:{free_port()}"], {}, "no gateway answers"),
        (["--url", url, "--rollout", "a/b"], {}, "a rollout's id has"),
        (["--url", url], {"PATH": "/nowhere"}, "npm install --global @openai/codex"),
    ]:
        ran = await run(*GATEWAY, "launch", "codex", *arguments, **variables)
        assert (ran.returncode, words in ran.stderr) == (2, True), ran.stderr
