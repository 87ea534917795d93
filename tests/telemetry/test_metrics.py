import asyncio

import pytest
from aiohttp import web

from tests.support import vocabulary
from tests.support.fake_vllm import chunk, event, open_stream
from tests.support.serving import HELLO, script, serving, until
from tests.telemetry.scraping import scrape

END = "<|im_end|><|endofturn|>"
CALL = " -> tool/function_call\n"
TOOLS = {"tools": [{"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}]}
THINK = {"chat_template_kwargs": {"force_reasoning": True}}
CHAT = {"model": "m", "api": "chat"}


async def test_a_request_is_counted_and_timed(gateway, fake):
    fake.seconds_per_chunk = 0.002
    output = f"one two three<|im_end|>\n<|im_start|>assistant\nFour.{END}"
    usage = (await gateway.chat(output, **THINK)).json()["usage"]
    metrics = await scrape(gateway)
    assert metrics("requests_total") == metrics("requests_total", status="200", **CHAT) == 1
    assert metrics("finishes_total") == metrics("finishes_total", reason="stop", **CHAT) == 1
    assert metrics("requests_in_flight", **CHAT) == 0
    tokens = [metrics("tokens_total", kind=kind, **CHAT) for kind in ("prompt", "reasoning", "answer")]
    assert tokens == [usage["prompt_tokens"], 3, usage["completion_tokens"] - 3]
    duration = metrics("request_duration_seconds_sum", **CHAT)
    for name in ("time_to_first_token", "time_between_tokens", "overhead"):
        assert metrics(f"{name}_seconds_count", **CHAT) == 1
        assert 0 < metrics(f"{name}_seconds_sum", **CHAT) < duration


async def test_each_api_is_counted_under_its_name(gateway):
    await gateway.http.post("/v1/completions", json={"prompt": "Hello"})
    await gateway.http.post("/v1/responses", json={"input": "Hello"})
    await gateway.http.post("/v1/messages", json={"model": "m", "messages": HELLO, "max_tokens": 9})
    metrics = await scrape(gateway)
    for api in ("completions", "responses", "messages"):
        assert metrics("requests_total", model="m", api=api, status="200") == 1
        assert metrics("tokens_total", model="m", api=api, kind="answer") > 0


async def test_each_silent_failure_is_counted_from_zero(gateway, fake):
    fake.tokens_per_chunk = 50
    developer = {"messages": [{"role": "developer", "content": "Be brief."}, *HELLO]}
    note = f'{CALL}[{{"name": "note", "arguments": '
    failures = [
        ("request_changes_total", {"change": "developer_as_system"}, "\nHi." + END, developer),
        ("loops_total", {"part": "content"}, "\nAgain and again. ", {}),
        ("loops_total", {"part": "reasoning"}, "Again and again. ", THINK),
        ("loops_total", {"part": "call"}, note + '{"a": "' + "Again. " * 1500, TOOLS),
        ("thinking_budgets_spent_total", {}, "one two" + END, THINK | {"thinking_token_budget": 1}),
        ("empty_answers_total", {}, "\n" + END, {}),
        ("empty_answers_total", {}, "one two three", THINK | {"max_tokens": 2}),
        ("malformed_calls_total", {"cause": "cut"}, note + '{"a": "' + "b c d " * 30, TOOLS | {"max_tokens": 40}),
        ("malformed_calls_total", {"cause": "unclosed"}, note + '{"a": <|stop|>', TOOLS),
        ("malformed_calls_total", {"cause": "invalid_json"}, note + '{"a": b}}]<|im_end|><|stop|>', TOOLS),
        ("malformed_calls_total", {"cause": "unknown_tool"}, note.replace("note", "x") + "{}}]" + END, TOOLS),
    ]
    await gateway.chat()
    after = await scrape(gateway)
    assert not any(after(name, **labels) for name, labels, _, _ in failures)
    for name, labels, output, fields in failures:
        assert (await gateway.chat(output, **fields)).status_code == 200
        before, after = after, await scrape(gateway)
        assert after(name, **labels, **CHAT) == before(name, **labels, **CHAT) + 1, (name, labels)


async def test_a_call_opener_with_no_call_behind_it_is_counted(fake):
    async with serving(fake.url, profile="qwen3", chat_template="chatml") as gateway:
        await gateway.chat("Use <tool_call> for that.<|im_end|>", **TOOLS)
        assert (await scrape(gateway))("malformed_calls_total", cause="no_structure", **CHAT) == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_a_client_that_leaves_is_counted(gateway, fake, stream):
    fake.seconds_per_chunk = 0.01
    request = asyncio.create_task(gateway.chat("\nOn and on. ", stream=stream, loop_guard=False))
    await until(lambda: fake.running)
    assert (await scrape(gateway))("requests_in_flight", **CHAT) == 1
    request.cancel()
    await until(lambda: not fake.running)
    metrics = await scrape(gateway)
    assert metrics("client_disconnects_total", **CHAT) == metrics("requests_total", status="499", **CHAT) == 1
    assert metrics("requests_in_flight") == metrics("finishes_total") == 0


async def test_a_stream_that_breaks_after_its_200_counts_as_a_failure(gateway, fake):
    async def break_off(request, body):
        response = await open_stream(request)
        await response.write(event(chunk(vocabulary.encode("\nHi"))))
        return response

    fake.handlers["/v1/completions"] = break_off
    assert (await gateway.chat(stream=True)).status_code == 200
    metrics = await scrape(gateway)
    assert metrics("requests_total") == metrics("requests_total", status="502", **CHAT) == 1


async def test_retries_and_health_are_shown(start_fake):
    async def busy(request, body):
        return web.json_response({"error": {"message": "busy"}}, status=503)

    first, second = await start_fake(), await start_fake()
    async with serving(first.url, second.url, timeouts={"health_check": 0.02}) as gateway:
        await until(lambda: all(server.health.is_up for server in gateway.pipeline.pool.replicas))
        first.handlers["/v1/completions"] = second.handlers["/v1/completions"] = busy
        assert (await gateway.chat()).status_code == 503
        await first.stop()
        async with asyncio.timeout(30):
            while (metrics := await scrape(gateway))("upstream_healthy", upstream=first.url):
                await asyncio.sleep(0.01)
    assert metrics("upstream_healthy", upstream=second.url) == 1
    assert metrics("upstream_retries_total", **CHAT) == len(first.received + second.received) - 1 > 0
    assert metrics("tokens_total") == 0


async def test_labels_hold_no_client_text(fake):
    async with serving(fake.url, api_keys=["key"], aliases={"other": {}}) as gateway:
        await gateway.chat(headers={"authorization": "Bearer marmot"})
        gateway.http.headers["authorization"] = "Bearer key"
        await gateway.chat(model="marmot")
        await gateway.chat(temperature="marmot")
        await gateway.http.post("/v1/marmot", json={})
        await gateway.chat(f'{CALL}[{{"name": "marmot", "arguments": {{}}}}]{END}', model="other", marmot=1, **TOOLS)
        metrics = await scrape(gateway)
    assert "marmot" not in metrics.text
    assert [metrics("requests_total", model="", api="chat", status=n) for n in ("401", "404", "400")] == [1, 1, 1]
    assert metrics("requests_total", status="200", **CHAT) == 1


async def test_cached_tokens_come_from_real_vllm(standin):
    async with serving(standin) as gateway:
        for _ in range(2):
            messages = [{"role": "user", "content": "Count this twice. " * 100}]
            extra = script("\nHi." + END)
            reply = await gateway.openai().chat.completions.create(model="standin", messages=messages, extra_body=extra)
        cached = (await scrape(gateway))("tokens_total", kind="cached")
    assert cached >= reply.usage.prompt_tokens_details.cached_tokens > 0
