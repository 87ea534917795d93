"""Throughput on real vLLM with SmolLM2: the gateway and `gateway batch`, against the same requests sent straight."""

import asyncio
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import orjson

from bench.load import client_of, repeated
from bench.proxies import started
from bench.sections import Figures
from tests.support.processes import GATEWAY
from tests.support.real_vllm import smollm2_server
from tests.support.vocabulary import SMOLLM2

_REQUESTS, _AT_ONCE, _TOKENS = 32, 16, 96
_QUESTIONS = [f"Write a story about the number {n}." for n in range(_REQUESTS)]


async def _ask_all(url: str, stream: bool) -> None:
    async with client_of(url) as client:

        async def ask(n: int) -> None:
            messages = [{"role": "user", "content": _QUESTIONS[n]}]
            body = {"model": SMOLLM2, "messages": messages, "max_tokens": _TOKENS, "temperature": 0, "ignore_eos": True}
            options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
            assert b'"completion_tokens":%d' % _TOKENS in await client.post(body | options)

        await repeated(ask, _REQUESTS, _AT_ONCE)


def _batch(url: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows, output = Path(folder, "rows.jsonl"), Path(folder, "answers.jsonl")
        rows.write_bytes(b"\n".join(orjson.dumps({"input": question}) for question in _QUESTIONS))
        options = f"--upstream {url} --concurrency {_AT_ONCE} --max-tokens {_TOKENS} --temperature 0".split()
        command = [*GATEWAY, "batch", rows, "--output", output, *options, "--extra-body", '{"ignore_eos": true}']
        subprocess.run(command, check=True, capture_output=True)
        assert len(output.read_bytes().splitlines()) == _REQUESTS


async def real_vllm(rounds: int) -> Figures:
    """Tokens a second on real vLLM. The batch job's time includes its start."""
    with smollm2_server() as url, started("gateway", url, model=SMOLLM2) as proxy:
        ways = {
            "straight, streamed": lambda: _ask_all(url, stream=True),
            "gateway, streamed": lambda: _ask_all(proxy.url, stream=True),
            "straight, whole": lambda: _ask_all(url, stream=False),
            "batch": lambda: asyncio.to_thread(_batch, url),
        }
        await ways["straight, whole"]()
        rates: dict[str, list[float]] = {name: [] for name in ways}
        for n in range(rounds):
            for name in reversed(ways) if n % 2 else ways:
                began = time.perf_counter()
                await ways[name]()
                rates[name].append(_REQUESTS * _TOKENS / (time.perf_counter() - began))
    rate = {name: statistics.median(samples) for name, samples in rates.items()}
    return {f"tokens a second, {name}": value for name, value in rate.items()} | {
        "gateway / straight": rate["gateway, streamed"] / rate["straight, streamed"],
        "batch / straight": rate["batch"] / rate["straight, whole"],
    }
