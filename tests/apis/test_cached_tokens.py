"""A count that vLLM did not give is not made up."""

from types import SimpleNamespace

import pytest

from tests.guards.replies import END, ask
from tests.support.serving import HELLO, script, serving


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("cached", [None, 0, 3])
async def test_chat_has_cached_tokens_only_when_vllm_told_them(start_fake, hyperclovax_folder, cached, stream):
    fake = await start_fake(hyperclovax_folder)
    fake.cache = None if cached is None else SimpleNamespace(visit=lambda prompt: cached)
    async with serving(fake.url) as gateway:
        _, usage = await ask(gateway, "\nHi." + END, stream=stream)
    assert usage.get("prompt_tokens_details", "absent") == ("absent" if cached is None else {"cached_tokens": cached})


async def test_responses_and_messages_need_a_number(start_fake, hyperclovax_folder):
    fake = await start_fake(hyperclovax_folder)
    output = script("\nHi." + END)
    async with serving(fake.url) as gateway:
        response = await gateway.http.post("/v1/responses", json={"input": "Hello."} | output)
        message = await gateway.http.post("/v1/messages", json={"messages": HELLO, "max_tokens": 9} | output)
    assert response.json()["usage"]["input_tokens_details"]["cached_tokens"] == 0
    assert message.json()["usage"]["cache_read_input_tokens"] == 0
