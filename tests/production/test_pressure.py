"""A gateway process whose log nobody reads, that has no file descriptors left, or that holds long prompts."""

import asyncio
import contextlib
import json
import os
import resource
import subprocess

import httpx
import psutil
import pytest

from tests.production.helpers import CHAT, error_of
from tests.production.stream_memory import bodies, megabytes_per_stream
from tests.support.processes import GATEWAY, free_port
from tests.support.serving import HELLO
from tests.telemetry.scraping import Scrape

pytestmark = pytest.mark.slow


@contextlib.asynccontextmanager
async def gateway_on_a_pipe(upstream):
    """Both its outputs go into one pipe. The client keeps one connection."""
    port = free_port()
    command = [*GATEWAY, "serve", "--port", str(port), "--upstream", upstream]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False) as http:
                async with asyncio.timeout(60):
                    while not await is_ready(http):
                        await asyncio.sleep(0.1)
                yield process, http
        finally:
            process.kill()


async def is_ready(http):
    with contextlib.suppress(httpx.TransportError):
        return (await http.get("/ready")).is_success


async def read_some(process):
    data = await asyncio.wait_for(asyncio.to_thread(os.read, process.stdout.fileno(), 65536), 60)
    assert data, "the gateway has ended"
    return data


async def test_an_unread_log_loses_lines_and_no_request(fake):
    async with gateway_on_a_pipe(fake.url) as (process, http):

        async def count_dropped():
            return Scrape((await http.get("/metrics")).text)("log_lines_dropped_total")

        sent = 0
        while sent < 300 or not await count_dropped():
            assert (await http.post(CHAT, json={"user": "x" * 256})).status_code == 400
            sent += 1
            assert sent < 900
            await asyncio.sleep(0.05 if sent >= 300 else 0)  # the gateway takes a moment to call the pipe stalled
        assert (await http.post(CHAT, json={"messages": HELLO})).status_code == 200
        dropped, output = await count_dropped(), b""
        while output.count(b'"request_id"') + dropped <= sent or b"losing lines" not in output:
            output += await read_some(process)
        process.terminate()
        output += (await asyncio.to_thread(process.communicate, timeout=60))[0]
    written = [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]
    assert len(written) + dropped == sent + 1
    assert b"standard output is losing lines" in output


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can change another process's limits")
async def test_a_lack_of_files_is_named_and_the_replica_stays_up(fake):
    async with gateway_on_a_pipe(fake.url) as (process, http):
        before = psutil.Process(process.pid).rlimit(resource.RLIMIT_NOFILE)
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (3, before[1]))
        error = error_of(await http.post(CHAT, json={"messages": HELLO}))
        assert (error["code"], "limit of 3 open files" in error["message"]) == ("too_many_open_files", True)
        log = b""
        while b"run out of file descriptors: it is at its limit" not in log.partition(b" ERROR ")[2]:
            log += await read_some(process)
        metric = Scrape((await http.get("/metrics")).text)
        assert (metric("upstream_healthy"), metric("config_valid")) == (1, 1)
        assert await is_ready(http)
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, before)
        assert (await http.post(CHAT, json={"messages": HELLO})).status_code == 200


async def test_a_stream_with_a_long_prompt_holds_little_memory(hyperclovax_folder):
    assert await megabytes_per_stream(hyperclovax_folder, CHAT, bodies("🙂")[CHAT], 20) < 1.5
