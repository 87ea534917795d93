"""A bounded soak of a gateway process in front of two fake vLLM processes, all on loopback. `make soak` runs it."""

import argparse
import asyncio
import collections
import contextlib
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil
import uvloop

from tests.support import vocabulary
from tests.support.fake_vllm import FakeVllm
from tests.support.processes import free_port, gateway_process, running

KEY = {"authorization": "Bearer soak"}
PATHS = {"chat": "chat/completions", "completions": "completions", "messages": "messages", "responses": "responses"}
REFUSALS = {"bad JSON": 400, "wrong key": 401, "unknown model": 404}
PROMPT_END = "<|im_end|>\n<|im_start|>assistant"
MOST_SECONDS = 1200
MOST_GROWTH = 1.1


def body_for(api, text, stream):
    asked = {"model": "m", "stream": stream}
    # The fake finds its place in a script by the end of the prompt, so a chat's script begins with that.
    lead = "" if api == "completions" else f"{PROMPT_END}\n"
    asked["vllm_xargs"] = {"script": vocabulary.encode(f"{lead}{text}<|endoftext|>")}
    if api in ("completions", "responses"):
        return asked | ({"prompt": "Count.", "max_tokens": 99} if api == "completions" else {"input": "Count."})
    return asked | {"messages": [{"role": "user", "content": "Count."}], "max_tokens": 99}


def text_in(api, payload, stream):
    if api in ("chat", "completions"):
        parts = [choice.get("delta") or choice.get("message") or choice for choice in payload["choices"]]
        return "".join(part.get("content") or part.get("text") or "" for part in parts)
    if api == "messages":
        return payload.get("delta", {}).get("text", "") if stream else payload["content"][0]["text"]
    if stream:
        return payload["delta"] if payload["type"] == "response.output_text.delta" else ""
    return payload["output"][0]["content"][0]["text"]


def error_in(payload):
    error = payload if payload.get("type") == "error" else payload.get("response", payload).get("error")
    return error and error.get("error", error)["message"]


class Soak:
    def __init__(self, url, session, requests):
        self.url, self.session, self.requests = url, session, requests
        self.begun = self.open_streams = self.most_streams = self.kills = 0
        self.outcomes = collections.Counter()
        self.wrong = []

    async def client(self, seed, stream):
        rng = random.Random(seed)
        await asyncio.sleep(rng.random())
        while self.begun < self.requests:
            self.begun += 1
            number, luck = self.begun, rng.random()
            try:
                if luck < 0.25 and not stream:
                    outcome = await self.refused(rng.choice(list(REFUSALS)))
                else:
                    api = rng.choices(list(PATHS), [5, 2, 1, 1])[0]
                    outcome = await self.ask(
                        api, f"No. {number} is {number * 7919 % 1000}.", stream, luck > 0.9 and rng
                    )
                self.outcomes[outcome] += 1
            except Exception as error:
                self.wrong.append(f"request {number}: {error!r}")

    async def refused(self, kind):
        data = "{" if kind == "bad JSON" else json.dumps(body_for("chat", "", False) | {"model": "other"})
        headers = {} if kind == "wrong key" else KEY
        async with self.session.post(f"{self.url}/v1/chat/completions", data=data, headers=headers) as response:
            assert (response.status, bool(error_in(await response.json()))) == (REFUSALS[kind], True), kind
        return "rightly refused"

    async def ask(self, api, text, stream, leaving):
        kills, got = self.kills, []
        try:
            async with asyncio.timeout(leaving.random() if leaving else None) as leave:
                error = await self.read(api, body_for(api, text, stream), got)
        except TimeoutError:
            assert leave.expired(), "no answer in time"
            assert text.startswith("".join(got)), got
            return "left by the client"
        assert text.startswith("".join(got)) if error else text == "".join(got), (text, got)
        if not error:
            return "answered rightly"
        assert api == "completions", f"not resumed: {error}"
        assert "vLLM" in error and self.kills > kills, f"an error with no kill to explain it: {error}"
        return "completions ended by a kill, with a clear error"

    async def read(self, api, body, got):
        async with self.session.post(f"{self.url}/v1/{PATHS[api]}", json=body, headers=KEY) as response:
            if response.content_type == "application/json":
                if not (error := error_in(payload := await response.json())):
                    got.append(text_in(api, payload, False))
                return error
            self.open_streams += 1
            self.most_streams, error = max(self.most_streams, self.open_streams), None
            try:
                async for line in response.content:
                    if line.startswith(b"data: {") and not (
                        error := error or error_in(payload := json.loads(line[6:]))
                    ):
                        got.append(text_in(api, payload, True))
            finally:
                self.open_streams -= 1
            return error

    async def reach(self, share):
        while self.begun < share * self.requests:
            await asyncio.sleep(0.05)

    async def disturb(self, upstreams, restart):
        """The first outage sets the high-water mark of memory, which the later ones must not raise."""
        for share, victims in [(0.2, [0, 1]), (0.5, [0]), (0.7, [0, 1])]:
            await self.reach(share)
            for n in victims:
                upstreams[n].process.kill()
                upstreams[n].process.wait()
            self.kills += 1
            await asyncio.sleep(2)
            for n in victims:
                upstreams[n] = restart(n)

    async def memory(self, process, start, end):
        await self.reach(start)
        samples = [process.memory_info().rss]
        while self.begun < end * self.requests:
            samples.append(process.memory_info().rss)
            await asyncio.sleep(0.2)
        return statistics.median(samples) / 2**20


async def soak(gateway, upstreams, restart, options):
    process, began = psutil.Process(gateway.process.pid), time.monotonic()
    files_before = process.num_fds()
    timeout = aiohttp.ClientTimeout(total=120)
    async with asyncio.timeout(MOST_SECONDS):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout) as session:
            run = Soak(gateway.url, session, options.requests)
            memory, *_ = await asyncio.gather(
                asyncio.gather(*(run.memory(process, n / 10, (n + 1) / 10) for n in range(10))),
                run.disturb(upstreams, restart),
                *(run.client(n, n < options.streams) for n in range(options.streams * 6 // 5)),
            )
        seconds = time.monotonic() - began
        await asyncio.sleep(10)  # idle upstream connections expire
    files_after = process.num_fds()
    print(f"{run.begun} requests in {seconds:.0f} s, with up to {run.most_streams} streams open at once")
    for outcome, count in [*run.outcomes.most_common(), ("WRONG", len(run.wrong))]:
        print(f"{count:7} {outcome}")
    print("resident MiB in each tenth of the run:", *(f"{size:.0f}" for size in memory))
    print(f"open files: {files_before} before, {files_after} after")
    problems = run.wrong[:20]
    problems += ["memory grew"] * (memory[-1] > memory[3] * MOST_GROWTH) + ["sockets leaked"] * (
        files_after > files_before + 4
    )
    problems += ["too few streams were open at once"] * (run.most_streams < options.streams * 5 // 6)
    return problems + ["the gateway's log holds a traceback"] * ("Traceback" in gateway.log)


async def be_upstream(folder, port):
    fake = FakeVllm(folder)
    fake.port, fake.seconds_per_chunk, fake.received = int(port), 0.1, collections.deque(maxlen=1)
    await fake.start()
    await asyncio.sleep(MOST_SECONDS + 60)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=50_000)
    parser.add_argument("--streams", type=int, default=600, help="streaming clients; a fifth as many do not stream")
    parser.add_argument("--be-upstream", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.be_upstream:
        return uvloop.run(be_upstream(*options.be_upstream))
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = vocabulary.write_checkpoint(scratch / "model", vocabulary.shipped_template("hyperclovax"))
        (config := scratch / "config.yaml").write_text("api_keys: [soak]\ntimeouts: {model_wait: 60}")
        ports = [free_port(), free_port()]

        def start(n):
            command = [sys.executable, "-m", __spec__.name, "--be-upstream", folder, ports[n]]
            return stack.enter_context(running(command, ports[n]))

        upstreams = [start(0), start(1)]
        for upstream in upstreams:
            upstream.wait_for("/health")
        named = [word for upstream in upstreams for word in ("--upstream", upstream.url)]
        gateway = stack.enter_context(gateway_process("--config", config, *named))
        return "\n".join(uvloop.run(soak(gateway, upstreams, start, options))) or None


if __name__ == "__main__":
    sys.exit(main())
