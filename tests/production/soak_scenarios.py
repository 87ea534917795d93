"""What happens to the gateway during a soak. Each scenario's `run` returns the problems that it saw."""

import asyncio
import signal
import statistics

import aiohttp
import psutil
import yaml

from tests.support.processes import free_port
from tests.support.serving import HELLO
from tests.telemetry.scraping import Scrape

MOST_GROWTH = 1.1
NAME = "vllm.test"
PROFILE = "hyperclovax-seed-think-14b"


def replace_file(path, text):
    (draft := path.with_name(".draft")).write_text(text)
    draft.rename(path)


async def get(url):
    async with aiohttp.request("GET", url, headers={"x-api-key": "soak"}) as response:
        return await response.text()


async def eventually(condition):
    async with asyncio.timeout(120):
        while not await condition():
            await asyncio.sleep(0.05)


def resident_mib(gateway):
    process = psutil.Process(gateway.process.pid)
    return sum(each.memory_info().rss for each in [process, *process.children()]) / 2**20


class Scenario:
    def __init__(self, scratch, start_upstream, options):
        self.scratch, self.start_upstream, self.options = scratch, start_upstream, options
        self.config = scratch / "config.yaml"
        self.hosts = scratch / "hosts"  # the addresses of NAME

    def start_two(self):
        self.ports = [free_port(), free_port()]
        self.upstreams = [self.start_upstream("127.0.0.1", port) for port in self.ports]
        for upstream in self.upstreams:
            upstream.wait_for("/health")
        return [upstream.url for upstream in self.upstreams]

    def configure(self, **values):
        replace_file(
            self.config,
            yaml.safe_dump(
                {"api_keys": ["soak: soak"], "metrics_key": "soak", "timeouts": {"model_wait": 60}} | values
            ),
        )


class Kills(Scenario):
    """The first outage sets the high-water mark of memory, which the later ones must not raise."""

    def set_up(self):
        self.configure(upstreams=self.start_two())

    async def run(self, gateway, load):
        tenths = (self.memory(gateway, load, n / 10, (n + 1) / 10) for n in range(10))
        _, *memory = await asyncio.gather(self.kill(load), *tenths)
        print("resident MiB in each tenth of the run:", *(f"{size:.0f}" for size in memory))
        return ["memory grew"] if memory[-1] > memory[3] * MOST_GROWTH else []

    async def kill(self, load):
        for share, victims in [(0.2, [0, 1]), (0.5, [0]), (0.7, [0, 1])]:
            await load.reach(share)
            for n in victims:
                self.upstreams[n].process.kill()
                self.upstreams[n].process.wait()
            load.kills += 1
            await asyncio.sleep(2)
            for n in victims:
                self.upstreams[n] = self.start_upstream("127.0.0.1", self.ports[n])

    async def memory(self, gateway, load, start, end):
        await load.reach(start)
        samples = [resident_mib(gateway)]
        while load.begun < end * load.requests:
            samples.append(resident_mib(gateway))
            await asyncio.sleep(0.2)
        return statistics.median(samples)


class Reloads(Scenario):
    """Each reload changes a key, an alias, the upstreams, defaults and limits; some a timeout or a profile too."""

    def set_up(self):
        self.urls = self.start_two()
        (self.scratch / "profiles").mkdir()
        self.write(0)

    def write(self, n):
        profile = {"version": 1, "extends": PROFILE, "description": f"No. {n // 20}"}
        replace_file(self.scratch / "profiles" / f"{PROFILE}.yaml", yaml.safe_dump(profile))
        replace_file(self.scratch / "keys", f"guest: guest-{n}")
        most = 3 * self.options.streams + n  # a place that is never given back would soon use this up
        self.configure(
            api_key_file="keys",
            profile_dirs=["profiles"],
            upstreams=[self.urls, self.urls[:1], self.urls[1:]][n % 3],
            aliases={f"alias-{n}": "m"},
            defaults={"top_k": n + 1},
            keys={"soak": {"models": ["m"], "in_flight": most, "tokens_per_minute": 10**9}},
            limits={"in_flight": most},
            timeouts={"model_wait": 60, "idle": 120 + n // 7},
        )

    async def run(self, gateway, load):
        load.goes_on, memory, bad_files = True, [], 0
        await asyncio.sleep(1)
        for n in range(1, self.options.reloads + 1):
            if n % 10 == 5:
                bad_files += 1
                await self.refuse(gateway)
            self.write(n)
            if n % 10:  # the others are found by watching the files
                gateway.process.send_signal(signal.SIGHUP)
            await eventually(lambda n=n: self.is_in_force(gateway, n))
            memory.append(resident_mib(gateway))
        load.goes_on = False
        metric = Scrape(await get(f"{gateway.url}/metrics"))
        applied, refused = (metric("config_reloads_total", result=result) for result in ("applied", "refused"))
        print(f"{applied:.0f} reloads applied and {refused:.0f} refused, with {self.options.workers} workers")
        print("resident MiB after every tenth reload:", *(f"{size:.0f}" for size in memory[9::10]))
        return [] if applied >= self.options.reloads and refused >= bad_files else ["reloads were not counted"]

    async def refuse(self, gateway):
        async def is_refused():
            return Scrape(await get(f"{gateway.url}/metrics"))("config_valid") == 0

        replace_file(self.config, "api_keys: [")
        gateway.process.send_signal(signal.SIGHUP)
        await eventually(is_refused)

    async def is_in_force(self, gateway, n):
        """Each request comes on a new connection, and so to any worker."""
        body = {"model": f"alias-{n}", "messages": HELLO, "max_tokens": 1}
        for key, status in [(f"guest-{n}", 200), (f"guest-{n - 1}", 401)] * 2 * self.options.workers:
            url, headers = f"{gateway.url}/v1/chat/completions", {"x-api-key": key}
            async with aiohttp.request("POST", url, json=body, headers=headers) as response:
                if response.status != status:
                    return False
        return True


class Dns(Scenario):
    """A name goes from two addresses to three, through a rolling update, through kills, to none and back."""

    def set_up(self):
        self.port, self.pods, self.started = free_port(), [], 0
        for _ in range(2):
            self.publish([*self.pods, self.start_pod()])
        self.configure(upstreams=[{"url": f"http://{NAME}:{self.port}", "discovery": "dns"}])

    def start_pod(self):
        self.started += 1
        pod = self.start_upstream(f"127.0.0.{self.started + 1}", self.port)
        pod.wait_for("/health")
        return pod

    def publish(self, pods):
        self.pods = pods
        replace_file(self.hosts, "".join(f"{pod.url.split('/')[-1].partition(':')[0]} {NAME}\n" for pod in pods))

    async def add(self):
        pod = await asyncio.to_thread(self.start_pod)
        self.publish([*self.pods, pod])

        async def is_used():
            return int(await get(f"{pod.url}/served")) > 0

        await eventually(is_used)

    async def retire_oldest(self, gateway):
        """As Kubernetes does it: out of DNS first, and ended once its streams are."""
        oldest, *others = self.pods
        self.publish(others)

        async def is_forgotten():
            return oldest.url not in await get(f"{gateway.url}/metrics")

        await eventually(is_forgotten)
        await asyncio.sleep(self.options.workers - 1)  # the scrape spoke for one worker
        oldest.process.kill()

    def kill(self, count):
        for pod in self.pods[:count]:
            pod.process.kill()
        self.publish(self.pods[count:])

    async def run(self, gateway, load):
        load.goes_on = True
        await self.add()
        for _ in range(3):
            await self.add()
            await self.retire_oldest(gateway)
        await self.retire_oldest(gateway)

        load.weights["completions"] = 0  # these are relayed, and so cannot be resumed
        await eventually(lambda: self.has_no_completion(gateway))
        self.kill(1)
        await self.add()
        self.kill(2)
        await self.add()
        await self.add()
        load.goes_on = False
        resumes = Scrape(await get(f"{gateway.url}/metrics"))("resumes_total")
        print(f"{self.started} replicas came, 4 were retired and 3 killed; {resumes:.0f} replies were resumed")
        return [] if resumes else ["no kill hit a reply"]

    async def has_no_completion(self, gateway):
        await asyncio.sleep(1)
        return Scrape(await get(f"{gateway.url}/metrics"))("requests_in_flight", api="completions") == 0


SCENARIOS = {"kills": Kills, "reloads": Reloads, "dns": Dns}
