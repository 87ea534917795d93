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
    (config := tmp_path / "config.yaml").write_text("api_key_file: first-keys")
    (tmp_path / "first-keys").write_text("ann: first")
    (tmp_path / "keys").write_text("ann: second\nbob: third")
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

        def reload_with(text, result, *, by_signal=False):
            before = metric("config_reloads_total", result=result)
            (draft := tmp_path / "draft").write_text(text)
            draft.replace(config)  # in one step, since the gateway may look at any moment
            if by_signal:
                os.killpg(gateway.process.pid, signal.SIGHUP)
            wait_until(lambda: metric("config_reloads_total", result=result) > before, f"{result}:\n{gateway.log}")

        body = {"messages": HELLO, "stream": True}
        with http.stream("POST", CHAT, json=body, headers={"x-api-key": "first"}) as stream:
            changed = "api_key_file: keys\naliases: {gpt-4o: m}\nkeys: {bob: {requests_per_minute: 3}}"
            reload_with(changed, "applied", by_signal=True)
            stream.read()
        assert text_of(stream) == LONG
        assert (set(statuses("first")), set(statuses("second", "gpt-4o"))) == ({401}, {200})
        assert statuses("third") == [200] * 3 + [429] * 5

        reload_with("api_key_file: keys\nalias: {}", "refused")
        wait_until(lambda: "did you mean 'aliases'?" in gateway.log, "the cause in the log")
        if workers > 1:
            children = psutil.Process(gateway.process.pid).children()
            next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
            wait_until(lambda: "starting another" in gateway.log, "a new worker")
        assert set(statuses("second", "gpt-4o")) == {200}
        assert metric("config_valid") == 0

        reload_with("api_key_file: keys\nvllm_args: --max-num-seqs 3", "applied")
        wait_until(lambda: "a restart is needed to change vllm_args" in gateway.log, "the warning")
        assert set(statuses("second", "gpt-4o")) == {404}
        assert metric("config_valid") == 1
        assert len(vllm.starts) == 1
        assert "Traceback" not in gateway.log
