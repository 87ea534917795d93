import asyncio
import json

import openai
import pytest
from aiohttp import web

from tests.apis import wire
from tests.apis.wire import RESPONSES_TOOL, called, changes_of, post_responses, respond, said, thought, turn
from tests.support import vocabulary
from tests.support.fake_vllm import logprob_of
from tests.support.serving import serving

pytestmark = pytest.mark.asyncio(loop_scope="module")

LIMA = '{"city": "Lima"}'
PATCH = {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "syntax": "lark", "definition": "a: B"}}


def summary(response):
    return [
        (item["type"], item["content"][0]["text"] if "content" in item else item["arguments"], item["status"])
        for item in response["output"]
    ]


async def test_a_turn_is_a_row_of_items(gateway):
    output = turn(thought("Look it up."), said('잠시만요 🙂\u2028"'), called(LIMA))
    response = await respond(gateway, output, tools=[RESPONSES_TOOL], metadata={"a": "b"}, temperature=0)
    assert summary(response) == [
        ("reasoning", "Look it up.", "completed"),
        ("message", '잠시만요 🙂\u2028"', "completed"),
        ("function_call", LIMA, "completed"),
    ]
    assert (response["status"], response["model"], response["temperature"]) == ("completed", "m", 0)
    assert (response["tools"], response["metadata"]) == ([RESPONSES_TOOL | {"strict": None}], {"a": "b"})
    usage = (await gateway.chat(output, tools=[{"function": wire.FUNCTION}])).json()["usage"]
    assert response["usage"]["total_tokens"] == usage["total_tokens"]
    assert response["usage"]["output_tokens_details"] == usage["completion_tokens_details"]


async def test_reasoning_stays_hidden_on_request(gateway):
    output = turn(thought("Secret."), said("Four."))
    assert summary(await respond(gateway, output, include_reasoning=False)) == [("message", "Four.", "completed")]
    assert "Secret" not in (await post_responses(gateway, output, include_reasoning=False, stream=True)).text


async def test_a_response_repeats_its_request_in_full(gateway):
    request = {"tools": [{"type": "function", "name": "ping"}], "presence_penalty": 0.5, "prompt_cache_key": "k"}
    events = wire.responses_events(await post_responses(gateway, stream=True, **request))
    opening = events[0]["response"]
    assert (opening["completed_at"], opening["presence_penalty"], opening["prompt_cache_key"]) == (None, 0.5, "k")
    assert opening["tools"] == [request["tools"][0] | {"description": None, "parameters": None, "strict": None}]


@pytest.mark.parametrize("text", ["a", "Größe 更大, assistant."])
async def test_a_text_has_the_logprobs_of_its_own_tokens(gateway, text):
    output = turn(thought(text), said(text), called(LIMA))
    fields = {"include": ["message.output_text.logprobs"], "top_logprobs": 1, "tools": [RESPONSES_TOOL]}
    logprobs = (await respond(gateway, output, **fields))["output"][1]["content"][0]["logprobs"]
    assert [entry["logprob"] for entry in logprobs] == [*map(logprob_of, vocabulary.encode(text))]
    assert b"".join(bytes(entry["top_logprobs"][0]["bytes"]) for entry in logprobs) == text.encode()
    events = wire.responses_events(await post_responses(gateway, output, stream=True, **fields))
    streamed = [entry for each in events if each["type"] == "response.output_text.delta" for entry in each["logprobs"]]
    assert streamed == logprobs


@pytest.mark.parametrize(("given", "mode"), [({}, "auto"), ({"mode": "none"}, "none")])
async def test_allowed_tools_take_the_modes_of_open_responses(gateway, given, mode):
    choice = {"type": "allowed_tools", "tools": [{"type": "function", "name": RESPONSES_TOOL["name"]}]}
    response = await respond(gateway, turn(called(LIMA)), tools=[RESPONSES_TOOL], tool_choice=choice | given)
    assert response["tool_choice"] == (choice | {"mode": mode} if mode == "auto" else "none")
    assert [item["type"] for item in response["output"]] == ["function_call" if mode == "auto" else "message"]


async def test_token_ids_are_those_of_chat(gateway):
    output = turn(thought("Hm."), said("Hi."))
    chat = (await gateway.chat(output, return_token_ids=True)).json()
    whole = (await post_responses(gateway, output, return_token_ids=True)).json()
    streamed = wire.named_events(await post_responses(gateway, output, return_token_ids=True, stream=True))
    for response in (whole, streamed[-1]["response"]):
        assert response["prompt_token_ids"] == chat["prompt_token_ids"]
        assert response["token_ids"] == chat["choices"][0]["token_ids"] == vocabulary.encode(output)


async def test_chats_logprobs_have_a_refusal(gateway):
    reply = await gateway.chat(turn(said("Hi.")), logprobs=True)
    assert reply.json()["choices"][0]["logprobs"]["refusal"] is None


@pytest.mark.parametrize("path", ["/v1/files", "/v1/batches", "/v1/batches/batch_1/cancel", "/v1/messages/batches"])
async def test_the_batch_api_points_to_the_command(gateway, path):
    response = await gateway.http.post(path, json={})
    assert response.status_code == 404
    assert "`gateway batch`" in response.json()["error"]["message"]


async def test_a_reply_may_be_cut_anywhere(gateway):
    output = turn(thought("One two."), said("Three four."), called(LIMA))
    for before, last in [
        (" two", ("reasoning", "One", "incomplete")),
        (" four", ("message", "Three", "incomplete")),
        (' "Lima', ("function_call", '{"city":]', "incomplete")),
    ]:
        limit = wire.tokens_before(output, before)
        response = await respond(gateway, output, tools=[RESPONSES_TOOL], max_output_tokens=limit)
        assert (response["status"], response["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})
        assert summary(response)[-1] == last
        assert all(status == "completed" for *_, status in summary(response)[:-1])


async def test_an_empty_answer_is_an_empty_message(gateway):
    assert summary(await respond(gateway, turn(said("")))) == [("message", "", "completed")]


async def test_broken_arguments_are_kept_and_marked(gateway):
    response = await respond(gateway, turn(called('{"city": Lima}')), tools=[RESPONSES_TOOL])
    assert summary(response) == [("function_call", '{"city": Lima}]', "incomplete")]


async def test_custom_tools_and_namespaces_come_back_as_they_were_declared(gateway, fake):
    tools = [PATCH, {"type": "namespace", "name": "mcp__sky__", "description": "Sky.", "tools": [RESPONSES_TOOL]}]
    patch = '*** Begin\n+"é"\n'
    output = turn(called(json.dumps({"input": patch}), "apply_patch"), called(LIMA, "mcp__sky__forecast"))
    custom, function = items = (await respond(gateway, output, tools=tools))["output"]
    assert (custom["type"], custom["name"], custom["input"]) == ("custom_tool_call", "apply_patch", patch)
    assert (function["namespace"], function["name"]) == ("mcp__sky__", "forecast")
    assert "lark grammar:\\na: B" in wire.prompt_of(fake)

    results = [{"type": f"{item['type']}_output", "call_id": item["call_id"], "output": "Done."} for item in items]
    again = await post_responses(gateway, input=[{"role": "user", "content": "Go."}, *items, *results], tools=tools)
    assert "custom_tools_as_functions" in changes_of(again)
    calls = [
        {"name": "apply_patch", "arguments": {"input": patch}},
        {"name": "mcp__sky__forecast", "arguments": {"city": "Lima"}},
    ]
    assert json.dumps(calls, ensure_ascii=False) in wire.prompt_of(fake)


async def test_a_cut_custom_call_cannot_pass_for_a_whole_one(gateway):
    output = turn(called('{"input": "remove old logs"}', "apply_patch"))
    response = await respond(gateway, output, tools=[PATCH], max_output_tokens=wire.tokens_before(output, " logs"))
    [item] = response["output"]
    assert (item["input"], item["status"]) == ('{"input": "remove old", "input": null]', "incomplete")


async def test_what_codex_sends(gateway, fake):
    request = {
        "instructions": "Be brief.",
        "input": [
            {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "No network."}]},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "gAAAAAB-foreign"},
            {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "rain"}},
            {"type": "function_call", "name": "forecast", "arguments": LIMA, "call_id": "c1"},
            {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "Dry."}]},
        ],
        "tools": [RESPONSES_TOOL | {"strict": False}, {"type": "web_search"}, {"type": "local_shell"}],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k",
        "text": {"verbosity": "low"},
    }
    response = await respond(gateway, turn("So dry.", said("Dry.")), **request)
    assert [text for _, text, _ in summary(response)] == ["So dry.", "Dry."]
    assert response["output"][0]["encrypted_content"]
    assert [tool["type"] for tool in response["tools"]] == ["function"]
    changes = changes_of(await post_responses(gateway, **request))
    assert {"tool_types_left_out", "content_left_out", "developer_as_system"} <= changes
    assert "fields_ignored" not in changes
    assert "foreign" not in wire.prompt_of(fake)


async def test_a_broken_stream_fails_and_finishes_no_call(gateway, fake):
    wire.break_after(fake, called(LIMA).removesuffix('"}}]'))
    events = wire.responses_events(await post_responses(gateway, stream=True, tools=[RESPONSES_TOOL], redraws=0))
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    assert not [event for event in events if event["type"].endswith(".done")]
    failed = events[-1]["response"]
    assert (failed["status"], failed["error"]["code"]) == ("failed", "server_error")
    assert summary(failed) == [("function_call", '{"city": "Lima', "incomplete")]
    assert (await post_responses(gateway)).status_code == 502


@pytest.mark.slow
async def test_a_refusal_after_the_first_keep_alive_reaches_the_stream_helper(fake):
    opened = asyncio.Event()

    async def refuse(request, body):
        await opened.wait()
        return web.json_response({"error": {"message": "No such adapter."}}, status=400)

    fake.handlers["/v1/completions"] = refuse
    async with (
        serving(fake.url, timeouts={"keep_alive": 0.01}) as gateway,
        gateway.openai() as client,
        client.responses.stream(model="m", input="Hello.") as stream,
    ):
        opened.set()
        events = [event async for event in stream]
    wire.check(openai.types.responses.ResponseFailedEvent, events[-1].to_dict())
    assert events[-2].message == events[-1].response.error.message == "No such adapter."


async def test_requests_that_need_storage_are_refused(gateway, fake):
    for fields, param in [
        ({"background": True, "stream": True}, "background"),
        ({"conversation": {"id": "conv_1"}}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
    ]:
        response = await post_responses(gateway, **fields)
        assert (response.status_code, response.json()["error"]["param"]) == (400, param)
        assert "stores nothing" in response.json()["error"]["message"]
    assert not fake.received
    allowed = await post_responses(gateway, previous_response_id=None, background=False, store=True)
    assert allowed.status_code == 200


@pytest.mark.parametrize("stream", [False, True])
async def test_a_prompt_that_is_too_long_has_its_code(gateway, stream):
    response = await post_responses(gateway, input="word " * 9000, stream=stream)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "context_length_exceeded")
    assert response.json()["error"]["param"] == "input"
