"""The gateway's CPU time for a turn of a long tool loop, within a rollout and not. `make scaling` runs it."""

import asyncio
import collections
import contextlib
import random
import tempfile
from pathlib import Path

import httpx
import psutil

from tests.agents.scripted import TEMPLATE, call
from tests.production.scaling import WORDS
from tests.rollouts.test_turns import END, TOOLS, thought
from tests.support import vocabulary
from tests.support.fake_vllm import FakeVllm
from tests.support.processes import gateway_process
from tests.support.publishers import result, user

MEASURED = (50, 500)
WINDOW = 20  # turns up to each, since CPU time is counted in hundredths of a second


async def tool_loop(fake, http, base_url, process):
    """Milliseconds at each measured turn."""
    rng, history, seconds = random.Random(1), [user("Go.")], [0]
    for n in range(MEASURED[-1]):
        fake.script = thought("Next.") + call("forecast", city=f"No. {n}") + END
        response = await http.post(f"{base_url}/v1/chat/completions", json={"messages": history, "tools": TOOLS})
        reply = response.raise_for_status().json()["choices"][0]["message"]
        history += [reply, result(reply["tool_calls"][0]["id"], " ".join(rng.choices(WORDS, k=60)))]
        seconds.append(sum(process.cpu_times()[:2]))
    return [f"{(seconds[n] - seconds[n - WINDOW]) / WINDOW * 1000:.0f}" for n in MEASURED]


async def main():
    async with contextlib.AsyncExitStack() as stack:
        folder = vocabulary.write_checkpoint(
            Path(stack.enter_context(tempfile.TemporaryDirectory())), TEMPLATE, eos=END
        )
        fake = FakeVllm(folder, context_length=262_144)
        fake.received, fake.tokens_per_chunk = collections.deque(maxlen=1), 8
        await fake.start()
        stack.push_async_callback(fake.stop)
        starting = gateway_process("--upstream", fake.url, "--profile", "qwen3")
        gateway = await asyncio.to_thread(stack.enter_context, starting)
        http = await stack.enter_async_context(httpx.AsyncClient(base_url=gateway.url, trust_env=False, timeout=None))
        process = psutil.Process(gateway.process.pid)
        print("| CPU, ms |", " | ".join(f"Turn {n}" for n in MEASURED), "|\n|---|---|---|")
        for name, base_url in [("Ordinary request", ""), ("In a rollout", "/rollouts/r")]:
            print(f"| {name} |", " | ".join(await tool_loop(fake, http, base_url, process)), "|", flush=True)
        before = sum(process.cpu_times()[:2])
        (branch,) = (await http.get("/rollouts/r")).json()["branches"]
        seconds = sum(process.cpu_times()[:2]) - before
        print(f"Reading out its {len(branch['token_ids']):,} tokens: {seconds * 1000:.0f} ms")


if __name__ == "__main__":
    asyncio.run(main())
