"""What is measured against the fake vLLM. Each section returns its figures by name."""

import asyncio
import contextlib
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import orjson

from bench.load import client_of, cpu_microseconds, repeated
from bench.proxies import fake_upstream, started
from gateway.apis.body import parse_body
from gateway.apis.chat.decode import decode_chat
from gateway.models.loading import load_model
from gateway.models.served import ServedModel
from gateway.planning.planner import make_plan
from gateway.profiles.library import ProfileLibrary
from gateway.settings import ModelSettings, Settings
from tests.support import vocabulary
from tests.support.vocabulary import SMOLLM2

Figures = dict[str, float]
PACE = 0.025


async def shapes(rounds: int) -> Figures:
    """CPU per token of reasoning and of a tool argument against plain text. 16,000 tokens are over 100 kB."""
    tools = [{"type": "function", "function": {"name": "write"}}]
    samples: dict[tuple[str, int], list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        root = vocabulary.write_checkpoint(Path(folder, "model"), vocabulary.shipped_template("hyperclovax"))
        with fake_upstream(root) as upstream, started("gateway", upstream) as proxy:
            async with client_of(proxy.url) as client:
                for count in [1_600, 16_000] * rounds:
                    for shape in ("text", "reasoning", "call"):
                        load = client.streams(2, count, 0.001, shape, tools=tools)
                        samples.setdefault((shape, count), []).append(await cpu_microseconds(proxy, load, 2 * count))
    cost = {key: statistics.median(values) for key, values in samples.items()}
    figures = {f"{shape} / text, {n} tokens": cost[shape, n] / cost["text", n] for shape, n in cost if shape != "text"}
    return figures | {
        f"{shape}, 16000 / 1600 tokens": cost[shape, n] / cost[shape, 1_600] for shape, n in cost if n > 1_600
    }


async def long_prompt(rounds: int) -> Figures:
    """A prompt of 100,000 tokens: the time to prepare it, and what it does to other streams."""
    settings, model = Settings(), load_model(SMOLLM2, ModelSettings(), ProfileLibrary())
    assert model.vocabulary
    tokenizer, served = model.vocabulary.tokenizer, ServedModel("bench", "bench", model, 131_072, ())
    words = [word for n in range(1000, 20_000) if (word := tokenizer.decode([n]))[0] == " " and word[1:].isalpha()]
    text = "".join(random.Random(0).choices(words, k=100_000))
    data = orjson.dumps({"messages": [{"role": "user", "content": text}]})

    def prepare() -> bytes:
        return orjson.dumps(make_plan(decode_chat(parse_body(data, 128), settings).turn, served, settings).first_body())

    times = [(_seconds(prepare), _seconds(lambda: tokenizer.encode(text))) for _ in range(5 * rounds)]
    whole, tokenizing = map(statistics.median, zip(*times, strict=True))
    figures = {
        "ms to prepare": whole * 1e3,
        "ms to tokenize": tokenizing * 1e3,
        "prepare / tokenize": whole / tokenizing,
    }

    with fake_upstream(SMOLLM2) as upstream, fake_upstream(SMOLLM2) as other:  # noqa: SIM117
        # Two replicas, so that the fake's own work on the long prompt does not hold up the streams.
        with started("gateway", upstream, "--upstream", other) as proxy:
            for label, prompts in [("alone", 0), ("beside two long prompts a second", 10)]:
                async with client_of(proxy.url) as client, client_of(proxy.url) as asker:

                    async def ask(_: int) -> None:
                        await asyncio.gather(asker.ask(2, text), asyncio.sleep(0.5))

                    await asyncio.gather(client.streams(32, 200, PACE), repeated(ask, prompts, 1))
                figures[f"p99 gap in ms, {label}"] = statistics.quantiles(client.gaps, n=100)[98] * 1e3
    return figures


async def many_streams(rounds: int) -> Figures:
    """Memory with 1,000 streams at once on one worker, wave after wave."""
    with fake_upstream(SMOLLM2) as upstream, started("gateway", upstream) as proxy:
        figures = {"resident MB, idle": proxy.resident_mb()}
        async with client_of(proxy.url) as client:
            for wave in range(1, rounds + 2):
                load, peak = asyncio.create_task(client.streams(1000, 50, 0.2)), 0.0
                while not (await asyncio.wait([load], timeout=0.5))[0]:
                    peak = max(peak, proxy.resident_mb())
                load.result()
                figures[f"peak resident MB, wave {wave}"] = peak
    return figures


async def workers(rounds: int) -> Figures:
    """Requests a second with one worker and with two. The prompts are long, so that the gateway is the bottleneck."""
    messages = [{"role": role, "content": "A short line of the talk so far."} for role in ["user", "assistant"] * 60]
    body = {"model": "bench", "max_tokens": 2, "messages": [*messages, messages[0]]}
    rates: dict[int, list[float]] = {1: [], 2: []}
    with fake_upstream(SMOLLM2) as upstream, contextlib.ExitStack() as stack:
        proxies = {count: stack.enter_context(started("gateway", upstream, "--workers", count)) for count in rates}
        for count in [*rates] * (rounds + 1):
            async with client_of(proxies[count].url) as client:
                began = time.perf_counter()
                await repeated(lambda _: client.post(body), 2000, 64)
                rates[count].append(2000 / (time.perf_counter() - began))
    one, two = (statistics.median(samples[1:]) for samples in rates.values())
    return {"requests a second, 1 worker": one, "requests a second, 2 workers": two, "2 workers / 1": two / one}


def _seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began
