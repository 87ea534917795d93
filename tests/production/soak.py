"""A bounded soak of a gateway process in front of fake vLLM processes, all on loopback. `make soak` runs it."""

import argparse
import asyncio
import collections
import contextlib
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import aiohttp
import psutil
import uvloop
from aiohttp import web

from tests.production.soak_load import Load
from tests.production.soak_scenarios import SCENARIOS
from tests.support import vocabulary
from tests.support.fake_vllm import FakeVllm
from tests.support.processes import free_port, running

MOST_SECONDS = 1200
IDLE_SECONDS = 10  # in which idle upstream connections expire


def open_files(gateway):
    process = psutil.Process(gateway.process.pid)
    return sum(each.num_fds() for each in [process, *process.children()])


async def soak(gateway, scenario, options):
    files_before, began = open_files(gateway), time.monotonic()
    most_files = files_before + 4 * options.workers
    timeout = aiohttp.ClientTimeout(total=120)
    async with asyncio.timeout(MOST_SECONDS):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout) as session:
            load = Load(gateway.url, session, options.requests)
            async with asyncio.TaskGroup() as clients:
                for n in range(options.streams * 6 // 5):
                    clients.create_task(load.client(n, n < options.streams))
                problems = await scenario.run(gateway, load)
    ended = time.monotonic()
    while (files_after := open_files(gateway)) > most_files and time.monotonic() < ended + IDLE_SECONDS:
        await asyncio.sleep(0.2)
    print(f"{load.begun} requests in {ended - began:.0f} s, with up to {load.most_streams} streams open at once")
    for outcome, count in [*load.outcomes.most_common(), ("WRONG", len(load.wrong))]:
        print(f"{count:7} {outcome}")
    print(f"open files: {files_before} before, {files_after} after")
    faults = {
        "sockets leaked": files_after > most_files,
        "too few streams were open at once": load.most_streams < options.streams * 5 // 6,
        "the gateway's log holds a traceback": "Traceback" in gateway.log,
    }
    return [*load.wrong[:20], *problems, *(fault for fault, is_there in faults.items() if is_there)]


async def be_upstream(folder, host, port):
    async def served(request, body):
        return web.json_response(len(fake.received))

    fake = FakeVllm(folder)
    fake.host, fake.port, fake.seconds_per_chunk, fake.received = host, int(port), 0.1, collections.deque(maxlen=1)
    fake.handlers["/served"] = served
    await fake.start()
    await asyncio.sleep(MOST_SECONDS + 60)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", choices=SCENARIOS, default="kills")
    parser.add_argument("--requests", type=int, default=50_000, help="more are sent if the scenario takes longer")
    parser.add_argument("--streams", type=int, default=600, help="streaming clients; a fifth as many do not stream")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--reloads", type=int, default=100)
    parser.add_argument("--be-upstream", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.be_upstream:
        return uvloop.run(be_upstream(*options.be_upstream))
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = vocabulary.write_checkpoint(scratch / "model", vocabulary.shipped_template("hyperclovax"))

        def start_upstream(host, port):
            command = [sys.executable, "-m", __spec__.name, "--be-upstream", folder, host, port]
            return replace(stack.enter_context(running(command, port)), url=f"http://{host}:{port}")

        scenario, port = SCENARIOS[options.scenario](scratch, start_upstream, options), free_port()
        scenario.set_up()
        command = [sys.executable, "-m", "tests.production.soak_resolver", "serve", "--config", scenario.config]
        command += ["--port", port, "--workers", options.workers]
        gateway = stack.enter_context(running(command, port, env={"SOAK_HOSTS": str(scenario.hosts)}))
        gateway.wait_for("/ready")
        return "\n".join(uvloop.run(soak(gateway, scenario, options))) or None


if __name__ == "__main__":
    sys.exit(main())
