"""The upstream's HTTP, as the servers and proxies in front of vLLM may speak it."""

import asyncio
import contextlib
import ssl

import pytest
import trustme

from gateway.core.errors import UpstreamError
from gateway.settings import Timeouts, UpstreamSettings
from gateway.upstream.replica import Replica

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 4\r\n\r\nbody"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nbo\r\n2\r\ndy\r\n0\r\n\r\n"


@pytest.fixture(params=["httpx", "the stream client"])
def get(request):
    async def get(replica):
        client = replica._client if request.param == "httpx" else replica._stream_client
        return (await replica._fetch(client, "/health", None, {}, fresh=False)).data

    return get


@contextlib.asynccontextmanager
async def answering(response, *, url="http://127.0.0.1:{}", hang_up=False, piece=2**30, tls=None):
    """A Replica for a socket that answers each request with these bytes, and each connection's requests."""
    connections = []

    async def serve(reader, writer):
        connections.append(requests := [])
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while not (hang_up and requests):
                requests.append(await reader.readuntil(b"\r\n\r\n"))
                for start in range(0, len(response), piece):
                    writer.write(response[start : start + piece])
                    await writer.drain()
                    await asyncio.sleep(0)

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as listener:
        replica = Replica(UpstreamSettings(url=url.format(listener.sockets[0].getsockname()[1])), "", Timeouts())
        try:
            yield replica, connections
        finally:
            await replica.close()


@pytest.mark.parametrize("piece", [1, 1000])
@pytest.mark.parametrize(
    ("response", "hang_up", "connections_needed"),
    [
        (SIZED, False, 1),
        (CHUNKED, False, 1),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + SIZED, False, 1),
        (SIZED.replace(OK, OK + b"Connection: close\r\n"), False, 2),
        (b"HTTP/1.0 200 OK\r\n\r\nbody", True, 2),
    ],
)
async def test_every_framing_is_read_and_connections_are_kept_where_they_may_be(
    get, response, hang_up, connections_needed, piece
):
    async with answering(response, hang_up=hang_up, piece=piece) as (replica, connections):
        assert [await get(replica), await get(replica)] == [b"body", b"body"]
    assert len(connections) == connections_needed


@pytest.mark.parametrize(
    "response", [b"", b"SSH-2.0\r\n", SIZED[:-1], CHUNKED[:-5], CHUNKED.replace(b"2\r\ndy", b"zz")]
)
async def test_a_cut_or_garbled_response_is_a_502(get, response):
    async with answering(response, hang_up=True) as (replica, _):
        with pytest.raises(UpstreamError) as failure:
            await get(replica)
    assert failure.value.status == 502


async def test_a_response_that_nothing_asked_for_reaches_no_stream():
    async with answering(SIZED + SIZED.replace(b"body", b"else")) as (replica, _):
        for _ in range(2):
            assert (await replica._fetch(replica._stream_client, "/health", None, {}, fresh=False)).data == b"body"


async def test_a_body_larger_than_the_buffer_arrives_whole(get):
    body = bytes(range(256)) * 20_000
    async with answering(OK + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)) as (replica, connections):
        assert [await get(replica), await get(replica)] == [body, body]
    assert len(connections) == 1


async def test_a_url_may_hold_a_login_a_name_and_a_path(get):
    async with answering(SIZED, url="http://me:p%40ss@localhost:{}/vllm") as (replica, connections):
        await get(replica)
    assert connections[0][0].startswith(b"GET /vllm/health HTTP/1.1\r\nhost: localhost:")
    assert b"authorization: Basic bWU6cEBzcw==\r\n" in connections[0][0]
    assert "me" not in replica.url


async def test_tls_needs_a_trusted_certificate_for_the_right_name(get, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)

    async def answer(host):
        async with answering(SIZED, url=f"https://{host}:{{}}", tls=tls) as (replica, _):
            try:
                return await get(replica)
            except UpstreamError as error:
                return error.message

    assert "SSLCertVerificationError" in await answer("localhost")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert await answer("localhost") == b"body"
    assert "SSLCertVerificationError" in await answer("127.0.0.1")
