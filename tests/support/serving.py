"""The gateway within the test's own event loop, on a real loopback socket."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

import httpx
import openai

from gateway.app.server import running_server
from gateway.core.keys import Ledger
from gateway.pipeline import Pipeline
from gateway.settings import load_settings
from tests.support import vocabulary
from tests.support.processes import free_port
from tests.telemetry.scraping import METRICS_KEY, Scrape

HELLO = [{"role": "user", "content": "Hello."}]


def script(output):
    """Request fields that make the stand-in, or the fake, write this."""
    return {"vllm_xargs": {"script": vocabulary.encode(output)}}


async def until(condition, seconds=90):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


def has_compared_all(pipeline):
    """Whether each replica has been asked, and each healthy one can get requests."""
    replicas = pipeline.pool.replicas
    bases = [(each, name) for each in replicas for name, listed in each.models.items() if not listed.parent]
    return pipeline.pool.has_asked_all and not any(replica.health.awaits_comparison(name) for replica, name in bases)


def events_of(response):
    """The JSON payloads of a streamed response."""
    lines = [line[6:] for line in response.content.split(b"\n") if line.startswith(b"data: ")]
    return [json.loads(line) for line in lines if line != b"[DONE]"]


@dataclass
class Gateway:
    url: str
    pipeline: Pipeline
    http: httpx.AsyncClient

    def openai(self, api_key="none"):
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=api_key, max_retries=0)

    async def chat(self, output=None, *, headers=None, **fields):
        """A raw chat request, by default of one user message."""
        body = {"messages": HELLO} | (script(output) if output else {}) | fields
        return await self.http.post("/v1/chat/completions", json=body, headers=headers)


@contextlib.asynccontextmanager
async def serving(*upstreams, wait=True, **settings):
    """`settings` are the config file's keys."""
    ledger = Ledger()
    usual = {"upstreams": list(upstreams), "port": free_port(), "metrics_key": METRICS_KEY}
    loaded = load_settings(None, usual | settings)
    async with running_server(loaded, ledger=ledger) as server:
        url = f"http://127.0.0.1:{server.port}"
        if wait:
            await until(lambda: server.pipeline.catalog.ready and has_compared_all(server.pipeline))
        async with httpx.AsyncClient(base_url=url, timeout=120, trust_env=False, verify=False) as http:
            yield Gateway(url, server.pipeline, http)
        pipeline = server.pipeline
    check_nothing_in_flight(pipeline, ledger)


def check_nothing_in_flight(pipeline, ledger):
    """After every test with a server: whatever became of its requests, each was counted out as it was counted in."""
    samples = Scrape(pipeline.observer.exposition().decode()).samples
    assert [s for s in samples if s.name == "gateway_requests_in_flight" and s.value] == []
    assert [replica.url for replica in pipeline.pool.replicas if replica.in_flight] == []
    assert [name for name, use in ledger._uses.items() if use.in_flight] == []
