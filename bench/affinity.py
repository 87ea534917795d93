"""How much of each prompt the replicas find in their prefix caches."""

import asyncio
import contextlib
import random
import tempfile
from pathlib import Path

from tests.support import vocabulary
from tests.support.fake_vllm import FakeVllm, PrefixCache
from tests.support.serving import serving, until

CONVERSATIONS, TURNS, AT_ONCE = 200, 8, 32
WORDS = ["read", "file", "line", "test", "error", "value", "name", "list", "call", "step"]


async def affinity(rounds: int) -> dict[str, float]:
    """Interleaved agent conversations with one system prompt, on four fake replicas and on one."""
    with tempfile.TemporaryDirectory() as folder:
        root = vocabulary.write_checkpoint(Path(folder, "model"), vocabulary.shipped_template("hyperclovax"))
        alone, _ = await _run(root, 1)
        spread, busiest = await _run(root, 4)
    return {
        "% of prompt tokens cached, 1 replica": 100 * alone,
        "% of prompt tokens cached, 4 replicas": 100 * spread,
        "4 replicas / 1": spread / alone,
        "requests of the busiest replica / its share": busiest,
    }


async def _run(root: Path, count: int) -> tuple[float, float]:
    prompt_tokens = cached_tokens = 0
    slots = asyncio.Semaphore(AT_ONCE)
    system = _text(random.Random("system"), 500)

    async def converse(number: int) -> None:
        nonlocal prompt_tokens, cached_tokens
        rng = random.Random(number)
        messages = [{"role": "system", "content": system}]
        for _ in range(TURNS):
            messages.append({"role": "user", "content": _text(rng, 300)})
            async with slots:
                reply = (await gateway.chat("\nOne more step.<|endoftext|>", messages=messages)).json()
            messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})
            prompt_tokens += reply["usage"]["prompt_tokens"]
            cached_tokens += reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    async with contextlib.AsyncExitStack() as stack:
        fakes = [FakeVllm(root) for _ in range(count)]
        for fake in fakes:
            fake.cache, fake.seconds_per_chunk = PrefixCache(), 0.02
            await fake.start()
            stack.push_async_callback(fake.stop)
        gateway = await stack.enter_async_context(serving(*(fake.url for fake in fakes)))
        await until(lambda: all(replica.health.is_up for replica in gateway.pipeline.pool.replicas))
        await asyncio.gather(*map(converse, range(CONVERSATIONS)))
    requests = [len(fake.received) for fake in fakes]
    return cached_tokens / prompt_tokens, max(requests) * count / sum(requests)


def _text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))
