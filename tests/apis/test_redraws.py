"""Checked and redrawn calls as each API's client, and the operator, see them."""

import asyncio
import json
import logging

import pytest
from aiohttp import web
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.core.keys import Admission
from gateway.inspector.detail import detail_of
from gateway.inspector.reading import entry_in
from tests.apis.wire import (
    FUNCTION,
    MESSAGES_TOOL,
    RESPONSES_TOOL,
    called,
    message,
    post_messages,
    post_responses,
    respond,
    said,
    thought,
    turn,
)
from tests.chat.test_chat_route import chat_endpoint
from tests.support.clocks import time_without_stalls
from tests.support.fake_vllm import FakeVllm
from tests.support.serving import events_of, script, serving
from tests.telemetry.scraping import scrape

pytestmark = pytest.mark.asyncio(loop_scope="module")

TOOLS = [{"type": "function", "function": FUNCTION}]
LIMA = '{"city": "Lima"}'
BAD, GOOD = (turn(thought("Look."), said("Wait."), called(each)) for each in ('{"town": "Lima"}', LIMA))


def mends_at_second_draw(fake):
    """Requests give the seed 0, so that later draws can be told from a choice's first."""

    async def handler(request, body):
        return await fake.complete(request, body | script(BAD if body["seed"] in (0, 1) else GOOD))

    fake.handlers["/v1/completions"] = handler


def rise(before, after, name, **labels):
    earlier = [s.value for s in before.samples if s.name == f"gateway_{name}" and labels.items() <= s.labels.items()]
    return after(name, **labels) - sum(earlier)


def arguments_in(response):
    if not response.headers["content-type"].startswith("text/event-stream"):
        calls = [choice["message"]["tool_calls"] for choice in response.json()["choices"]]
        return ["".join(call["function"]["arguments"] for call in some) for some in calls]
    texts = {}
    for choice in (choice for event in events_of(response) for choice in event.get("choices", ())):
        for call in choice["delta"].get("tool_calls", ()):
            texts[choice["index"]] = texts.get(choice["index"], "") + call["function"]["arguments"]
    return list(texts.values())


async def test_every_api_gets_only_the_good_call(fake, gateway):
    mends_at_second_draw(fake)
    for stream in (True, False):
        assert arguments_in(await gateway.chat(tools=TOOLS, seed=0, n=2, stream=stream)) == ['{"city": "Lima"}'] * 2
    items = (await respond(gateway, tools=[RESPONSES_TOOL], seed=0))["output"]
    assert [item.get("arguments") for item in items] == [None, None, '{"city": "Lima"}']
    blocks = (await message(gateway, tools=[MESSAGES_TOOL], seed=0))["content"]
    assert (blocks[-2]["text"], blocks[-1]["input"]) == ("Wait.", {"city": "Lima"})
    assert len(fake.received) == 2 * 8


@pytest.mark.parametrize("stream", [True, False])
async def test_every_api_gets_an_error_for_a_strict_call_that_never_fits(fake, gateway, stream):
    fields = {"strict_tools": True, "redraws": 1, "stream": stream}
    for response in [
        await gateway.chat(BAD, tools=TOOLS, **fields),
        await post_responses(gateway, BAD, tools=[RESPONSES_TOOL], **fields),
        await post_messages(gateway, BAD, tools=[MESSAGES_TOOL], **fields),
    ]:
        assert response.status_code == (200 if stream else 502)
        assert "`required` fails at $.city" in response.text
        assert "Lima" not in response.text
    assert ["structured_outputs" in each.body for each in fake.received] == [False, True] * 3


async def test_the_first_call_is_delivered_if_vllm_refuses_the_redraw(fake, gateway):
    async def handler(request, body):
        return await fake.complete(request, body) if body["seed"] == 0 else web.Response(status=400, text="No.")

    fake.handlers["/v1/completions"] = handler
    assert arguments_in(await gateway.chat(BAD, tools=TOOLS, seed=0)) == ['{"town": "Lima"}']


async def test_the_operator_sees_each_failure_and_each_discarded_token(fake, gateway, capsys, caplog):
    caplog.set_level(logging.INFO, "gateway")
    before = await scrape(gateway)
    await gateway.chat(BAD, tools=TOOLS)
    mends_at_second_draw(fake)
    await gateway.chat(tools=TOOLS, seed=0)
    after, output = await scrape(gateway), capsys.readouterr().out
    failed, mended = map(json.loads, output.splitlines())
    flaw = {"cause": "schema", "tool": "forecast", "path": "$.city", "keyword": "required"}
    assert (failed["malformed_calls"], failed["schema_failures"], failed["discarded"]) == (
        ["schema"],
        [flaw],
        [flaw] * 2,
    )
    assert (mended["redraws"], mended["discarded"], "malformed_calls" in mended) == (["kept"], [flaw], False)
    assert "town" not in output
    assert [rise(before, after, "redraws_total", outcome=each) for each in ("kept", "failed")] == [1, 2]
    assert rise(before, after, "malformed_calls_total", cause="schema") == 1
    assert rise(before, after, "discarded_tokens_total") == failed["discarded_tokens"] + mended["discarded_tokens"] > 0


async def test_the_trace_has_each_discarded_draw(fake, tmp_path):
    path = tmp_path / "trace.jsonl"
    async with serving(fake.url, trace=path) as gateway:
        await gateway.chat(BAD, tools=TOOLS)
        mends_at_second_draw(fake)
        await gateway.chat(tools=TOOLS, seed=0, stream=True)
    failed, mended = (detail_of(entry_in(line), []) for line in path.read_bytes().splitlines())
    [event] = [event for event in failed["events"] if event["kind"] == "fault"]
    assert (failed["outcome"], event["details"]) == ("spoilt", ("forecast: required fails at $.city",))
    assert [draw["why"].partition(" of ")[0] for draw in failed["discarded"]] == ["A redraw"] * 2
    [draw], [choice] = mended["discarded"], mended["choices"]
    assert (mended["outcome"], draw["output"][1::2]) == ("saved", ["<|im_end|>", "<|endofturn|>"])
    assert ("town" in draw["output"][0], "town" in "".join(choice["output"])) == (True, False)
    shown = CliRunner().invoke(main, ["trace", str(path), "--fault", "redrawn", "--text", "town"]).stdout
    why = "The first draw of forecast broke its schema: required fails at $.city."
    assert shown.count(f"Discarded {why}") == shown.count("Request ") == 1


async def test_a_held_call_is_kept_alive_and_discarded_tokens_count_against_a_key(hyperclovax_folder, monkeypatch):
    spent, end = [], Admission.end
    monkeypatch.setattr(Admission, "end", lambda self, tokens: spent.append(tokens) or end(self, tokens))
    fake = FakeVllm(hyperclovax_folder)
    await fake.start()

    async def handler(request, body):
        await asyncio.sleep(0 if body["seed"] == 0 else 0.1)
        return await fake.complete(request, body | script(BAD if body["seed"] == 0 else GOOD))

    fake.handlers["/v1/completions"] = handler
    settings = {"api_keys": ["ann: k"], "keys": {"ann": {"tokens_per_minute": 10**6}}, "timeouts": {"keep_alive": 0.02}}
    try:
        with time_without_stalls():
            async with serving(fake.url, **settings) as gateway:
                fields = {"tools": TOOLS, "seed": 0, "stream": True, "stream_options": {"include_usage": True}}
                response = await gateway.chat(headers={"x-api-key": "k"}, **fields)
                discarded = (await scrape(gateway))("discarded_tokens_total")
    finally:
        await fake.stop()
    assert ": keep-alive" in response.text.partition("Wait")[2].partition("tool_calls")[0]
    assert spent[0] == events_of(response)[-1]["usage"]["total_tokens"] + discarded


def calling(*arguments):
    calls = [{"index": n, "function": {"name": "forecast", "arguments": each}} for n, each in enumerate(arguments)]
    return [{"tool_calls": [call]} for call in calls]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("draws", "fields", "delivered", "failures"),
    [
        ([calling("{}"), calling(LIMA)], {}, LIMA, 0),
        ([calling("{}"), [], calling('{"city": 1}')], {}, "{}", 1),
        ([calling("{}")], {"temperature": 0}, "{}", 1),
        ([calling(LIMA, "{}")], {}, LIMA + "{}", 1),
        ([calling("{}"), calling(LIMA)], {"tool_choice": "required"}, LIMA, 0),
        ([calling("{}")] * 3, {"tool_choice": "required"}, None, 1),
    ],
)
async def test_the_chat_route_draws_the_whole_reply_again(fake, gateway, draws, fields, delivered, failures, stream):
    left, before = [*draws], await scrape(gateway)

    async def handler(request, body):
        return await chat_endpoint(*left.pop(0))(request, body)

    fake.handlers["/v1/chat/completions"] = handler
    response = await gateway.chat(tools=TOOLS, stream=stream, add_special_tokens=True, **fields)  # the chat route
    assert (arguments_in(response) == [delivered]) if delivered else ("schema_violation" in response.text)
    assert (left, rise(before, await scrape(gateway), "malformed_calls_total", cause="schema")) == ([], failures)
    if delivered and not stream:
        assert response.json()["usage"]["completion_tokens"] == 9  # as vLLM reported for the delivered draw
