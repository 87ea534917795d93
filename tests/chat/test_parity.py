"""On real vLLM: chat through the gateway is what /v1/completions gives."""

import httpx
import openai
import pytest

from tests.support import vocabulary
from tests.support.real_vllm import STANDIN
from tests.support.serving import HELLO, script, serving
from tests.support.vocabulary import SMOLLM2

STOPS = ["<|im_end|><|endofturn|>", "<|im_end|><|stop|>"]
TURN = (
    "/think\nStart from energy.<|im_end|>\n<|im_start|>assistant\nIt says how a state changes.<|im_end|><|endofturn|>"
)


def sdk(url):
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "user", "content": "What is the capital of France?"}],
        [{"role": "system", "content": "Answer in Korean."}, {"role": "user", "content": "안녕하세요 🙂"}],
    ],
)
async def test_greedy_chat_equals_completions_token_for_token(smollm2, messages):
    # The prompt comes from vLLM's own rendering, so the gateway has no part in the reference.
    prompt = httpx.post(f"{smollm2}/tokenize", json={"messages": messages}, trust_env=False).json()["tokens"]
    greedy = {"model": SMOLLM2, "temperature": 0, "max_tokens": 16, "extra_body": {"return_token_ids": True}}
    direct = (await sdk(smollm2).completions.create(prompt=prompt, **greedy)).choices[0]
    async with serving(smollm2) as gateway:
        chat = gateway.openai().chat.completions
        whole = await chat.create(messages=messages, **greedy)
        streamed = [chunk.choices[0] async for chunk in await chat.create(messages=messages, stream=True, **greedy)]
    assert whole.prompt_token_ids == prompt
    assert whole.choices[0].token_ids == direct.token_ids
    assert [n for choice in streamed for n in getattr(choice, "token_ids", ())] == direct.token_ids
    assert whole.choices[0].message.content == "".join(choice.delta.content or "" for choice in streamed) == direct.text
    assert whole.choices[0].finish_reason == direct.finish_reason


async def test_seeded_choices_and_logprobs_equal_vllms_own(standin):
    request = {"model": STANDIN, "messages": HELLO, "n": 2, "seed": 5, "max_tokens": 6, "temperature": 1, "top_p": 1}
    request |= {"logprobs": True, "top_logprobs": 2, "extra_body": {"return_token_ids": True, "repetition_penalty": 1}}
    direct = await sdk(standin).chat.completions.create(**request)
    async with serving(standin) as gateway:
        ours = await gateway.openai().chat.completions.create(**request)
    assert ours.choices[0].token_ids != ours.choices[1].token_ids
    for mine, theirs in zip(ours.choices, direct.choices, strict=True):
        assert mine.token_ids == theirs.token_ids
        for a, b in zip(mine.logprobs.content, theirs.logprobs.content, strict=True):
            assert a.logprob == pytest.approx(b.logprob, abs=1e-3)
            # vLLM puts the sampled token first among the best, and OpenAI does not.
            assert len(a.top_logprobs) == 2
            assert a.top_logprobs[0].logprob == pytest.approx(max(top.logprob for top in b.top_logprobs), abs=1e-3)
        assert bytes(n for entry in mine.logprobs.content for n in entry.bytes).decode(
            errors="replace"
        ) == vocabulary.decode(mine.token_ids)


async def test_plain_vllm_loops_on_hyperclovax_and_the_gateway_does_not(standin):
    request = {"model": STANDIN, "messages": HELLO, "stop": STOPS, "max_tokens": 100, "extra_body": script(TURN)}
    plain = (await sdk(standin).chat.completions.create(**request)).choices[0]
    assert plain.finish_reason == "length"
    assert plain.message.content.count("It says how a state changes.") > 2
    async with serving(standin) as gateway:
        reply = await gateway.openai().chat.completions.create(**request)
    message = reply.choices[0].message
    assert (message.reasoning, message.content) == ("Start from energy.", "It says how a state changes.")
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("stop", len(vocabulary.encode(TURN)))


async def test_cached_tokens_are_reported(standin):
    messages = [{"role": "user", "content": "A long and much repeated question. " * 60}]
    async with serving(standin) as gateway:
        for _ in range(2):
            usage = (await gateway.chat(TURN, messages=messages)).json()["usage"]
    assert 0 < usage["prompt_tokens_details"]["cached_tokens"] <= usage["prompt_tokens"]


async def test_completions_end_by_default_and_keep_vllms_text_with_their_own_stops(standin):
    request = {"model": STANDIN, "prompt": "<|im_start|>assistant", "max_tokens": 60}
    async with serving(standin) as gateway:
        completions = gateway.openai().completions
        bare = (await completions.create(**request, extra_body=script(TURN))).choices[0]
        assert (bare.text, bare.finish_reason) == (TURN.removesuffix("<|endofturn|>"), "stop")
        for skip in (False, True):
            own = request | {"stop": STOPS, "extra_body": script(TURN) | {"skip_special_tokens": skip}}
            direct = (await sdk(standin).completions.create(**own)).choices[0].text
            assert (await completions.create(**own)).choices[0].text == direct
            assert (
                "".join([chunk.choices[0].text async for chunk in await completions.create(**own, stream=True)])
                == direct
            )
