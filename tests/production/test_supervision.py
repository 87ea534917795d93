"""`gateway serve MODEL` as a process, with a fake `vllm`."""

import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.production.helpers import CHAT, descendants, error_of, text_of, wait_until_gone
from tests.support.processes import answers, gateway_process, wait_until
from tests.support.serving import HELLO

pytestmark = pytest.mark.slow

LONG = " ".join(f"word{n}" for n in range(30))


@pytest.fixture
def serve(vllm, hyperclovax_folder, tmp_path):
    def start(*arguments, config="", env=None, **options):
        (file := tmp_path / "config.yaml").write_text(config)
        model = [hyperclovax_folder, "--config", file, *arguments, "--", "--served-model-name", "m"]
        return gateway_process(*model, env=vllm.environment | (env or {}), **options)

    return start


@pytest.fixture
def http():
    with httpx.Client(trust_env=False, timeout=60, verify=False) as client:
        yield client


def test_a_whole_life(serve, vllm, http):
    vllm.behave(held=True)
    keys = {"GATEWAY_API_KEY": "ann: first-key, second-key", "GATEWAY_UPSTREAM_API_KEY": "upstream-key"}
    http.headers["x-api-key"] = "second-key"
    with serve(config="timeouts: {keep_alive: 0.05}", env=keys, wait_for="/health") as gateway:
        assert http.get(gateway.url + "/ready").status_code == 503
        assert [entry["id"] for entry in http.get(gateway.url + "/v1/models").json()["data"]] == ["m"]
        with http.stream("POST", gateway.url + CHAT, json={"messages": HELLO, "stream": True}) as waiting:
            lines = waiting.iter_lines()
            assert next(lines) == ": keep-alive"
            vllm.behave()
            assert '"content":"Hi' in "".join(lines)
        wait_until(lambda: "vllm | Loading weights" in gateway.log, "vLLM's output")

        curl = wait_until(lambda: re.search(r"curl .*", gateway.log), "the curl line")[0]
        tried = subprocess.run(curl, shell=True, capture_output=True, text=True, env={"KEY": "first-key"}, check=True)
        assert '"content":"Hi."' in tried.stdout

        wait_until(lambda: "vLLM has loaded" in gateway.log, "the supervisor's first check")
        (first,) = vllm.starts
        assert os.getpgid(first["pid"]) == first["pid"]
        assert first["environment"]["VLLM_API_KEY"] == "upstream-key"
        assert "first-key" not in str(first) + gateway.log
        engine = psutil.Process(first["engine_pid"])
        os.kill(first["pid"], signal.SIGKILL)
        assert text_of(http.post(gateway.url + CHAT, json={"messages": HELLO})) == "Hi."
        assert len(vllm.starts) == 2
        wait_until_gone([engine])

        family = descendants(gateway.process)
        gateway.process.terminate()
        assert gateway.process.wait(30) == 0
        wait_until_gone(family)


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_a_stream_finish(serve, vllm, http, workers):
    vllm.behave(script=f"\n{LONG}<|endoftext|>", seconds_per_chunk=0.01)
    with serve("--workers", workers) as gateway:
        family = descendants(gateway.process)
        with http.stream("POST", gateway.url + CHAT, json={"messages": HELLO, "stream": True}) as response:
            gateway.process.terminate()
            response.read()
        assert text_of(response) == LONG
        assert gateway.process.wait(30) == 0
        wait_until_gone(family)
        assert "Traceback" not in gateway.log


def test_a_vllm_that_cannot_start_ends_the_gateway_and_frees_those_who_wait(serve, vllm, http):
    vllm.behave(held=True)
    with (
        serve(config="timeouts: {keep_alive: 0.05}", wait_for="/health") as gateway,
        http.stream("POST", gateway.url + CHAT, json={"messages": HELLO, "stream": True}) as waiting,
    ):
        vllm.behave(fail="ValueError: no memory for the cache")
        waiting.read()
        assert error_of(waiting)["code"] == "shutting_down"
        assert gateway.process.wait(30) == 2
        assert gateway.log.endswith("Its last lines:\n  Loading weights\n  ValueError: no memory for the cache\n")
        assert len(vllm.starts) == 1


def test_a_vllm_that_stops_serving_is_restarted_with_back_off_but_not_for_ever(serve, vllm):
    with serve(config="timeouts: {health_check: 0.05}") as gateway:
        wait_until(lambda: "vLLM has loaded" in gateway.log, "the supervisor's first check")
        vllm.behave(fail="the GPU is gone")
        os.kill(vllm.starts[0]["pid"], signal.SIGUSR1)
        assert gateway.process.wait(60) == 2
        assert re.findall(r"restarting it in (\S+) s", gateway.log) == ["0.5", "1", "2"]
        assert vllm.starts[3]["time"] - vllm.starts[2]["time"] >= 2
        assert gateway.log.endswith("the GPU is gone\n")


def test_workers_share_one_vllm_and_their_metrics_and_leave_no_orphan(serve, vllm):
    def chat(_):
        return text_of(httpx.post(gateway.url + CHAT, json={"messages": HELLO}, timeout=60, verify=False))

    def counted():
        metrics = httpx.get(gateway.url + "/metrics", timeout=60, verify=False).text
        return sum(map(float, re.findall(r'^gateway_requests_total\{.*status="200".*\} (\S+)', metrics, re.M)))

    with serve("--workers", 2) as gateway, ThreadPoolExecutor(4) as threads:
        assert set(threads.map(chat, range(20))) == {"Hi."}
        wait_until(lambda: counted() == 20, "all requests in the metrics")
        first, _ = [child for child in descendants(gateway.process) if "spawn_main" in " ".join(child.cmdline())]
        first.kill()
        wait_until_gone([first])
        assert set(threads.map(chat, range(20))) == {"Hi."}
        wait_until(lambda: counted() == 40, "the counts of the worker that was killed")
        assert len(vllm.starts) == 1

        family = descendants(gateway.process)
        gateway.process.kill()
        wait_until_gone(family)
        assert not answers(gateway.url + "/health")


def test_ctrl_c_while_loading_leaves_nothing(serve, vllm):
    vllm.behave(held=True)
    with serve(wait_for="/health") as gateway:
        wait_until(lambda: "Loading weights" in gateway.log, "vLLM's start")
        family = descendants(gateway.process)
        os.killpg(gateway.process.pid, signal.SIGINT)
        assert gateway.process.wait(30) == 0
        wait_until_gone(family)
