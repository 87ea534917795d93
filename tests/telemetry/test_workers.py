import asyncio
import json

import httpx
import psutil
import pytest

from tests.support.processes import gateway_process
from tests.support.serving import HELLO, script, until
from tests.telemetry.scraping import Scrape

STREAMS = 16  # so many that both workers get some


@pytest.mark.slow
async def test_every_worker_answers_for_all(fake, two_workers):
    fresh_connections = httpx.Limits(max_keepalive_connections=0)
    with gateway_process("--upstream", fake.url, *two_workers, wait_for=None) as gateway:
        async with httpx.AsyncClient(
            base_url=gateway.url, limits=fresh_connections, timeout=60, trust_env=False
        ) as http:

            def chat(output, **fields):
                return http.post("/v1/chat/completions", json={"messages": HELLO} | script(output) | fields)

            async def scrape():
                return Scrape((await http.get("/metrics")).text)

            def logged():
                return [json.loads(line) for line in gateway.log.splitlines() if line.startswith("{")]

            await asyncio.to_thread(gateway.wait_for, "/ready")
            await asyncio.gather(*(chat("\nHi.<|endofturn|>") for _ in range(40)))
            await until(lambda: len(logged()) == 40)
            fake.seconds_per_chunk = 0.2
            streams = [asyncio.create_task(chat("\nOn and on. ", stream=True)) for _ in range(STREAMS)]
            await until(lambda: fake.running == STREAMS)
            for _ in range(6):
                metrics = await scrape()
                assert metrics("requests_total") == metrics("request_duration_seconds_count") == 40
                assert metrics("requests_in_flight") == STREAMS
                assert metrics("upstream_healthy") == 1

            # A worker that dies takes its requests in flight with it, and leaves its counts.
            children = psutil.Process(gateway.process.pid).children()
            next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
            await until(lambda: "starting another" in gateway.log)
            for stream in streams:
                stream.cancel()
            await asyncio.gather(*streams, return_exceptions=True)
            async with asyncio.timeout(60):
                while (metrics := await scrape())("requests_in_flight"):
                    await asyncio.sleep(0.05)
            assert metrics("requests_total", status="200") == 40
