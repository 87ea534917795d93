"""Reloading `gateway serve` as a process, with a fake `vllm` that it starts."""

import os
import signal

import httpx
import psutil
import pytest

from tests.production.helpers import CHAT, text_of
from tests.support.processes import gateway_process, wait_until
from tests.support.serving import HELLO
from tests.telemetry.scraping import AS_OPERATOR, METRICS_KEY, Scrape

pytestmark = pytest.mark.slow

LONG = " ".join(f"word{n}" for n in range(30))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_life_of_reloads(vllm, hyperclovax_folder, tmp_path, workers):
    config, keys = tmp_path / "config.yaml", tmp_path / "keys"
    config.write_text("api_key_file: keys")
    keys.write_text("ann: first")
    vllm.behave(script=f"{LONG}<|endoftext|>", seconds_per_chunk=0.01)
    arguments = [
        hyperclovax_folder,
        "--config",
        config,
        "--metrics-key",
        METRICS_KEY,
        "--workers",
        workers,
        "--",
        "--served-model-name",
        "m",
    ]
    new_connections = httpx.Limits(max_keepalive_connections=0)
    with (
        gateway_process(*arguments, env=vllm.environment) as gateway,
        httpx.Client(base_url=gateway.url, trust_env=False, timeout=60, limits=new_connections) as http,
    ):

        def statuses(key, model="m", times=8):
            body = {"model": model, "messages": HELLO, "max_tokens": 1}
            return [http.post(CHAT, json=body, headers={"x-api-key": key}).status_code for _ in range(times)]

        def metric(name, **labels):
            return Scrape(http.get("/metrics", headers=AS_OPERATOR).text)(name, **labels)

        def wait_for_reloads(result, count):
            wait_until(lambda: metric("config_reloads_total", result=result) == count, f"{result}:\n{gateway.log}")

        body = {"messages": HELLO, "stream": True}
        with http.stream("POST", CHAT, json=body, headers={"x-api-key": "first"}) as stream:
            keys.write_text("ann: second\nbob: third")
            config.write_text("api_key_file: keys\naliases: {gpt-4o: m}\nkeys: {bob: {requests_per_minute: 3}}")
            os.killpg(gateway.process.pid, signal.SIGHUP)
            wait_for_reloads("applied", 1)
            stream.read()
        assert text_of(stream) == LONG
        assert (set(statuses("first")), set(statuses("second", "gpt-4o"))) == ({401}, {200})
        assert statuses("third") == [200] * 3 + [429] * 5

        config.write_text("api_key_file: keys\nalias: {}")
        wait_for_reloads("refused", 1)
        wait_until(lambda: "did you mean 'aliases'?" in gateway.log, "the cause in the log")
        if workers > 1:
            children = psutil.Process(gateway.process.pid).children()
            next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
            wait_until(lambda: "starting another" in gateway.log, "a new worker")
        assert set(statuses("second", "gpt-4o")) == {200}
        assert metric("config_valid") == 0

        config.write_text("api_key_file: keys\nvllm_args: --max-num-seqs 3")
        wait_for_reloads("applied", 2)
        wait_until(lambda: "a restart is needed to change vllm_args" in gateway.log, "the warning")
        assert set(statuses("second", "gpt-4o")) == {404}
        assert metric("config_valid") == 1
        assert len(vllm.starts) == 1
        assert "Traceback" not in gateway.log
