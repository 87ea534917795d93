"""Kills and faults on real vLLM."""

import asyncio
import json
import re
import secrets

import httpx
import psutil
import pytest

from tests.production.helpers import (
    BODIES,
    CHAT,
    COMPLETIONS,
    descendants,
    error_of,
    raw_request,
    wait_until_gone,
)
from tests.support import real_vllm
from tests.support.processes import gateway_process, wait_until
from tests.support.serving import HELLO, script, serving

ENDLESS = {"ignore_eos": True, "max_tokens": 30_000, **script("\nOn and on")}
WITH_PARSERS = """
version: 1
extends: hyperclovax-seed-think-14b
vllm: {reasoning_parser: qwen3, tool_call_parser: hermes}
"""


def endless_at(pace):
    """While this request runs, each of vLLM's steps takes so many seconds."""
    return ENDLESS | {"vllm_xargs": ENDLESS["vllm_xargs"] | {"pace": pace}}


@pytest.mark.vllm
def test_a_reply_outlives_a_killed_vllm_and_no_orphan_outlives_a_killed_gateway(tmp_path):
    def vllm_processes():
        (api,) = [child for child in psutil.Process(gateway.process.pid).children() if "serve" in child.cmdline()]
        assert any("EngineCore" in " ".join(child.cmdline()) for child in descendants(api))
        return [api, *descendants(api)]

    (tmp_path / "with-parsers.yaml").write_text(WITH_PARSERS)
    arguments = [real_vllm.standin_folder(), "--profile-dir", tmp_path, "--profile", "with-parsers"]
    arguments += ["--max-model-len", 32768, "--", *real_vllm.STANDIN_ARGUMENTS]
    with (
        gateway_process(*arguments, env=real_vllm.standin_environment(), seconds=500) as gateway,
        httpx.Client(base_url=gateway.url, timeout=500, trust_env=False) as http,
    ):
        wait_until(lambda: "vLLM has loaded" in gateway.log, "the supervisor's first check")
        first = vllm_processes()
        assert {"qwen3", "hermes"} <= set(first[0].cmdline())
        counting = " ".join(map(str, range(100)))
        chat = {"messages": HELLO, "stream": True} | script(f"\n{counting}<|endofturn|>")
        with (
            http.stream(
                "POST", COMPLETIONS, json={"prompt": "Hello.", "stream": True} | endless_at(pace=0.1)
            ) as relayed,
            http.stream("POST", CHAT, json=chat) as steered,
        ):
            lines = steered.iter_lines()
            begun = [next(lines) for _ in range(20)]
            first[0].kill()
            relayed.read()
            wait_until_gone(first)
            events = [json.loads(line[6:]) for line in [*begun, *lines] if line.startswith("data: {")]
        assert error_of(relayed)["code"] == "upstream_broken"
        assert "".join(event["choices"][0]["delta"].get("content", "") for event in events) == counting
        wait_until(lambda: '"resumes":1' in gateway.log, "the request log")

        # The reasoning parser must not switch grammars off.
        held = {"prompt": "Hello.", "structured_outputs": {"choice": ["yes"]}} | script("no")
        assert http.post(COMPLETIONS, json=held).json()["choices"][0]["text"] == "yes"

        second = descendants(gateway.process)
        assert set(vllm_processes()) <= set(second)
        with http.stream("POST", CHAT, json={"messages": HELLO, "stream": True} | ENDLESS):
            gateway.process.kill()
            wait_until_gone(second)


async def wait_until_running(gateway, count):
    (server,) = gateway.pipeline.pool.replicas
    async with asyncio.timeout(20):  # far less than the answer would take
        while True:
            metrics = (await gateway.http.get(f"{server.url}/metrics")).text
            if float(re.search(r"^vllm:num_requests_running\S* (\S+)", metrics, re.M)[1]) == count:
                return
            await asyncio.sleep(0.02)


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("stream", [True, False])
async def test_a_client_that_leaves_stops_the_generation(standin, path, stream):
    async with serving(standin) as gateway:
        await wait_until_running(gateway, 0)
        async with raw_request(gateway.url, path, BODIES[path] | ENDLESS | {"stream": stream}):
            await wait_until_running(gateway, 1)
        await wait_until_running(gateway, 0)


async def test_a_client_that_leaves_before_the_first_token_stops_the_prefill(standin):
    # vLLM reads a long prompt in several steps, and the salt keeps it out of the prefix cache.
    body = {"messages": [{"role": "user", "content": " a" * 30_000}], "cache_salt": secrets.token_hex(), "stream": True}
    async with serving(standin) as gateway:
        await wait_until_running(gateway, 0)
        async with raw_request(gateway.url, CHAT, body | endless_at(pace=0.7)):
            await wait_until_running(gateway, 1)
        await wait_until_running(gateway, 0)
        metrics = (await gateway.http.get("/metrics")).text
    assert 'gateway_client_disconnects_total{api="chat",model="standin"} 1' in metrics
    assert 'gateway_time_to_first_token_seconds_count{api="chat",model="standin"} 0' in metrics


async def test_refusals_keep_their_status(standin):
    async with serving(standin) as gateway:
        for stream in (True, False):
            inside_a_200 = await gateway.chat(stream=stream, logit_bias={"9999999": 1})
            assert inside_a_200.status_code == 400
            assert "9999999" in error_of(inside_a_200)["message"]

            for length in (32768, 40000):
                response = await gateway.http.post(COMPLETIONS, json={"prompt": [100] * length, "stream": stream})
                error = error_of(response)
                assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
                assert "32768" in error["message"]
                assert str(length) in error["message"]
