"""The memory that each open stream with a long prompt holds in a gateway process. `make scaling` runs it."""

import asyncio
import collections
import contextlib
import random
import tempfile
from pathlib import Path

import httpx
import psutil

from tests.production.helpers import CHAT, COMPLETIONS
from tests.production.scaling import WORDS
from tests.support import vocabulary
from tests.support.fake_vllm import FakeVllm, chunk, event, open_stream
from tests.support.processes import gateway_process

TOKENS = 96_000
FIRST_STREAMS = 5  # they pay for what planning needs only for a moment


def bodies(sign=""):
    """Each API's request for the same conversation. Python keeps text with a `sign` beyond Latin-1 in wider cells."""
    rng, messages, tokens = random.Random(1), [], 0
    while tokens < TOKENS or len(messages) % 2 == 0:
        text = sign + " ".join(rng.choices(WORDS, k=500))
        messages.append({"role": "assistant" if len(messages) % 2 else "user", "content": text})
        tokens += len(vocabulary.encode(text))
    ids = vocabulary.encode("".join(message["content"] for message in messages))
    return {
        CHAT: {"messages": messages},
        "/v1/responses": {"input": messages},
        "/v1/messages": {"messages": messages, "max_tokens": 100, "model": "m"},
        COMPLETIONS: {"prompt": ids},
    }


async def megabytes_per_stream(folder, path, body, streams, *, queued=False):
    """`queued` streams have no token yet, as in vLLM's queue."""
    arrived = asyncio.Queue()

    async def stall(request, body):
        repeated = body["prompt"] if body.get("return_token_ids") else None
        body.clear()
        response = await open_stream(request)
        if not queued:
            await response.write(event(chunk(vocabulary.encode("\nSome"), prompt_token_ids=repeated)))
        arrived.put_nowait(None)
        await asyncio.Event().wait()

    fake = FakeVllm(folder, context_length=2 * TOKENS)
    fake.handlers[COMPLETIONS], fake.received = stall, collections.deque(maxlen=1)
    async with contextlib.AsyncExitStack() as stack:
        await fake.start()
        stack.push_async_callback(fake.stop)
        gateway = await asyncio.to_thread(stack.enter_context, gateway_process("--upstream", fake.url))
        http = httpx.AsyncClient(trust_env=False, timeout=None, limits=httpx.Limits(max_connections=None))
        await stack.enter_async_context(http)
        resident = []
        for count in (FIRST_STREAMS, streams):
            for _ in range(count):
                asking = asyncio.create_task(http.post(gateway.url + path, json=body | {"stream": True}))
                stack.callback(asking.cancel)
                await asyncio.wait_for(arrived.get(), 60)
            resident.append(psutil.Process(gateway.process.pid).memory_info().rss)
    return (resident[1] - resident[0]) / streams / 1e6


async def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = vocabulary.write_checkpoint(Path(scratch), vocabulary.shipped_template("hyperclovax"))
        cases = [(path, path, body, False) for path, body in bodies().items()]
        cases.append((f"{CHAT}, waiting for its first token", CHAT, bodies()[CHAT], True))
        with_emoji = bodies("🙂")
        with_emoji[COMPLETIONS] = {"prompt": "".join(message["content"] for message in with_emoji[CHAT]["messages"])}
        cases += [(f"{path}, with an emoji in each message", path, body, False) for path, body in with_emoji.items()]
        print("| Stream | Resident MB |\n|---|---|")
        for name, path, body, queued in cases:
            print(f"| {name} | {await megabytes_per_stream(folder, path, body, 40, queued=queued):.2f} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
