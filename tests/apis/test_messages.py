import anthropic
import pytest
from aiohttp import web
from anthropic.types import ErrorResponse, MessageTokensCount

from tests.apis import wire
from tests.apis.wire import (
    MESSAGES_TOOL,
    called,
    changes_of,
    fake_and_gateway,
    message,
    post_messages,
    said,
    thought,
    turn,
)
from tests.support import vocabulary
from tests.support.serving import HELLO

pytestmark = pytest.mark.asyncio(loop_scope="module")

LIMA = '{"city": "Lima"}'
COUNT = "/v1/messages/count_tokens"


def summary(reply):
    return [block["input" if block["type"] == "tool_use" else block["type"]] for block in reply["content"]]


async def test_a_turn_is_a_row_of_blocks(gateway, fake):
    output = turn(thought("Look it up."), said('잠시만요 🙂\u2028"'), called(LIMA), called("{}"))
    reply = await message(gateway, output, tools=[MESSAGES_TOOL])
    assert [block["type"] for block in reply["content"]] == ["thinking", "text", "tool_use", "tool_use"]
    assert summary(reply) == ["Look it up.", '잠시만요 🙂\u2028"', {"city": "Lima"}, {}]
    assert reply["content"][0]["signature"]
    assert reply["stop_reason"] == "tool_use"
    assert reply["usage"]["input_tokens"] == len(fake.received[0].body["prompt"])
    assert reply["usage"]["output_tokens"] == len(vocabulary.encode(output))


async def test_arguments_stream_as_they_come(gateway):
    output = turn(called('{"city": "one two three four"}'))
    events = wire.messages_events(await post_messages(gateway, output, tools=[MESSAGES_TOOL], stream=True))
    assert {" two", " three"} <= {event.get("delta", {}).get("partial_json") for event in events}


async def test_stop_reasons(gateway):
    output = turn(thought("One END."), said("Two END three."))
    for fields, reason, sequence, texts in [
        ({}, "end_turn", None, ["One END.", "Two END three."]),
        ({"stop_sequences": ["x", "END"]}, "stop_sequence", "END", ["One END.", "Two "]),
        ({"max_tokens": wire.tokens_before(output, " END")}, "max_tokens", None, ["One"]),
    ]:
        reply = await message(gateway, output, **fields)
        assert (reply["stop_reason"], reply["stop_sequence"], summary(reply)) == (reason, sequence, texts)


@pytest.mark.slow
async def test_a_full_context_has_its_own_stop_reason_and_error(hyperclovax_folder):
    async with fake_and_gateway(hyperclovax_folder, context_length=40) as (_, gateway):
        reply = await message(gateway, said("a b c d e f g h i j k l m n o p q r s t u v w x y z"))
        assert reply["stop_reason"] == "model_context_window_exceeded"
        long = [{"role": "user", "content": "word " * 50}]
        refused = await post_messages(gateway, messages=long)
        assert refused.status_code == 400
        assert refused.json()["error"]["message"].startswith("prompt is too long")
        assert (await post_messages(gateway, path=COUNT, messages=long)).json()["input_tokens"] > 50


async def test_a_cut_call_cannot_be_run(gateway):
    output = turn(called('{"days": 2, "city": "Lima in Peru"}'))
    reply = await message(gateway, output, tools=[MESSAGES_TOOL], max_tokens=wire.tokens_before(output, " Peru"))
    withdrawn = {"days": None, "city": None, "invalid_arguments": '{"days": 2, "city": "Lima in'}
    assert (reply["stop_reason"], summary(reply)) == ("max_tokens", [withdrawn])


async def test_a_broken_call_is_an_object_that_holds_all_of_it(gateway):
    arguments = '{"city": "Lima, "City of Kings", Peru"}'
    reply = await message(gateway, turn(called(arguments), called(LIMA)), tools=[MESSAGES_TOOL])
    assert summary(reply) == [{"city": None, "invalid_arguments": arguments}, {"city": "Lima"}]
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("max_tokens", "invalid_arguments")


async def test_an_empty_answer_is_an_empty_text(gateway):
    assert summary(await message(gateway, turn(said("")))) == [""]


async def test_a_prefill_is_carried_on(gateway, fake):
    prefill = {"role": "assistant", "content": [{"type": "text", "text": "The answer is"}]}
    reply = await message(gateway, turn(" four."), messages=[*HELLO, prefill])
    assert wire.prompt_of(fake).endswith("<|im_start|>assistant\nThe answer is")
    assert summary(reply) == [" four."]


async def test_the_budget_closes_the_thought(gateway, fake):
    await post_messages(gateway, "a b c d e f g h", thinking={"type": "enabled", "budget_tokens": 3}, max_tokens=20)
    prompt = vocabulary.decode(fake.received[1].body["prompt"])
    assert prompt.endswith("assistant/think\na b c<|im_end|>\n<|im_start|>assistant\n")


async def test_an_omitted_thought_travels_in_its_signature(gateway, fake):
    thinking = {"type": "adaptive", "display": "omitted"}
    reply = await message(gateway, turn("생각 중.", said("Four.")), thinking=thinking)
    assert summary(reply) == ["", "Four."]
    await post_messages(gateway, messages=[*HELLO, {"role": "assistant", "content": reply["content"]}])
    assert "assistant/think\n생각 중.<|im_end|>" in wire.prompt_of(fake)


async def test_what_claude_code_sends(gateway, fake):
    cached = {"cache_control": {"type": "ephemeral"}}
    request = {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=4f2a1;"},
            {"type": "text", "text": "Be brief.", **cached},
        ],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Weather?", **cached}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "redacted_thinking", "data": "foreign"},
                    {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "foreign"}},
                    {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
                    {"type": "tool_use", "id": "t1", "name": "forecast", "input": {"city": "Lima"}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Try again."},
                    {"type": "tool_result", "tool_use_id": "t1", "content": "No such city.", "is_error": True},
                ],
            },
        ],
        "tools": [MESSAGES_TOOL | cached, {"type": "web_search_20250305", "name": "web_search"}],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "metadata": {"user_id": "u"},
        "max_tokens": 32_000,
    }
    assert summary(await message(gateway, turn("Hm.", said("Sorry.")), **request)) == ["Hm.", "Sorry."]
    changes = changes_of(await post_messages(gateway, turn("Hm.", said("So.")), "/v1/messages?beta=true", **request))
    assert {"attribution_left_out", "content_left_out", "tool_types_left_out", "max_tokens_clamped"} <= changes
    assert "fields_ignored" not in changes
    prompt = wire.prompt_of(fake)
    assert "<|im_start|>system\nBe brief.<|im_end|>" in prompt
    assert "\nError:\nNo such city.<|im_end|>\n<|im_start|>user\nTry again." in prompt
    assert "foreign" not in prompt

    del request["max_tokens"]
    generated = len(fake.received)
    count = await gateway.http.post(f"{COUNT}?beta=true", json=request)
    assert wire.check(MessageTokensCount, count.json()) == {"input_tokens": len(fake.received[-1].body["prompt"])}
    assert len(fake.received) == generated


@pytest.mark.slow
async def test_a_broken_stream_ends_in_an_error(gateway, fake):
    wire.break_after(fake, said("Half an"))
    events = wire.messages_events(await post_messages(gateway, stream=True))
    assert [event["type"] for event in events[-2:]] == ["content_block_delta", "error"]
    async with (
        wire.claude(gateway) as client,
        client.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream,
    ):
        with pytest.raises(anthropic.APIStatusError, match="api_error"):
            await stream.get_final_message()


async def test_errors_have_anthropics_shape(gateway, fake):
    async def fail(request, body):
        return web.json_response({"error": {"message": "Out of memory."}}, status=500)

    fake.handlers["/v1/completions"] = fail
    for response, status, kind in [
        (await gateway.http.post("/v1/messages", content=b"{"), 400, "invalid_request_error"),
        (await gateway.http.post("/v1/messages", json={"messages": HELLO}), 400, "invalid_request_error"),
        (await gateway.http.post(COUNT, json={}), 400, "invalid_request_error"),
        (await post_messages(gateway, model="other", stream=True), 404, "not_found_error"),
        (await post_messages(gateway, stream=True), 500, "api_error"),
    ]:
        assert (response.status_code, wire.check(ErrorResponse, response.json())["error"]["type"]) == (status, kind)
