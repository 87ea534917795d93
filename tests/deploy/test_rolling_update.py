"""vLLM's pods are replaced one by one, under the config that the chart writes. Each pod is a loopback address."""

import asyncio
import contextlib

from tests.deploy.tools import config_of, model, render
from tests.production.helpers import COMPLETIONS, text_of
from tests.support import vocabulary
from tests.support.fake_vllm import chunk, event, open_stream
from tests.support.processes import free_port
from tests.support.serving import serving, until
from tests.telemetry.scraping import scrape

REPLY = " ".join(f"word{n}" for n in range(30))


class Pod:
    """Relays to a vLLM until it is killed."""

    def __init__(self, vllm_port):
        self._vllm_port = vllm_port
        self._writers = []

    async def start(self, address, port):
        self._server = await asyncio.start_server(self._relay, address, port)

    def kill(self):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _relay(self, from_gateway, to_gateway):
        async def copy(reader, writer):
            with contextlib.suppress(ConnectionError), contextlib.closing(writer):
                while data := await reader.read(65536):
                    writer.write(data)

        self._writers.append(to_gateway)
        from_vllm, to_vllm = await asyncio.open_connection("127.0.0.1", self._vllm_port)
        await asyncio.gather(copy(from_gateway, to_vllm), copy(from_vllm, to_gateway))


def writing_slowly():
    """A handler that carries REPLY on from any token. The fake's own needs three tokens to know its place."""
    script, prompt_lengths = vocabulary.encode(f"\n{REPLY}<|endoftext|>"), {}

    async def complete(request, body):
        length = len(body["prompt"])
        written = length - prompt_lengths.setdefault(request.headers["x-request-id"], length)
        response = await open_stream(request)
        with contextlib.suppress(ConnectionError):
            for position in range(written, len(script)):
                await response.write(event(chunk([script[position]], "stop" if position == len(script) - 1 else None)))
                await asyncio.sleep(0.005)
        return response

    return complete


async def test_no_reply_is_lost_even_if_pods_are_killed_in_mid_reply(fake, hyperclovax_folder, monkeypatch):
    objects, port, pods = render(model(replicas=2)), free_port(), {}
    config = config_of(objects) | {"host": "127.0.0.1", "port": 0}
    config["models"]["m"]["tokenizer"] = str(hyperclovax_folder)
    config["timeouts"]["health_check"] = 0.1
    (upstream,) = config.pop("upstreams")
    upstream["url"] = upstream["url"].replace(":8000", f":{port}")
    fake.handlers[COMPLETIONS] = writing_slowly()

    async def cluster_dns(name):
        assert objects["Service", name]["spec"]["clusterIP"] == "None"
        return sorted(pods)

    async def add_pod(address):
        pod = Pod(fake.port)
        await pod.start(address, port)
        pods[address] = pod

    def in_use(address):
        return any(address in replica.url and replica.in_flight for replica in gateway.pipeline.pool.replicas)

    async def keep_asking(user):
        while not is_done.is_set():
            replies.append(text_of(await gateway.chat(stream=True, user=f"{user}/{len(replies)}")))

    monkeypatch.setattr("gateway.upstream.watched.addresses_of", cluster_dns)
    replies, is_done = [], asyncio.Event()
    for address in ("127.0.0.2", "127.0.0.3"):
        await add_pod(address)
    async with serving(upstream, **config) as gateway:
        async with asyncio.TaskGroup() as clients:
            for user in range(8):
                clients.create_task(keep_asking(user))
            for old, new in [("127.0.0.2", "127.0.0.4"), ("127.0.0.3", "127.0.0.5")]:
                await until(lambda old=old: in_use(old))
                await asyncio.sleep(0.05)
                pods.pop(old).kill()
                await add_pod(new)
                await until(lambda new=new: in_use(new))
            is_done.set()
        metrics = await scrape(gateway)
    for pod in pods.values():
        pod.kill()
    assert set(replies) == {REPLY}
    assert metrics("resumes_total") + metrics("upstream_retries_total") > 0
