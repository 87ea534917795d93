"""The events of an agent's long job, over HTTP and through the SDKs."""

import asyncio

import anthropic
import openai
import pytest

from tests.agents.scripted import MODEL, TEMPLATE, call, scripted_gateway
from tests.apis import wire
from tests.support import vocabulary
from tests.support.publishers import assistant, result, user
from tests.support.serving import HELLO, serving

pytestmark = pytest.mark.slow

IMAGE_URL = f"data:image/png;base64,{wire.PIXEL}"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": wire.PIXEL}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0xLjQK"}}
CLAUDE_CODE = {"user-agent": "claude-cli/2.1.358 (external, cli)"}
CODEX = {"originator": "codex_exec", "accept": "text/event-stream"}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return vocabulary.write_checkpoint(tmp_path_factory.mktemp("coder"), TEMPLATE)


def reading(*blocks):
    use = {"type": "tool_use", "id": "a", "name": "forecast", "input": {}}
    outcome = {"type": "tool_result", "tool_use_id": "a", "content": list(blocks)}
    return [user("Look."), {"role": "assistant", "content": [use]}, user([outcome])]


async def test_media_that_real_vllm_cannot_take_becomes_a_note(smollm2):
    async with serving(smollm2) as gateway:
        image_part = {"type": "image_url", "image_url": {"url": IMAGE_URL}}
        outputs = [{"type": "input_image", "image_url": IMAGE_URL}, {"type": "input_file", "file_data": "JVBE"}]
        items = [
            user("Look."),
            {"type": "function_call", "call_id": "a", "name": "view", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": outputs},
        ]
        history = [user([image_part]), assistant(None, ("a", "view", "{}")), result("a", [image_part])]
        for response in (
            await wire.post_messages(gateway, messages=reading(IMAGE, PDF), max_tokens=1),
            await wire.post_responses(gateway, input=items, max_output_tokens=1),
            await gateway.chat(messages=history, max_tokens=1),
        ):
            assert response.status_code == 200, response.text
            assert "media_left_out" in wire.changes_of(response)
            assert "chat_route" not in wire.changes_of(response)
        refused = await gateway.chat(messages=[user([image_part])])
        assert (refused.status_code, refused.json()["error"]["param"]) == (400, "messages[0].content[0]")
        assert "cannot take an image" in refused.text


async def test_a_note_stands_in_the_result_and_an_attachment_is_refused(checkpoint):
    async with scripted_gateway(checkpoint, 8192) as (vllm, gateway):
        client = wire.claude(gateway)
        await client.messages.create(model=MODEL, max_tokens=99, messages=reading(IMAGE, PDF))
        shown = vllm.asked[-1].prompt.rpartition("<|im_start|>tool\n")[2]
        assert shown.startswith("[Left out: an image, which you cannot read.")
        assert "[Left out: a PDF or other file" in shown
        assert "<|im_start|>user" not in shown
        for block in (IMAGE, PDF):
            with pytest.raises(anthropic.BadRequestError, match=r"cannot take .* at `messages\[0\].content\[0\]"):
                await client.messages.create(model=MODEL, max_tokens=99, messages=[user([block])])
            await client.messages.create(model=MODEL, max_tokens=99, messages=[user([block]), user("Never mind.")])


async def test_each_client_is_told_of_a_full_context_in_its_own_way(checkpoint):
    async with scripted_gateway(checkpoint, 8192) as (_, gateway):
        nearly = {"model": MODEL, "max_tokens": 32_000, "messages": [user("a " * 5000)]}
        clamped = await gateway.http.post("/v1/messages", json=nearly)
        assert "max_tokens_clamped" in wire.changes_of(clamped)
        tokens = clamped.json()["usage"]["input_tokens"]
        refused = await gateway.http.post("/v1/messages", json=nearly, headers=CLAUDE_CODE)
        assert refused.json()["error"]["message"].startswith(f"prompt is too long: {tokens} tokens > 4096 maximum")
        short = await gateway.http.post("/v1/messages", json=nearly | {"max_tokens": 512}, headers=CLAUDE_CODE)
        assert short.status_code == 200

        full = {"model": MODEL, "input": "a " * 9000, "stream": True}
        with pytest.raises(openai.BadRequestError) as refusal:
            await gateway.openai().responses.create(**full)
        assert refusal.value.code == "context_length_exceeded"
        assert "prompt is too long" in refusal.value.body["message"]
        assert "maximum context length is 8192 tokens" in refusal.value.body["message"]
        events = [event async for event in await gateway.openai().responses.create(**full, extra_headers=CODEX)]
        assert (events[-1].type, events[-1].response.error.code) == ("response.failed", "context_length_exceeded")


async def test_a_quiet_stream_gets_events_that_the_sdks_accept(no_stalls, checkpoint):
    async with scripted_gateway(checkpoint, 8192, timeouts={"keep_alive": 0.02}) as (vllm, gateway):

        async def after_a_queue(request, body):
            await asyncio.sleep(0.1)
            return await vllm.complete(request, body)

        vllm.handlers["/v1/completions"] = after_a_queue
        async with gateway.openai().responses.stream(model=MODEL, input="Hello.") as stream:
            events = [event async for event in stream]
            assert (await stream.get_final_response()).output_text == "A job"
        assert [event.type for event in events[:3]] == ["response.created", *["response.in_progress"] * 2]
        assert [event.sequence_number for event in events] == list(range(len(events)))

        vllm.tokens_per_chunk, vllm.seconds_per_chunk = 4, 0.06
        hidden = {
            "model": MODEL,
            "max_tokens": 99,
            "messages": HELLO,
            "thinking": {"type": "adaptive", "display": "omitted"},
        }
        async with wire.claude(gateway).messages.stream(**hidden) as stream:
            deltas = [event.delta.type async for event in stream if event.type == "content_block_delta"]
            thought, text = (await stream.get_final_message()).content
        assert (deltas[0], thought.thinking, text.text) == ("thinking_delta", "", "A job")
        raw = await gateway.http.post("/v1/messages", json=hidden | {"stream": True})
        assert b"event: ping" in raw.content
        assert raw.content.count(b"event: message_start") == 1


async def test_a_thought_comes_back_in_encrypted_content_alone(checkpoint):
    async with scripted_gateway(checkpoint, 8192) as (vllm, gateway):
        search = {"type": "tool_search", "execution": "client", "parameters": wire.PARAMETERS}
        vllm.steps.append(call("tool_search", city="Lima"))
        async with gateway.openai().responses.stream(model=MODEL, input="Look.", tools=[search]) as stream:
            thought, searching = (await stream.get_final_response()).output
        assert (searching.type, searching.execution, searching.arguments) == (
            "tool_search_call",
            "client",
            {"city": "Lima"},
        )
        items = [
            user("Look."),
            {"type": "reasoning", "summary": [], "encrypted_content": thought.encrypted_content},
            searching.to_dict(),
            {"type": "tool_search_output", "call_id": searching.call_id, "tools": [wire.RESPONSES_TOOL]},
        ]
        await gateway.openai().responses.create(model=MODEL, input=items, tools=[search])
        assert "THOUGHT-1" in vllm.asked[-1].prompt


async def test_an_alias_may_be_a_pattern(checkpoint):
    aliases = {"claude-haiku-*": {"defaults": {"temperature": 0.25}}, "claude-*": MODEL, "org/*": MODEL + ":no-think"}
    keys = {"api_keys": ["all: a", "some: b"], "keys": {"some": {"models": ["claude-haiku-*"]}}}
    async with scripted_gateway(checkpoint, 8192, aliases=aliases, **keys) as (vllm, gateway):

        async def ask(model, key="a"):
            reply = await gateway.openai(key).chat.completions.create(model=model, messages=HELLO)
            return reply.model, vllm.received[-1].body["temperature"] == 0.25

        assert await ask("claude-haiku-4-5") == await ask("claude-haiku-4-5", "b") == ("claude-haiku-4-5", True)
        assert await ask("claude-opus-5[1m]") == ("claude-opus-5[1m]", False)
        await ask(MODEL)
        assert vllm.asked[-1].prompt.endswith("assistant\n")  # a real name beats a pattern
        for model, key in [("gpt-4o", "a"), ("claude-opus-5", "b")]:
            with pytest.raises(openai.NotFoundError):
                await ask(model, key)
        assert not [model.id async for model in gateway.openai("a").models.list() if "*" in model.id]
        assert (await gateway.openai("a").models.retrieve("claude-x")).id == "claude-x"


async def test_a_websocket_is_declined_at_once_and_quietly(gateway, caplog):
    response = await gateway.http.get("/v1/responses", headers={"connection": "Upgrade", "upgrade": "websocket"})
    assert (response.status_code, response.json()["error"]["code"]) == (426, "websocket_not_supported")
    assert "WebSocket library" not in caplog.text


async def test_lm_eval_finds_the_tokenizers_facts_without_a_flag_of_vllms(checkpoint):
    async with scripted_gateway(checkpoint, 8192) as (_, gateway):
        info = (await gateway.http.get("/tokenizer_info")).json()
        assert (info["eos_token"], info["chat_template"]) == ("<|endoftext|>", TEMPLATE)
