"""The chat fields that only vLLM has, and the older ones of both APIs."""

import json
import logging

import httpx
import pytest
from aiohttp import web

from gateway.apis.chat.decode import decode_chat
from gateway.settings import Settings
from tests.support import vocabulary
from tests.support.serving import HELLO, events_of, script, serving

FUNCTION = {"name": "get_time", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": FUNCTION | {"name": name}} for name in ("get_time", "get_date")]
CALL = ' -> tool/function_call\n[{"name": "get_time", "arguments": {}}]<|im_end|><|stop|>'
THOUGHT_AND_CALL = "Hmm.<|im_end|>\n<|im_start|>assistant" + CALL
IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]}]
FRANCE = [{"role": "user", "content": "What is the capital of France?"}]


def allowing(name, mode="auto"):
    tools = [{"type": "function", "function": {"name": name}}]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


async def test_old_functions_give_a_function_call(gateway):
    request = {"model": "m", "messages": HELLO, "functions": [FUNCTION], "reasoning_effort": "high"}
    request["extra_body"] = script(THOUGHT_AND_CALL)
    [choice] = (await gateway.openai().chat.completions.create(**request)).choices
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert choice.message.function_call.model_dump() == {"name": "get_time", "arguments": "{}"}

    choices = [
        chunk.choices[0] async for chunk in await gateway.openai().chat.completions.create(**request, stream=True)
    ]
    pieces = [choice.delta.function_call for choice in choices if choice.delta.function_call]
    assert (pieces[0].name, "".join(piece.arguments for piece in pieces)) == ("get_time", "{}")
    assert choices[-1].finish_reason == "function_call"


def decoded(**fields):
    return decode_chat({"messages": HELLO} | fields, Settings()).turn


def test_function_call_may_require_a_call():
    assert decoded(functions=[FUNCTION], function_call="required").must_call
    assert decoded(tools=TOOLS, function_call="required").tools


@pytest.mark.parametrize("part", [{}, {"type": "input_image", "detail": "auto"}])
def test_vllms_other_forms_of_an_image(part):
    content = [part | {"image_url": IMAGE[0]["content"][0]["image_url"]["url"]}]
    assert decoded(messages=[{"role": "user", "content": content}]).messages == decoded(messages=IMAGE).messages


def test_llamas_name_for_a_tools_result():
    assert decoded(messages=[{"role": "ipython", "content": "7"}]).messages[0].role == "tool"


async def test_only_the_allowed_tools_reach_the_model(gateway, fake):
    await gateway.chat(tools=TOOLS, tool_choice=allowing("get_date"))
    prompt = vocabulary.decode(fake.received[0].body["prompt"])
    assert "get_date" in prompt
    assert "get_time" not in prompt


async def test_each_chunk_has_the_usage_so_far(gateway):
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = events_of(await gateway.chat("One two three<|endoftext|>", stream=True, stream_options=options))
    counts = [chunk["usage"]["completion_tokens"] for chunk in chunks]
    assert counts == sorted(counts)
    assert (counts[0], counts[-1]) == (0, last["usage"]["completion_tokens"])
    assert {chunk["usage"]["prompt_tokens"] for chunk in chunks} == {last["usage"]["prompt_tokens"]}


async def test_echo_puts_the_continued_message_first(gateway):
    request = {"messages": [*HELLO, {"role": "assistant", "content": "Well,"}], "echo": True}
    whole = (await gateway.chat(" hi.<|endoftext|>", **request)).json()["choices"][0]["message"]["content"]
    chunks = events_of(await gateway.chat(" hi.<|endoftext|>", **request, stream=True))
    assert whole == "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == "Well, hi."


async def test_truncation_makes_a_long_prompt_fit(gateway, fake):
    messages = [{"role": "user", "content": "word " * 9000}]
    assert (await gateway.chat(messages=messages)).status_code == 400
    assert (await gateway.chat(messages=messages, truncate_prompt_tokens=-1, max_tokens=100)).status_code == 200
    assert (len(fake.received[0].body["prompt"]), fake.received[0].body["max_tokens"]) == (8092, 100)


async def test_media_options_go_to_vllms_chat_endpoint(gateway, fake):
    async def refuse(request, body):
        return web.json_response({"error": {"message": "No."}}, status=400)

    fake.handlers["/v1/chat/completions"] = refuse
    options = {"mm_processor_kwargs": {"do_image_splitting": False}, "truncate_prompt_tokens": 50}
    await gateway.chat(messages=IMAGE, **options)
    assert fake.received[0].body.items() >= options.items()


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"use_beam_search": True}, "use_beam_search"),
        ({"truncate_prompt_tokens": 0}, "truncate_prompt_tokens"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice"),
        ({"tools": TOOLS, "tool_choice": allowing("other")}, "tool_choice"),
        ({"response_format": {"type": "structural_tag"}}, "response_format.format"),
    ],
)
async def test_what_cannot_be_done_is_refused_by_name(gateway, fields, param):
    response = await gateway.chat(**fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize("stream", [False, True])
async def test_weight_versions_are_vllms(standin, stream):
    request = {"messages": HELLO, "max_tokens": 5, "return_weight_versions": True} | script("\nOne two three four five")
    direct = httpx.post(f"{standin}/v1/chat/completions", json=request, trust_env=False).json()
    async with serving(standin) as gateway:
        response = await gateway.chat(stream=stream, **request)
    answers = events_of(response) if stream else [response.json()]
    assert answers[-1]["choices"][0]["weight_versions"] == direct["choices"][0]["weight_versions"] != []
    assert not any("token_ids" in answer["choices"][0] for answer in answers)


async def test_the_log_names_the_ignored_fields(gateway, caplog, capsys):
    caplog.set_level(logging.INFO, "gateway.requests")
    fields = {"made\nup": 1, "mm_processor_kwargs": {"a": 1}, "prompt_logprobs": 1, "use_beam_search": False}
    assert (await gateway.chat(stream=True, **fields)).status_code == 200
    await gateway.chat(**{f"{n:0>999}": 1 for n in range(500)})
    first, second = (json.loads(line)["ignored_fields"] for line in capsys.readouterr().out.splitlines())
    assert first == ["made\nup", "mm_processor_kwargs", "prompt_logprobs"]
    assert len(json.dumps(second)) < 2000


@pytest.mark.parametrize(
    "fields",
    [
        {"truncate_prompt_tokens": 12},
        {"truncate_prompt_tokens": 12, "truncation_side": "right"},
        {"prompt_logprobs": 1, "return_prompt_text": True},
        {"add_special_tokens": True, "prompt_logprobs": 0, "return_prompt_text": True},
        {"logprobs": True, "top_logprobs": 2, "return_tokens_as_token_ids": True},
        {"logprobs": True, "logprob_token_ids": [100, 200], "return_tokens_as_token_ids": True},
        {
            "echo": True,
            "logprobs": True,
            "return_tokens_as_token_ids": True,
            "continue_final_message": True,
            "add_generation_prompt": False,
        },
    ],
    ids="+".join,
)
async def test_a_field_does_what_it_does_in_vllm(smollm2, fields):
    def essentials(reply):
        [choice] = reply["choices"]
        entries = (choice["logprobs"] or {}).get("content", ())
        return {
            "prompt": (reply["prompt_token_ids"], reply.get("prompt_text")),
            "scored": [place and sorted(place) for place in reply.get("prompt_logprobs") or ()],
            "answer": (choice["token_ids"], choice["message"]["content"].strip()),
            "logprobs": [(entry["token"], sorted(top["token"] for top in entry["top_logprobs"])) for entry in entries],
        }

    messages = [*FRANCE, {"role": "assistant", "content": "It is"}] if "echo" in fields else FRANCE
    body = {"messages": messages, "temperature": 0, "max_tokens": 3, "return_token_ids": True} | fields
    async with serving(smollm2) as gateway, httpx.AsyncClient(trust_env=False, timeout=120) as direct:
        ours, theirs = await gateway.chat(**body), await direct.post(f"{smollm2}/v1/chat/completions", json=body)
    assert (ours.status_code, theirs.status_code) == (200, 200), ours.text
    assert essentials(ours.json()) == essentials(theirs.json())


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"guided_choice": ["Zebra"]}, "Zebra"),
        ({"guided_regex": "Zeb[r]a"}, "Zebra"),
        ({"guided_grammar": 'root ::= "Zebra"'}, "Zebra"),
        ({"guided_json": {"const": "Zebra"}}, '"Zebra"'),
        ({"guided_json": '{"const": "Zebra"}'}, '"Zebra"'),
        (
            {"response_format": {"type": "structural_tag", "format": {"type": "const_string", "value": "Zebra"}}},
            "Zebra",
        ),
    ],
)
async def test_older_and_tagged_grammars_are_enforced(smollm2, fields, answer):
    async with serving(smollm2) as gateway:
        reply = await gateway.chat(messages=FRANCE, max_tokens=12, temperature=0, **fields)
    assert reply.json()["choices"][0]["message"]["content"].strip() == answer


async def test_a_tool_that_is_not_allowed_cannot_be_called(standin):
    async def called(choice):
        fields = {"tools": TOOLS, "tool_choice": choice, "reasoning_effort": "high", "max_tokens": 60}
        message = (await gateway.chat(THOUGHT_AND_CALL, **fields)).json()["choices"][0]["message"]
        return [call["function"]["name"] for call in message.get("tool_calls", ())]

    async with serving(standin) as gateway:
        assert await called(allowing("get_time")) == ["get_time"]
        assert "get_time" not in await called(allowing("get_date"))
        assert await called({"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}}) == []
