"""Replies through a proxy, a unix socket and mutual TLS, and what proxies in front of vLLM may answer."""

import gzip

import pytest
from aiohttp import web

from gateway.core.errors import SetupError
from gateway.settings import load_settings
from tests.production.helpers import (
    BODIES,
    CHAT,
    COMPLETIONS,
    SOME_TEXT,
    add_mutual_tls,
    error_of,
    raw_request,
    sending,
    text_of,
)
from tests.support.serving import serving, until


async def check_streams(upstream, fake):
    async with serving(upstream) as gateway:
        assert [text_of(await gateway.chat(stream=stream)) for stream in (True, False)] == ["Hi."] * 2
        fake.handlers[COMPLETIONS] = sending(SOME_TEXT, then="stall")
        async with raw_request(gateway.url, CHAT, BODIES[CHAT]):
            await until(lambda: fake.running)
        await until(lambda: not fake.running)


async def test_a_unix_socket(fake, tmp_path_factory):
    path = tmp_path_factory.mktemp("uds") / "vllm.sock"
    await web.UnixSite(fake._runner, path).start()
    await check_streams({"url": "http://localhost", "unix_socket": path}, fake)


async def test_a_proxy(fake):
    # To a plain HTTP proxy, a request names its whole URL. The fake answers those itself.
    await check_streams({"url": "http://vllm.invalid:8000", "proxy": fake.url}, fake)
    assert fake.received[0].headers["host"] == "vllm.invalid:8000"


async def test_a_client_certificate(fake, tmp_path, monkeypatch):
    authority, url = await add_mutual_tls(fake, tmp_path, monkeypatch)
    authority.issue_cert("gateway").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    await check_streams({"url": url, "client_certificate": tmp_path / "client.pem"}, fake)


def test_settings_that_do_not_fit_together_are_named():
    with pytest.raises(SetupError, match="https://"):
        load_settings(None, {"upstreams": [{"url": "http://127.0.0.1", "client_certificate": "c.pem"}]})


async def test_a_proxys_answers_are_explained(gateway, fake):
    async def answer(**response):
        async def handler(request, body):
            return web.Response(**response)

        fake.handlers[COMPLETIONS] = handler
        return await gateway.chat()

    moved = await answer(status=307, headers={"location": "https://vllm.invalid/v1/completions?token=secret"})
    assert "redirects to 'https://vllm.invalid/v1/completions'" in error_of(moved)["message"]
    packed = await answer(body=gzip.compress(SOME_TEXT), headers={"content-encoding": "gzip"})
    assert "compressed stream (gzip)" in error_of(packed)["message"]
    busy = await answer(status=429, headers={"retry-after": "30"})
    assert (busy.status_code, busy.headers["retry-after"]) == (429, "30")


async def test_a_name_that_cannot_be_looked_up_does_not_end_the_checks():
    async with serving("http://127.0.0..1:9112", wait=False, timeouts={"health_check": 0.01}) as gateway:
        (replica,) = gateway.pipeline.pool.replicas
        await until(lambda: replica.health.checked_at)
        first = replica.health.checked_at
        await until(lambda: replica.health.checked_at > first)
        assert replica.health.is_known and not replica.health.is_up
