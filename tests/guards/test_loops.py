"""What becomes of a reply that loops."""

import asyncio
import json

import httpx
import pytest

from tests.apis.wire import claude
from tests.guards import corpus
from tests.guards.replies import END, THINK, TOOLS, ask
from tests.support import vocabulary
from tests.support.fake_vllm import event, open_stream
from tests.support.serving import HELLO, script, serving, until

PHRASE = "Let me check that once more. "
NO_THOUGHT = {"chat_template_kwargs": {"skip_reasoning": True}}


@pytest.fixture(autouse=True)
def large_chunks(fake):
    fake.tokens_per_chunk = 50


@pytest.mark.parametrize("stream", [False, True])
async def test_a_loop_in_the_answer_ends_it_and_frees_vllm(gateway, fake, stream):
    fake.seconds_per_chunk = 0.002
    reply, usage = await ask(gateway, PHRASE, stream=stream, **NO_THOUGHT)
    assert (reply.finish_reason, reply.stop_reason) == ("length", "repetition")
    assert reply.content == vocabulary.decode(reply.ids)
    assert 500 < usage["completion_tokens"] == len(reply.ids) < 600
    await until(lambda: not fake.running)


async def test_a_whole_answer_that_repeats_is_ended(gateway):
    reply, _ = await ask(gateway, vocabulary.decode(corpus.prose(1990)) + "\n\n", **NO_THOUGHT)
    assert reply.stop_reason == "repetition"
    assert len(reply.ids) < 4600


async def test_a_large_matrix_of_zeros_is_written_out(gateway):
    matrix = corpus.matrix(24, lambda y, x: "0")
    reply, _ = await ask(gateway, matrix + END, **NO_THOUGHT)
    assert (reply.content, reply.finish_reason) == (matrix.strip(), "stop")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_loop_in_reasoning_is_closed_and_the_model_answers(gateway, fake, in_turn, stream):
    in_turn(PHRASE, "Four." + END)
    reply, usage = await ask(gateway, stream=stream, **THINK)
    assert (reply.content, reply.finish_reason) == ("Four.", "stop")
    assert reply.reasoning.startswith(PHRASE * 50)
    assert vocabulary.decode(fake.received[1].body["prompt"]).endswith("<|im_end|>\n<|im_start|>assistant\n")
    assert usage["completion_tokens"] == len(reply.ids)


async def test_a_model_that_loops_in_its_answer_too_is_ended(gateway):
    reply, _ = await ask(gateway, PHRASE, **THINK)
    assert reply.reasoning and reply.content
    assert (reply.finish_reason, reply.stop_reason) == ("length", "repetition")


async def test_a_loop_in_a_call_ends_the_reply_with_the_call_cut(gateway, fake):
    call = ' -> tool/function_call\n[{"name": "note", "arguments": {"text": "' + PHRASE * 400
    reply, _ = await ask(gateway, call, tools=TOOLS)
    assert (reply.finish_reason, reply.stop_reason, len(fake.received)) == ("length", "repetition", 1)
    assert reply.calls[0][1].startswith('{"text": "' + PHRASE * 50)


def notes(*texts):
    calls = [{"name": "note", "arguments": {"text": text}} for text in texts]
    return f" -> tool/function_call\n{json.dumps(calls)}<|im_end|><|stop|>"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("one_round", ["a", "ab", "aab", "aaaab"])
async def test_calls_that_loop_are_delivered_four_times(gateway, stream, one_round):
    reply, _ = await ask(gateway, notes(*one_round * 40), tools=TOOLS, stream=stream)
    assert (reply.finish_reason, reply.stop_reason) == ("length", "repetition")
    assert [json.loads(arguments)["text"] for _, arguments in reply.calls] == [*one_round * 4]


@pytest.mark.parametrize("stream", [False, True])
async def test_repeated_calls_that_run_into_the_token_limit_are_a_loop(gateway, stream):
    output = notes(*"a" * 20)
    for limit in range(half := len(vocabulary.encode(output)) // 2, half + 20):
        reply, _ = await ask(gateway, output, tools=TOOLS, stream=stream, max_tokens=limit)
        assert (len(reply.calls), reply.finish_reason, reply.stop_reason) == (4, "length", "repetition")


async def test_a_different_call_now_and_then_does_not_hide_a_loop(gateway):
    reply, _ = await ask(gateway, notes(*("a" * 30 + "b") * 5), tools=TOOLS, stream=True)
    assert (len(reply.calls), reply.stop_reason) == (35, "repetition")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("history", [0, 3000])
async def test_a_line_that_was_asked_for_200_times_is_delivered(gateway, stream, history):
    content = vocabulary.decode(corpus.prose(history)) + " Write this line 200 times: I will not talk in class."
    fields = {"messages": [{"role": "user", "content": content}], "stream": stream, **NO_THOUGHT}
    lines = "I will not talk in class.\n" * 200
    reply, _ = await ask(gateway, lines + END, **fields)
    assert (reply.content, reply.finish_reason) == (lines.strip(), "stop")
    reply, _ = await ask(gateway, PHRASE, **fields)
    assert reply.stop_reason == "repetition" and len(reply.ids) < 600


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("texts", "fields"),
    [
        *[(texts, {}) for texts in ([*"aaaa", "ab", "a"], "abacadaeaf", "a" * 6, "a" * 36, "ab" * 9, "aaaaaabbbbbbc")],
        ("a" * 50, {"loop_guard": False}),
    ],
)
async def test_calls_that_are_no_loop_all_arrive(gateway, texts, fields, stream):
    reply, _ = await ask(gateway, notes(*texts), tools=TOOLS, stream=stream, **fields)
    assert [json.loads(arguments)["text"] for _, arguments in reply.calls] == [*texts]
    assert reply.finish_reason == "tool_calls"


async def test_messages_and_responses_clients_can_tell_a_loop(gateway):
    extra = {"model": "m", "extra_body": script(PHRASE) | NO_THOUGHT}
    messages, responses = claude(gateway).messages, gateway.openai().responses
    async with messages.stream(messages=HELLO, max_tokens=2000, **extra) as stream:
        streamed = await stream.get_final_message()
    for message in (streamed, await messages.create(messages=HELLO, max_tokens=2000, **extra)):
        assert (message.stop_reason, message.stop_sequence) == ("max_tokens", "repetition")
    events = [event async for event in await responses.create(input="Hello.", stream=True, **extra)]
    for response in (events[-1].response, await responses.create(input="Hello.", **extra)):
        assert response.incomplete_details.to_dict() == {"reason": "max_output_tokens", "stop_reason": "repetition"}


async def test_a_loop_is_not_cut_within_a_character(gateway):
    for lead in ("", "a", "a b"):
        reply, _ = await ask(gateway, lead + "🙂" * 900, **NO_THOUGHT)
        assert reply.stop_reason == "repetition"
        assert "\ufffd" not in reply.content


async def test_only_the_choice_that_loops_is_ended(gateway, in_turn):
    in_turn(PHRASE, "Four." + END)
    choices = (await gateway.chat(n=2, **NO_THOUGHT)).json()["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"length", "stop"}


@pytest.mark.parametrize(
    ("model_default", "fields", "is_guarded"),
    [(None, {"loop_guard": False}, False), (False, {}, False), (False, {"loop_guard": True}, True)],
)
async def test_the_guard_is_switched_per_model_and_per_request(fake, model_default, fields, is_guarded):
    async with serving(fake.url, models={"m": {"defaults": {"loop_guard": model_default}}}) as gateway:
        reply, _ = await ask(gateway, PHRASE, max_tokens=800, **NO_THOUGHT, **fields)
    assert (reply.stop_reason == "repetition") == is_guarded == (len(reply.ids) < 800)


async def test_real_vllm_stops_generating(standin):
    async def running():
        async with httpx.AsyncClient(trust_env=False) as http:
            lines = (await http.get(f"{standin}/metrics")).text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("vllm:num_requests_running"))

    async with serving(standin) as gateway:
        extra = script(PHRASE) | NO_THOUGHT
        reply = await gateway.openai().chat.completions.create(model="standin", messages=HELLO, extra_body=extra)
        assert (reply.choices[0].finish_reason, reply.choices[0].stop_reason) == ("length", "repetition")
        # Left alone, it would go on for 32,000 tokens.
        async with asyncio.timeout(30):
            while await running():
                await asyncio.sleep(0.05)


@pytest.mark.parametrize(("prompt", "finish_reason"), [(f"Say 200 times: {PHRASE}", "stop"), ("Hello.", "length")])
async def test_on_the_chat_route_vllms_prompt_tells_what_was_asked_for(fake, prompt, finish_reason):
    async def chat(request, body):
        response = await open_stream(request)
        choice = {"index": 0, "delta": {}, "token_ids": vocabulary.encode(PHRASE * 200), "finish_reason": "stop"}
        prompt_ids = vocabulary.encode(f"{prompt}<|im_end|>\n<|im_start|>assistant\n")
        await response.write(event({"choices": [choice], "prompt_token_ids": prompt_ids}))
        return response

    fake.handlers["/v1/chat/completions"] = chat
    async with serving(fake.url, models={"m": {"route": "chat"}}) as gateway:
        reply, _ = await ask(gateway, **NO_THOUGHT)
    assert reply.finish_reason == finish_reason
