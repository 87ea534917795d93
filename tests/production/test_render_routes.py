"""What the gateway does with vLLM's render route and its fingerprint, where a fake has to fail or to differ."""

import hashlib

import pytest
from aiohttp import web

from tests.production.helpers import COMPLETIONS, answering, text_of
from tests.support import vocabulary
from tests.support.fake_vllm import chunk, event, open_stream
from tests.support.rendering_vllm import Running
from tests.support.serving import serving

pytestmark = pytest.mark.slow

RENDER = "/v1/chat/completions/render"
CHATML = vocabulary.shipped_template("chatml")
IN_CODE = (
    "{{ tools | tojson if tools }}"
    "{% for m in messages %}<|user|>{{ m.role }}<|assistant|>{% if m.role == 'assistant' %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<|tool>{{ c.function.name }}<|call|>{{ c.function.arguments }}<tool|>{% endfor %}"
    "<|observation|>{% endfor %}"
    "{{ '<|user|>assistant<|assistant|><think>' if add_generation_prompt }}"
)
OUTPUT = "One, two and three.</think>Four, five and six.<|observation|>"


@pytest.fixture
def start(start_fake, tmp_path):
    async def start(template, renders=None):
        folder = vocabulary.write_checkpoint(tmp_path / "model", template)
        fake = await start_fake(folder)
        running = Running(fake, folder, template=renders)

        async def render(request, body):
            tokenized = await fake.handlers["/tokenize"](request, body)
            return web.Response(body=tokenized.body.replace(b'"tokens"', b'"token_ids"'), status=tokenized.status)

        fake.handlers |= {RENDER: render, COMPLETIONS: fake.complete}
        return fake, running

    return start


def tell_fingerprint(fake, folder, files=None, **flags):
    hashes = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
    manifest = {"files": hashes | (files or {}), "flags": flags}
    answer = {"render_fingerprint": "rf1:abc;renderer=hf;vllm=0.36.0", "manifest": manifest}
    fake.handlers["/inference/v1/render_fingerprint"] = answering(200, answer)


async def test_a_reply_to_vllms_prompt_is_resumed(start):
    fake, _ = await start(None, renders=IN_CODE)

    async def break_off(request, body):
        fake.handlers[COMPLETIONS] = fake.complete
        response = await open_stream(request)
        await response.write(event(chunk(vocabulary.encode(OUTPUT)[:9])))
        request.transport.close()
        return response

    async with serving(fake.url) as gateway:
        fake.handlers[COMPLETIONS] = break_off
        fake.received.clear()
        message = (await gateway.chat(OUTPUT)).json()["choices"][0]["message"]
    assert (message["reasoning"], message["content"]) == ("One, two and three.", "Four, five and six.")
    assert [each.path for each in fake.received] == [RENDER, COMPLETIONS, COMPLETIONS]


async def test_a_render_route_that_sends_nonsense_is_an_error(start):
    fake, _ = await start(None, renders=IN_CODE)
    async with serving(fake.url) as gateway:
        for ids in ("text", [-1], []):
            fake.handlers[RENDER] = answering(200, {"token_ids": ids})
            response = await gateway.chat(OUTPUT)
            assert response.status_code == 502
            assert "token ids that cannot be read" in response.text


async def test_the_template_and_flags_in_a_fingerprint_are_followed(start, tmp_path):
    template = "{{ reasoning_effort }}" + CHATML
    fake, _ = await start(CHATML, renders=template)
    tell_fingerprint(fake, tmp_path / "model", chat_template=template, reasoning_effort_map={"high": "utmost"})
    async with serving(fake.url) as gateway:
        fake.received.clear()
        assert text_of(await gateway.chat(reasoning_effort="high")) == "Hi."
    [sent] = fake.received
    assert vocabulary.decode(sent.body["prompt"]).startswith("utmost<|im_start|>")


@pytest.mark.parametrize(("files", "paths"), [({}, []), ({"chat_template.jinja": "another"}, [RENDER])])
async def test_a_fingerprint_shows_a_template_that_short_chats_do_not(start, tmp_path, files, paths):
    fake, _ = await start(IN_CODE)
    tell_fingerprint(fake, tmp_path / "model", files)
    async with serving(fake.url) as gateway:
        fake.received.clear()
        assert text_of(await gateway.chat(OUTPUT)) == "Four, five and six."
    assert [each.path for each in fake.received] == [*paths, COMPLETIONS]
