"""Starting what is measured, and reading its CPU time and memory."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from bench.upstream import MODEL
from tests.support.processes import GATEWAY, Process, free_port, running
from tests.support.vocabulary import ROOT

KEY = "sk-bench-0123456789abcdef0123456789"
BARE_RELAY = "bare relay"
_ROUTER = ROOT / ".venv-bench-router/bin/vllm-router"
_LITELLM = ROOT / ".venv-bench-litellm/bin/litellm"
PEERS = [name for name, program in [("vllm-router", _ROUTER), ("LiteLLM", _LITELLM)] if program.exists()]


@dataclass
class Proxy:
    url: str
    pid: int
    ready_seconds: float

    def _processes(self) -> list[psutil.Process]:
        parent = psutil.Process(self.pid)
        return [parent, *parent.children(recursive=True)]

    def cpu_seconds(self) -> float:
        """Of all its processes, by their CPU clocks on Linux. Noise moves this less than it moves wall time."""
        return sum(time.clock_gettime((~process.pid << 3) | 2) for process in self._processes())

    def resident_mb(self) -> float:
        return float(sum(process.memory_info().rss for process in self._processes())) / 1e6


@contextlib.contextmanager
def fake_upstream(root: object) -> Iterator[str]:
    port = free_port()
    with running([sys.executable, "-m", "bench.upstream", port, root], port, cwd=ROOT) as process:
        process.wait_for("/health")
        yield process.url


def _command(name: str, upstream: str, port: int, folder: Path) -> list[object]:
    if name == BARE_RELAY:
        return [sys.executable, "-m", "bench.bare_relay", upstream, port]
    listen = ["--host", "127.0.0.1", "--port", port]
    if name == "vllm-router":
        metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
        return [_ROUTER, "--worker-urls", upstream, "--log-level", "warning", *listen, *metrics]
    if name == "LiteLLM":
        parameters = f"{{model: hosted_vllm/{MODEL}, api_base: '{upstream}/v1'}}"
        (folder / "litellm.yaml").write_text(f"model_list: [{{model_name: {MODEL}, litellm_params: {parameters}}}]")
        return [_LITELLM, "--config", folder / "litellm.yaml", *listen]
    return [*GATEWAY, "serve", "--upstream", upstream, *listen]


@contextlib.contextmanager
def started(name: str, upstream: str, *arguments: object, model: str = MODEL) -> Iterator[Proxy]:
    """The proxy, once it has answered a request."""
    # LiteLLM would otherwise fetch its price list. Bytecode is kept, as it is in any installation.
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": KEY, "PYTHONDONTWRITEBYTECODE": ""}
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, httpx.Client(trust_env=False, timeout=120) as client:
        began = time.monotonic()
        with running([*_command(name, upstream, port, Path(folder)), *arguments], port, env=env, cwd=ROOT) as process:
            while not _answers(client, process, model):
                if process.process.poll() is not None or time.monotonic() - began > 120:
                    raise SystemExit(f"{name} did not start:\n{process.log[-2000:]}")
                time.sleep(0.02)
            yield Proxy(process.url, process.process.pid, time.monotonic() - began)


def _answers(client: httpx.Client, process: Process, model: str) -> bool:
    body = {"model": model, "max_tokens": 2, "messages": [{"role": "user", "content": "Hi"}]}
    try:
        headers = {"authorization": f"Bearer {KEY}"}
        return client.post(f"{process.url}/v1/chat/completions", json=body, headers=headers).is_success
    except httpx.TransportError:
        return False
