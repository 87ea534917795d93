"""`discovery: dns`, with a name that the test's resolver maps to loopback addresses."""

import asyncio
import contextlib
import socket
import ssl

import pytest
import trustme
from aiohttp import web

from gateway.core.errors import SetupError
from gateway.settings import load_settings
from tests.production.helpers import SOME_TEXT, sending, text_of
from tests.support.fake_vllm import FakeVllm
from tests.support.processes import free_port
from tests.support.serving import has_compared_all, serving, until
from tests.telemetry.scraping import scrape

pytestmark = pytest.mark.slow

NAME = "vllm.test"
LONG = " ".join(f"word{n}" for n in range(30))


class Pods:
    def __init__(self, root):
        self.root, self.port = root, free_port()
        self.in_dns, self.started = [], []

    async def start(self):
        fake = FakeVllm(self.root)
        fake.host, fake.port = f"127.0.0.{len(self.started) + 2}", self.port
        await fake.start()
        self.started.append(fake)
        self.in_dns.append(fake)
        return fake

    @contextlib.asynccontextmanager
    async def served(self, *, wait=True):
        upstream = {"url": f"http://{NAME}:{self.port}", "discovery": "dns"}
        async with serving(upstream, wait=wait, timeouts={"health_check": 0.05, "model_wait": 30}) as gateway:
            yield gateway

    async def are_followed(self, gateway):
        pipeline, urls = gateway.pipeline, {fake.url for fake in self.in_dns}
        await until(lambda: {r.url for r in pipeline.pool.replicas if r.health.is_up and not r.leaving} == urls)
        await until(lambda: has_compared_all(pipeline))


@pytest.fixture
async def pods(hyperclovax_folder, monkeypatch):
    pods, real = Pods(hyperclovax_folder), socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        if host not in (NAME, NAME.encode()):
            return real(host, *arguments, **options)
        if not pods.in_dns:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [entry for fake in pods.in_dns for entry in real(fake.host, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield pods
    for fake in pods.started:
        await fake.stop()


async def test_each_address_is_a_replica_that_is_asked_under_the_name(pods):
    fakes = [await pods.start(), await pods.start()]
    async with pods.served() as gateway:
        await pods.are_followed(gateway)
        for n in range(20):
            await gateway.chat(messages=[{"role": "user", "content": f"Conversation {n}"}])
    assert all(fake.received for fake in fakes)
    assert {each.headers["host"] for fake in fakes for each in fake.received} == {f"{NAME}:{pods.port}"}


async def test_one_that_leaves_finishes_its_stream_and_gets_no_more(no_stalls, pods):
    old, go_on = await pods.start(), asyncio.Event()

    async def held(request, body):
        await go_on.wait()
        return await old.complete(request, body)

    old.handlers["/v1/completions"] = held
    async with pods.served() as gateway:
        await pods.are_followed(gateway)
        asking = asyncio.create_task(gateway.chat(f"\n{LONG}<|endofturn|>", stream=True))
        await until(lambda: old.received)
        new = await pods.start()
        pods.in_dns.remove(old)
        await pods.are_followed(gateway)
        assert text_of(await gateway.chat()) == "Hi."
        go_on.set()
        assert text_of(await asking) == LONG
        assert (len(old.received), len(new.received)) == (1, 1)

        await until(lambda: old.url not in [replica.url for replica in gateway.pipeline.pool.replicas])
        await asyncio.sleep(0.05)
        assert old.url not in (await scrape(gateway)).text


async def test_a_reply_waits_through_a_time_with_no_address(pods):
    old = await pods.start()
    old.handlers["/v1/completions"] = sending(SOME_TEXT, then="stall")
    async with pods.served() as gateway:
        await pods.are_followed(gateway)
        asking = asyncio.create_task(gateway.chat(stream=True))
        await until(lambda: any(replica._requests._streams for replica in gateway.pipeline.pool.replicas))
        pods.in_dns.clear()
        await old.stop()
        await until(lambda: not gateway.pipeline.catalog.ready)
        late = asyncio.create_task(gateway.chat(model="m"))
        await pods.start()
        assert text_of(await asking) == "SomeHi."
        assert text_of(await late) == "Hi."


async def test_the_name_need_not_resolve_at_the_start(pods):
    async with pods.served(wait=False) as gateway:
        await until(
            lambda: (
                gateway.pipeline.pool.replicas[0].health.is_known and not gateway.pipeline.pool.replicas[0].health.is_up
            )
        )
        asking = asyncio.create_task(gateway.chat(model="m"))
        await pods.start()
        assert text_of(await asking) == "Hi."


async def test_a_certificate_is_checked_against_the_name(pods, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(NAME).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    fake, port = await pods.start(), free_port()
    await web.TCPSite(fake._runner, fake.host, port, ssl_context=tls).start()
    async with serving({"url": f"https://{NAME}:{port}", "discovery": "dns"}) as gateway:
        assert text_of(await gateway.chat()) == "Hi."


def test_it_goes_with_no_proxy():
    upstream = {"url": f"http://{NAME}", "discovery": "dns", "proxy": "http://127.0.0.1:1"}
    with pytest.raises(SetupError, match="no proxy"):
        load_settings(None, {"upstreams": [upstream]})
