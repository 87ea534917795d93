"""The ways in which vLLM fails, and clients that leave or read slowly."""

import asyncio
import errno
import json

import pytest

from gateway.settings import Timeouts
from gateway.upstream.stream import EventSplitter
from tests.production.helpers import (
    BODIES,
    CHAT,
    COMPLETIONS,
    DONE,
    SOME_TEXT,
    answering,
    error_of,
    raw_request,
    sending,
    text_of,
)
from tests.support import vocabulary
from tests.support.fake_vllm import chunk, event, open_stream
from tests.support.serving import events_of, serving, until
from tests.telemetry.scraping import scrape

pytestmark = pytest.mark.usefixtures("no_stalls")

ENGINE_DEAD = event({"error": {"message": "EngineCore died", "code": 500}})
BREAKS = {
    "cut": (sending(SOME_TEXT, then="cut"), 502),
    "cut within an event": (sending(SOME_TEXT, b'data: {"cho', then="cut"), 502),
    "no finish reason": (sending(SOME_TEXT, DONE), 502),
    "no finish reason, left open": (sending(SOME_TEXT, DONE, then="stall"), 502),
    "no end mark": (sending(SOME_TEXT), 502),
    "abort": (sending(SOME_TEXT, event(chunk([], "abort")), DONE), 502),
    "garbage": (sending(SOME_TEXT, b"data: <html>\n\n"), 502),
    "engine dead": (sending(SOME_TEXT, ENGINE_DEAD, DONE), 500),
}


async def check_broken(gateway, fake, status):
    for path, body in BODIES.items():
        response = await gateway.http.post(path, json=body | {"stream": True})
        *before, last = events_of(response)
        assert "Some" in str(before)
        assert not any(choice["finish_reason"] for each in before for choice in each["choices"])
        assert (list(last), last["error"]["type"]) == (["error"], "server_error")
    assert (await gateway.chat()).status_code == status
    assert len(fake.received) == 3, "what has begun is not sent again"
    await until(lambda: not fake.running)
    assert gateway.pipeline.pool.replicas[0].in_flight == 0


async def test_a_broken_stream_ends_in_an_error_where_resuming_is_off(fake, subtests):
    async with serving(fake.url, limits={"resumes": 0}) as gateway:
        for name, (fake.handlers[COMPLETIONS], status) in BREAKS.items():
            with subtests.test(name):
                fake.received.clear()
                await check_broken(gateway, fake, status)


async def test_a_reply_outlives_every_kind_of_break(start_fake, subtests):
    replicas = [await start_fake(), await start_fake()]
    async with serving(*(replica.url for replica in replicas)) as gateway:
        await until(lambda: all(replica.health.is_up for replica in gateway.pipeline.pool.replicas))
        for name, (breaking, _) in BREAKS.items():
            with subtests.test(name):
                handlers = iter([breaking, sending(event(chunk(vocabulary.encode(" more.<|endoftext|>"), "stop")))])
                for replica in replicas:
                    replica.handlers[COMPLETIONS] = lambda *asked, handlers=handlers: next(handlers)(*asked)
                assert text_of(await gateway.chat(stream=True)) == "Some more."


@pytest.mark.slow
async def test_a_stalled_stream_ends_in_an_error(fake):
    fake.handlers[COMPLETIONS] = sending(SOME_TEXT, b": keep-alive\n\n", then="stall")
    async with serving(fake.url, limits={"resumes": 0}) as gateway:
        # Not in the settings, where it would also bound the wait for the request's body.
        gateway.pipeline.pool.replicas[0]._timeouts = Timeouts(idle=0.1)
        await check_broken(gateway, fake, 504)


async def test_no_first_token_is_a_504(fake):
    fake.handlers[COMPLETIONS] = sending(then="stall")
    async with serving(fake.url, timeouts={"first_token": 0.05}) as gateway:
        for path, body in BODIES.items():
            for stream in (True, False):
                assert (await gateway.http.post(path, json=body | {"stream": stream})).status_code == 504


async def test_silent_requests_end_early_when_their_server_stops_listening(fake):
    async def no_headers(request, body):
        await asyncio.Event().wait()

    fake.handlers |= {COMPLETIONS: sending(SOME_TEXT, then="stall"), "/v1/embeddings": no_headers}
    async with serving(fake.url, timeouts={"health_check": 0.02, "model_wait": 0}) as gateway:
        bodies = BODIES | {"/v1/embeddings": {"input": "Hello."}}
        requests = asyncio.gather(*(gateway.http.post(path, json=body) for path, body in bodies.items()))
        await until(lambda: fake.running == 3)
        gateway.pipeline.pool.replicas[0]._timeouts = Timeouts(connect=0.05)  # only now, or the requests might miss it
        for site in fake._runner.sites:
            await site.stop()
        assert [response.status_code for response in await requests] == [502] * 3
        await until(lambda: not fake.running)


async def test_a_request_outlives_checks_that_fail_on_the_gateways_side(fake, monkeypatch):
    async def no_files(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    async def late(request, body):
        monkeypatch.setattr("anyio.connect_tcp", no_files)
        await asyncio.sleep(0.15)
        return await fake.complete(request, body)

    fake.handlers[COMPLETIONS] = late
    async with serving(fake.url, timeouts={"health_check": 0.01}) as gateway:
        (server,) = gateway.pipeline.pool.replicas
        server._timeouts = Timeouts(connect=0.02)
        assert text_of(await gateway.chat()) == "Hi."
    assert len(fake.received) == 1


async def test_refusals_before_the_first_token_keep_their_status(gateway, fake):
    for handler, status, words in [
        (sending(event({"error": {"message": "bad grammar", "code": 400}}), DONE), 400, "bad grammar"),
        (sending(ENGINE_DEAD, DONE), 500, "EngineCore died"),
        (sending(DONE), 502, "before the answer was finished"),  # vLLM, while it drains
        (answering(200, {"error": {"message": "no stream", "code": 422}}), 422, "no stream"),
        (answering(503, {"error": {"message": "queue is full"}}), 503, "queue is full"),
        (answering(401, {"error": "Unauthorized"}), 502, "--upstream-api-key"),
    ]:
        fake.handlers[COMPLETIONS] = handler
        for stream in (True, False):
            response = await gateway.chat(stream=stream)
            assert response.status_code == status
            assert words in error_of(response)["message"]
            assert ("retry-after" in response.headers) == (status == 503)


async def test_a_choice_that_never_came_is_an_error(gateway, fake):
    fake.handlers[COMPLETIONS] = sending(event(chunk([5], "stop")), DONE)
    for asked in ({"prompt": "a", "n": 2}, {"prompt": ["a", "b"]}):
        assert (
            error_of(await gateway.http.post(COMPLETIONS, json=asked | {"stream": True}))["code"] == "upstream_broken"
        )


async def test_an_unstreamed_completion_without_a_finished_choice_is_an_error(gateway, fake):
    for answer in ({}, {"choices": []}, {"choices": None}, {"choices": ["a"]}, chunk([5]), chunk([5], "abort")):
        fake.handlers[COMPLETIONS] = answering(200, answer)
        assert (await gateway.http.post(COMPLETIONS, json=BODIES[COMPLETIONS])).status_code == 502


async def test_a_stream_cut_after_its_finish_is_whole(gateway, fake):
    fake.handlers[COMPLETIONS] = sending(SOME_TEXT, event(chunk([0], "stop")), then="cut")
    assert text_of(await gateway.chat()) == "Some"


@pytest.mark.parametrize("fields", [{}, {"min_tokens": 1}])
async def test_a_stop_id_that_vllm_had_no_room_for_ends_its_request(gateway, fake, fields):
    asked = [*range(40_000, 40_128)]

    async def running_on(request, body):
        left_out = min({*asked, *vocabulary.encode("<|endofturn|>")} - set(body["stop_token_ids"]))
        return await sending(SOME_TEXT, event(chunk([left_out])), then="stall")(request, body)

    fake.handlers[COMPLETIONS] = running_on
    async with asyncio.timeout(5):
        assert text_of(await gateway.chat(stop_token_ids=asked, **fields)) == "Some"
    await until(lambda: not fake.running)


async def test_a_connection_closed_as_it_is_reused_costs_no_failure(gateway, fake):
    used = set()

    async def one_answer_a_connection(request, body):
        if request.transport in used:
            request.transport.abort()
        used.add(request.transport)
        return await fake.complete(request, body)

    async def all_at_once(request, body):
        await until(lambda: len(fake.received) == 8)
        return await one_answer_a_connection(request, body)

    fake.handlers[COMPLETIONS] = all_at_once
    await asyncio.gather(*(gateway.http.post(COMPLETIONS, json=BODIES[COMPLETIONS]) for _ in range(8)))
    fake.handlers[COMPLETIONS] = one_answer_a_connection
    for path, body in [*BODIES.items()] * 3:
        assert (await gateway.http.post(path, json=body)).status_code == 200
    assert 8 + 6 < len(fake.received) <= 8 + 12


async def test_quiet_streams_get_comments(fake):
    go_on = asyncio.Queue()

    async def pausing(request, body):
        response = await open_stream(request)
        for piece in (SOME_TEXT, event(chunk([0], "stop")) + DONE):
            await go_on.get()
            await response.write(piece)
        return response

    fake.handlers[COMPLETIONS] = pausing
    async with (
        serving(fake.url, timeouts={"keep_alive": 0.01}) as gateway,
        gateway.http.stream("POST", CHAT, json=BODIES[CHAT] | {"stream": True}) as response,
    ):
        assert response.headers["x-accel-buffering"] == "no"
        lines = response.aiter_lines()
        for awaited in ("Some", "[DONE]"):
            while await anext(lines) != ": keep-alive":
                pass
            go_on.put_nowait(None)
            while awaited not in (line := await anext(lines)):
                assert "error" not in line


@pytest.mark.parametrize("pieces", [(), (SOME_TEXT,)], ids=["before the first token", "after it"])
async def test_a_client_that_leaves_frees_vllm(gateway, fake, pieces):
    fake.handlers[COMPLETIONS] = sending(*pieces, then="stall")
    for path, body in [*BODIES.items(), (CHAT, BODIES[CHAT] | {"n": 2})]:
        for stream in (True, False):
            async with raw_request(gateway.url, path, body | {"stream": stream}):
                await until(lambda body=body: fake.running == body.get("n", 1))
            await until(lambda: not fake.running, seconds=5)  # before any comment or timeout could show it
    assert len(fake.received) == 8
    assert 'api="chat",model="m",status="499"} 4' in (await scrape(gateway)).text


@pytest.mark.slow
async def test_a_slow_reader_holds_vllm_back_and_is_not_taken_for_a_stall(fake):
    sent, piece = 0, event(chunk([5], text="x" * 60_000))

    async def flood(request, body):
        nonlocal sent
        response = await open_stream(request)
        while sent < 1000:
            await response.write(piece)
            sent += 1
        await response.write(event(chunk([0], "stop")) + DONE)
        return response

    fake.handlers[COMPLETIONS] = flood
    async with (
        serving(fake.url) as gateway,
        raw_request(gateway.url, COMPLETIONS, {"prompt": "a", "stream": True}) as reader,
    ):
        before = 0
        while sent != before or not sent:
            before = sent
            for _ in range(20):
                await asyncio.sleep(0.01)
        assert sent < 500, "no more than the sockets' buffers hold"
        (stream,) = gateway.pipeline.pool.replicas[0]._requests._streams
        await until(lambda: not stream.waiting)
        tail = b""
        while b"[DONE]" not in tail:
            tail = tail[-500:] + await reader.read(2**20)
        assert b'"finish_reason":"stop"' in tail


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 2])
async def test_a_slow_chat_reader_holds_vllm_back_and_loses_no_token(fake, n):
    (word,), sent, pieces = vocabulary.encode(" understanding"), 0, 600 // n
    piece = event(chunk([word] * 500, padding="." * 80_000))

    async def flood(request, body):
        nonlocal sent
        response = await open_stream(request)
        for _ in range(pieces):
            await response.write(piece)
            sent += 1
        await response.write(event(chunk([], "length")) + DONE)
        return response

    fake.handlers[COMPLETIONS] = flood
    body = BODIES[CHAT] | {"stream": True, "n": n, "loop_guard": False}
    async with serving(fake.url) as gateway, gateway.http.stream("POST", CHAT, json=body) as response:
        before = 0
        while sent != before or not sent:
            before = sent
            await asyncio.sleep(0.3)
        assert sent < 500, "no more than the sockets' buffers hold"
        assert not any(stream.waiting for stream in gateway.pipeline.pool.replicas[0]._requests._streams)
        data = await response.aread()
    assert data.count(b"understanding") == 600 * 500
    assert data.count(b'"finish_reason":"length"') == n


def test_events_are_split_alike_wherever_the_reads_end():
    payloads = [{"text": "a\u2028b\x85c 🙂"}, {"ids": vocabulary.encode("Hello.")}]
    data = b": comment\n\n" + event(payloads[0]) + event(payloads[1]).replace(b"\n", b"\r\n")
    for size in range(1, len(data) + 1):
        splitter = EventSplitter()
        found = [payload for at in range(0, len(data), size) for payload in splitter.feed(data[at : at + size])]
        assert list(map(json.loads, found)) == payloads
