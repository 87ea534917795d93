"""What a chat client gets, streamed and not."""

import pytest

from tests.support import vocabulary
from tests.support.serving import HELLO, events_of, script, serving

END = "<|im_end|><|endofturn|>"
THINK_THEN_ANSWER = f"/think\nAdd them.<|im_end|>\n<|im_start|>assistant\nFour.{END}"
CALL = ' -> tool/function_call\n[{"name": "forecast", "arguments": {"city": "Lima"}}]<|im_end|><|stop|>'
TOOLS = [{"type": "function", "function": {"name": "forecast", "parameters": {"type": "object"}}}]


async def both_ways(gateway, output, **fields):
    """The SDK's view of a reply, which must not depend on streaming."""
    chat = gateway.openai().chat.completions
    request = {"model": "m", "messages": HELLO, "extra_body": script(output) | fields}
    whole = await chat.create(**request)
    chunks = [
        chunk async for chunk in await chat.create(**request, stream=True, stream_options={"include_usage": True})
    ]
    choice, deltas = whole.choices[0], [chunk.choices[0].delta for chunk in chunks if chunk.choices]
    calls = [call.function for delta in deltas for call in delta.tool_calls or ()]
    assert "".join(delta.content or "" for delta in deltas) == (choice.message.content or "")
    for field in ("reasoning", "reasoning_content"):
        assert "".join(getattr(delta, field, "") for delta in deltas) == (getattr(choice.message, field) or "")
    assert "".join(c.arguments for c in calls) == "".join(c.function.arguments for c in choice.message.tool_calls or ())
    assert [c.choices[0].finish_reason for c in chunks if c.choices and c.choices[0].finish_reason] == [
        choice.finish_reason
    ]
    assert [chunk.usage for chunk in chunks if chunk.usage] == [whole.usage]
    return whole


@pytest.mark.parametrize("tokens_per_chunk", [1, 3, 100])
async def test_reasoning_and_answer_are_split_and_counted(gateway, fake, tokens_per_chunk):
    fake.tokens_per_chunk = tokens_per_chunk
    reply = await both_ways(gateway, THINK_THEN_ANSWER)
    assert (reply.choices[0].message.reasoning, reply.choices[0].message.content) == ("Add them.", "Four.")
    assert reply.usage.completion_tokens == len(vocabulary.encode(THINK_THEN_ANSWER))
    assert reply.usage.completion_tokens_details.reasoning_tokens == len(vocabulary.encode("Add them."))
    assert reply.usage.prompt_tokens == len(fake.received[-1].body["prompt"])


async def test_calls_stream_their_arguments(gateway):
    choice = (await both_ways(gateway, CALL, tools=TOOLS)).choices[0]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert [(c.function.name, c.function.arguments) for c in choice.message.tool_calls] == [
        ("forecast", '{"city": "Lima"}')
    ]
    deltas = [e["choices"][0]["delta"] for e in events_of(await gateway.chat(CALL, tools=TOOLS, stream=True))]
    calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
    assert len(calls) > 3
    assert {call["index"] for call in calls} == {0}


async def test_one_call_only_when_parallel_calls_are_off(gateway):
    two = CALL.replace("}}]", '}}, {"name": "forecast", "arguments": {"city": "Oslo"}}]')
    choice = (await both_ways(gateway, two, tools=TOOLS, parallel_tool_calls=False)).choices[0]
    assert [call.function.arguments for call in choice.message.tool_calls] == ['{"city": "Lima"}']
    assert choice.finish_reason == "tool_calls"


async def test_stops(gateway, fake):
    fake.tokens_per_chunk = 4
    two_blocks = f"/think\nPlan.<|im_end|>\n<|im_start|>assistant\nOne.<|im_end|>\n<|im_start|>assistant\nTwo.{END}"
    for output, fields, content, stop_reason in [
        (THINK_THEN_ANSWER, {"stop": "them"}, "Four.", vocabulary.encode("<|endofturn|>")[0]),
        (f"\nOne, two, three{END}", {"stop": ["wo, t", "three"]}, "One, t", "wo, t"),
        (f"\nOne, two{END}", {"stop": ",", "include_stop_str_in_output": True}, "One,", ","),
        (f"\nOne\n\n\nTwo{END}", {"stop": "\n\n"}, "One", "\n\n"),
        (two_blocks, {"stop": "<|im_end|>"}, "One.", "<|im_end|>"),
    ]:
        choice = (await both_ways(gateway, output, **fields)).choices[0]
        assert (choice.message.content, choice.finish_reason, choice.stop_reason) == (content, "stop", stop_reason)


async def test_a_stop_made_of_markers_keeps_the_call_behind_it(gateway):
    output = f"\nOne moment.<|im_end|>\n<|im_start|>assistant{CALL}"
    choice = (await both_ways(gateway, output, tools=TOOLS, stop=["<|im_end|>"])).choices[0]
    assert (choice.message.content, len(choice.message.tool_calls)) == ("One moment.", 1)


async def test_special_tokens_in_the_text_stay_unless_the_client_skips_them(gateway):
    output = f"\nA<bos>B{END}"
    assert (await both_ways(gateway, output)).choices[0].message.content == "A<bos>B"
    assert (await both_ways(gateway, output, skip_special_tokens=True)).choices[0].message.content == "AB"


async def test_a_continued_message_goes_on_from_its_last_letter(gateway, fake):
    messages = [*HELLO, {"role": "assistant", "content": "Once upon"}]
    for fields in [{"continue_final_message": True}, {}]:
        reply = await both_ways(gateway, f" a time.{END}", messages=messages, **fields)
        assert reply.choices[0].message.content == " a time."
        assert vocabulary.decode(fake.received[-1].body["prompt"]).endswith("<|im_start|>assistant\nOnce upon")


async def test_each_choice_has_its_own_seed_and_end(gateway, fake):
    events = events_of(
        await gateway.chat(THINK_THEN_ANSWER, n=3, seed=7, stream=True, stream_options={"include_usage": True})
    )
    choices = [choice for event in events for choice in event["choices"]]
    assert sorted(request.body["seed"] for request in fake.received) == [7, 8, 9]
    assert sorted(choice["index"] for choice in choices if choice["finish_reason"]) == [0, 1, 2]
    for index in range(3):
        assert "".join(c["delta"].get("content", "") for c in choices if c["index"] == index) == "Four."
    assert events[-1]["usage"]["completion_tokens"] == 3 * len(vocabulary.encode(THINK_THEN_ANSWER))
    assert events[-1]["usage"]["prompt_tokens"] == len(fake.received[0].body["prompt"])


async def test_token_ids_come_where_vllm_puts_them(gateway, fake):
    whole = (await gateway.chat(THINK_THEN_ANSWER, return_token_ids=True)).json()
    events = events_of(await gateway.chat(THINK_THEN_ANSWER, return_token_ids=True, stream=True))
    assert whole["prompt_token_ids"] == events[0]["prompt_token_ids"] == fake.received[0].body["prompt"]
    streamed = [n for event in events for n in event["choices"][0].get("token_ids", ())]
    assert whole["choices"][0]["token_ids"] == streamed == vocabulary.encode(THINK_THEN_ANSWER)


async def test_errors_name_their_field(gateway):
    for fields, status, param in [
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "robot", "content": "x"}]}, 400, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 3}]}, 400, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, 400, "messages[0].content[0].text"),
        ({"temperature": -1}, 400, "temperature"),
        ({"max_completion_tokens": 0}, 400, "max_completion_tokens"),
        ({"tools": [{"type": "function", "function": {}}]}, 400, "tools[0].function.name"),
        ({"tool_choice": "required"}, 400, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, 400, "response_format.json_schema"),
        ({"chat_template_kwargs": {"messages": []}}, 400, "chat_template_kwargs"),
        ({"structured_outputs": {"json": "{"}}, 400, "structured_outputs"),
        (
            {"structured_outputs": {"structural_tag": "{}"}, "tools": TOOLS, "tool_choice": "required"},
            400,
            "structured_outputs",
        ),
        ({"model": "other"}, 404, "model"),
    ]:
        response = await gateway.chat(**fields, stream=True)
        error = response.json()["error"]
        assert (response.status_code, error["param"]) == (status, param)
        assert error.keys() == {"message", "type", "param", "code"}


async def test_a_thought_that_the_model_skipped_is_not_charged(start_fake, tmp_path):
    template = vocabulary.shipped_template("chatml") + "{{ '<think></think>' if enable_thinking is false else '' }}"
    fake = await start_fake(vocabulary.write_checkpoint(tmp_path / "model", template))
    async with serving(fake.url, profile="qwen3") as gateway:
        reply = await both_ways(gateway, "{}<|im_end|>", response_format={"type": "json_object"})
    assert vocabulary.decode(fake.received[-1].body["prompt"]).endswith("<think>\n\n</think>\n\n")
    assert reply.usage.completion_tokens == len(vocabulary.encode("{}<|im_end|>"))
