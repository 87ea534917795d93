import asyncio
import contextlib
import json
import ssl

import psutil
import trustme
from aiohttp import web

from tests.support import vocabulary
from tests.support.fake_vllm import chunk, event, open_stream
from tests.support.processes import wait_until
from tests.support.serving import HELLO, events_of

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
BODIES = {CHAT: {"messages": HELLO}, COMPLETIONS: {"prompt": "Hello."}}
SOME_TEXT = event(chunk(vocabulary.encode("\nSome")))
DONE = b"data: [DONE]\n\n"


def sending(*pieces, then="end"):
    """A fake's handler that streams these bytes, and then ends properly, cuts the connection, or stalls."""

    async def handler(request, body):
        response = await open_stream(request)
        for piece in pieces:
            await response.write(piece)
        if then == "cut":
            for _ in range(20):  # turns of the loop, in which the gateway reads the pieces however busy the machine is
                await asyncio.sleep(0.001)
            request.transport.abort()
        if then != "end":
            await asyncio.Event().wait()
        return response

    return handler


def answering(status, payload):
    async def handler(request, body):
        return web.json_response(payload, status=status)

    return handler


async def add_mutual_tls(fake, folder, monkeypatch):
    """A further URL of the fake, and the authority that both sides trust there."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(folder / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "ca.pem"))
    await web.TCPSite(fake._runner, "127.0.0.1", 0, ssl_context=tls).start()
    return authority, f"https://127.0.0.1:{fake._runner.addresses[-1][1]}"


def error_of(response):
    """The error in a response, or in a stream's last event."""
    streamed = response.headers["content-type"].startswith("text/event-stream")
    return (events_of(response)[-1] if streamed else response.json())["error"]


def text_of(response):
    if not response.headers["content-type"].startswith("text/event-stream"):
        return response.json()["choices"][0]["message"]["content"]
    return "".join(c["delta"].get("content") or "" for e in events_of(response) for c in e.get("choices", ()))


@contextlib.asynccontextmanager
async def raw_request(url, path, body, *, length=None):
    """A request on a socket of its own, which is closed when the block ends."""
    data = json.dumps(body).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    writer.write(
        b"POST %b HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%b" % (path.encode(), length or len(data), data)
    )
    try:
        yield reader
    finally:
        writer.transport.abort()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_gone(processes):
    assert processes
    wait_until(lambda: not any(map(is_alive, processes)), f"the end of {processes}")
