"""The clients. Every load is bounded in count and time, and checks the text that comes back."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import aiohttp
import orjson

from bench.proxies import KEY, Proxy
from bench.upstream import MODEL, tokens

QUESTION = "Tell me about the old bridge. " * 30


class Client:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self.gaps: list[float] = []  # between the reads of streams

    async def post(self, body: dict[str, Any], path: str = "/v1/chat/completions") -> bytes:
        pieces, last = [], None
        async with self._session.post(path, data=orjson.dumps(body)) as response:
            async for piece in response.content.iter_any():
                now = time.perf_counter()
                self.gaps += [now - last] if last else []
                pieces.append(piece)
                last = now
        assert response.status == 200, b"".join(pieces)
        return b"".join(pieces)

    async def ask(self, count: int, question: str = QUESTION) -> None:
        answer = orjson.loads(await self.post(_request(count, question)))
        assert answer["choices"][0]["message"]["content"].strip() == _expected("", count)

    async def stream(self, count: int, pace: float, shape: str = "", **fields: object) -> bytes:
        options = {"stream": True, "vllm_xargs": {"shape": shape, "pace": pace}}
        return await self.post(_request(count, QUESTION) | options | fields)

    async def streams(self, streams: int, count: int, pace: float, shape: str = "", **fields: object) -> None:
        async def one(n: int) -> bytes:
            await asyncio.sleep(pace * n / streams)  # spread, so that each token wakes the proxy alone
            return await self.stream(count, pace, shape, **fields)

        for data in await asyncio.gather(*map(one, range(streams))):
            assert _expected(shape, count).endswith(_streamed_text(data).strip()[-100:] or "nothing")


@contextlib.asynccontextmanager
async def client_of(url: str) -> AsyncIterator[Client]:
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=300)
    async with aiohttp.ClientSession(url, connector=connector, headers=headers, timeout=timeout) as session:
        yield Client(session)


async def repeated(action: Callable[[int], Awaitable[object]], times: int, at_once: int) -> None:
    numbers = iter(range(times))

    async def work() -> None:
        for number in numbers:
            await action(number)

    await asyncio.gather(*(work() for _ in range(at_once)))


async def cpu_microseconds(proxy: Proxy, load: Awaitable[object], units: int) -> float:
    before = proxy.cpu_seconds()
    await load
    return (proxy.cpu_seconds() - before) / units * 1e6


def _request(count: int, question: str) -> dict[str, Any]:
    # A new text each time, so that no cache helps.
    return {
        "model": MODEL,
        "max_tokens": count,
        "messages": [{"role": "user", "content": f"{uuid.uuid4()} {question}"}],
    }


def _expected(shape: str, count: int) -> str:
    return "".join(text for _, text in tokens(shape, count)).strip()


def _streamed_text(data: bytes) -> str:
    events = [orjson.loads(line[6:]) for line in data.split(b"\n") if line.startswith(b"data: {")]
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    arguments = [call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls") or ()]
    return "".join([*(delta.get("content") or delta.get("reasoning") or "" for delta in deltas), *arguments])
