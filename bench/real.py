"""Throughput on real vLLM with SmolLM2: the gateway and `gateway batch`, against the same requests sent straight."""

import asyncio
import math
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

_REQUESTS, _AT_ONCE, _TOKENS = 32, 16, 24
# A shared machine's speed drifts by a tenth within seconds, so only many short turns can show a few percent.
_TURNS_A_ROUND = 8
_QUESTIONS = [f"Write a story about the number {n}." for n in range(_REQUESTS)]


async def _ask(url: str, stream: bool, requests: int = _REQUESTS, tokens: int = _TOKENS) -> float:
    """The seconds that the requests take."""
    async with client_of(url) as client:

        async def ask(n: int) -> None:
            messages = [{"role": "user", "content": _QUESTIONS[n]}]
            body = {"model": SMOLLM2, "messages": messages, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
            options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
            assert b'"completion_tokens":%d' % tokens in await client.post(body | options)

        began = time.perf_counter()
        await repeated(ask, requests, _AT_ONCE)
        return time.perf_counter() - began


def _batch(url: str, requests: int = _REQUESTS, tokens: int = _TOKENS) -> float:
    """The seconds that the job takes, from the start of its process to the end."""
    with tempfile.TemporaryDirectory() as folder:
        rows, output = Path(folder, "rows.jsonl"), Path(folder, "answers.jsonl")
        rows.write_bytes(b"\n".join(orjson.dumps({"input": question}) for question in _QUESTIONS[:requests]))
        options = f"--upstream {url} --concurrency {_AT_ONCE} --max-tokens {tokens} --temperature 0 --details".split()
        command = [*GATEWAY, "batch", rows, "--output", output, *options, "--extra-body", '{"ignore_eos": true}']
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        assert output.read_bytes().count(b'"completion_tokens":%d' % tokens) == requests
        return seconds


def _compared(name: str, seconds: list[float], straight: list[float]) -> Figures:
    ratios = [theirs / ours for ours, theirs in zip(seconds, straight, strict=True)]
    return {
        f"{name} / straight": sum(straight) / sum(seconds),
        f"{name} / straight, standard error": statistics.stdev(ratios) / math.sqrt(len(ratios)),
    }


async def real_vllm(rounds: int) -> Figures:
    """Tokens a second on real vLLM, and the fixed cost of a batch job."""
    with smollm2_server() as url, started("gateway", url, model=SMOLLM2) as proxy:
        ways = {
            "gateway": lambda: _ask(proxy.url, stream=True),
            "straight, streamed": lambda: _ask(url, stream=True),
            "straight, whole": lambda: _ask(url, stream=False),
            "batch": lambda: asyncio.to_thread(_batch, url),
            "batch of one token": lambda: asyncio.to_thread(_batch, url, 1, 1),
            "one token": lambda: _ask(url, stream=False, requests=1, tokens=1),
        }
        await ways["straight, whole"]()
        seconds: dict[str, list[float]] = {name: [] for name in ways}
        for turn in range(rounds * _TURNS_A_ROUND):
            for name in reversed(ways) if turn % 2 else ways:
                seconds[name].append(await ways[name]())
    fixed = statistics.mean(seconds["batch of one token"]) - statistics.mean(seconds["one token"])
    return {
        "tokens a second, straight": _REQUESTS * _TOKENS / statistics.mean(seconds["straight, streamed"]),
        **_compared("gateway", seconds["gateway"], seconds["straight, streamed"]),
        **_compared("batch", [whole - fixed for whole in seconds["batch"]], seconds["straight, whole"]),
        "seconds to start and end a batch job": fixed,
    }
