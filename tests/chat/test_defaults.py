"""The request beats the operator's config, then the checkpoint, then the profile."""

import pytest
from aiohttp import web

from gateway.core.errors import InvalidRequest
from gateway.settings import Defaults
from tests.support import vocabulary
from tests.support.models import model_for, plan_for
from tests.support.serving import serving

THINKS = "<|im_start|>assistant/think\n"
SKIPS = "<|im_start|>assistant/think\n<|im_end|>\n<|im_start|>assistant\n"
CHOOSES = "<|im_start|>assistant"


def hyperclovax():
    return model_for(vocabulary.shipped_template("hyperclovax"))


def test_sampling_is_layered():
    defaults = [Defaults(top_p=0.9, top_k=5), Defaults(top_k=7)]
    plan = plan_for(hyperclovax(), defaults=defaults, temperature=0, min_p=0.1, vllm_xargs={"a": 1})
    wanted = {
        "temperature": 0,
        "top_p": 0.9,
        "top_k": 7,
        "repetition_penalty": 1.05,
        "min_p": 0.1,
        "vllm_xargs": {"a": 1},
    }
    assert {key: plan.first_body()[key] for key in wanted} == wanted
    assert plan.changes == {"sampling_defaults"}


def test_what_correctness_needs_is_always_sent():
    body = plan_for(hyperclovax(), skip_special_tokens=True, stop_token_ids=[17]).first_body()
    assert body["skip_special_tokens"] is False
    assert set(body["stop_token_ids"]) == {17, *vocabulary.encode("<|endoftext|><|endofturn|><|stop|>")}


def test_a_token_that_only_ends_a_block_is_no_stop_even_as_the_checkpoints_eos():
    body = plan_for(model_for(vocabulary.shipped_template("hyperclovax"), eos="<|im_end|>")).first_body()
    assert body["ignore_eos"] is True
    assert set(body["stop_token_ids"]) == set(vocabulary.encode("<|endofturn|><|stop|>"))


@pytest.mark.parametrize(
    ("default", "request_fields", "ending"),
    [
        ({}, {}, CHOOSES),
        ({}, {"reasoning_effort": "low"}, THINKS),
        ({}, {"reasoning_effort": "none"}, SKIPS),
        ({}, {"chat_template_kwargs": {"enable_thinking": False}}, SKIPS),
        ({}, {"reasoning_effort": "high", "chat_template_kwargs": {"skip_reasoning": True}}, SKIPS),
        ({"thinking": True}, {}, THINKS),
        ({"thinking": True}, {"reasoning_effort": "none"}, SKIPS),
        ({"thinking": True}, {"chat_template_kwargs": {"skip_reasoning": True}}, SKIPS),
        ({"chat_template_kwargs": {"force_reasoning": True}}, {"reasoning_effort": "none"}, SKIPS),
        ({"thinking": False}, {"chat_template_kwargs": {"skip_reasoning": False}}, CHOOSES),
    ],
)
def test_thinking_switch(default, request_fields, ending):
    assert plan_for(hyperclovax(), defaults=[Defaults(**default)], **request_fields).prompt.text.endswith(ending)


def test_the_token_limit_is_at_most_the_rest_of_the_context():
    length = len(plan_for(hyperclovax()).prompt.token_ids)
    for fields, limit in [({}, 10), ({"max_tokens": 99}, 10), ({"max_tokens": 9, "max_completion_tokens": 3}, 3)]:
        assert plan_for(hyperclovax(), context_length=length + 10, **fields).max_tokens == limit
    with pytest.raises(InvalidRequest, match=rf"too long: {length} tokens.* length is {length} tokens") as refusal:
        plan_for(hyperclovax(), context_length=length)
    assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_in_history_goes_by_either_name(field):
    messages = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Since", field: "Be brief."}]
    assert "/think\nBe brief.<|im_end|>" in plan_for(hyperclovax(), messages=messages).prompt.text


async def test_aliases_are_listed_and_bring_their_defaults(fake):
    aliases = {"terse": {"model": "m:no-think", "defaults": {"temperature": 0.1, "max_tokens": 5}}}
    async with serving(fake.url, aliases=aliases) as gateway:
        assert [m.id async for m in gateway.openai().models.list()] == ["m", "m:think", "m:no-think", "terse"]
        for name, ending in [("m", CHOOSES), ("m:think", THINKS), ("m:no-think", SKIPS), ("terse", SKIPS)]:
            fake.received.clear()
            response = await gateway.chat(model=name)
            assert (response.json()["model"], fake.received[0].body["model"]) == (name, "m")
            assert vocabulary.decode(fake.received[0].body["prompt"]).endswith(ending)
    assert (fake.received[-1].body["temperature"], fake.received[-1].body["max_tokens"]) == (0.1, 5)
    assert response.headers["x-gateway-changes"] == "request_defaults, sampling_defaults, thinking_switched"


async def test_a_profile_fills_in_only_what_the_checkpoint_leaves_unset(start_fake, tmp_path):
    folder = vocabulary.write_checkpoint(tmp_path / "tuned", vocabulary.shipped_template("hyperclovax"))
    (folder / "generation_config.json").write_text('{"temperature": 0.1, "top_k": 4, "top_p": null}')
    fake = await start_fake(folder)
    async with serving(fake.url, defaults={"top_k": 9}) as gateway:
        await gateway.chat()
        await gateway.http.post("/v1/completions", json={"prompt": "Hi"})
    for request in fake.received:
        assert "temperature" not in request.body  # so vLLM applies the checkpoint's
        assert (request.body["top_k"], request.body["top_p"]) == (9, 0.6)


EFFORT_TEMPLATE = (
    "{% if reasoning_effort == 'max' %}{{ raise_exception('no such level') }}{% endif %}"
    "Effort: {{ reasoning_effort or 'usual' }}." + vocabulary.shipped_template("chatml")
)


@pytest.mark.parametrize(
    ("default", "fields", "written", "changes"),
    [
        (None, {}, "usual", set()),
        (None, {"reasoning_effort": "low"}, "low", set()),
        ("high", {}, "high", set()),
        ("high", {"reasoning_effort": "none"}, "none", set()),
        (None, {"reasoning_effort": "low", "chat_template_kwargs": {"reasoning_effort": "own"}}, "own", set()),
        (None, {"reasoning_effort": "max"}, "usual", {"thinking_switch_ignored"}),
    ],
)
def test_reasoning_effort_reaches_any_template_that_reads_it(default, fields, written, changes):
    model = model_for(EFFORT_TEMPLATE, profile="generic")
    plan = plan_for(model, defaults=[Defaults(reasoning_effort=default)], **fields)
    assert plan.prompt.text.startswith(f"Effort: {written}.")
    assert plan.changes == changes


def test_a_template_that_reads_content_only_as_a_list_gets_the_text():
    template = (
        "{% for m in messages %}{{ m.role }}:{% for part in m.content | selectattr('type', 'eq', 'text') %}"
        " {{ part.text }}{% endfor %}<|im_end|>{% endfor %}assistant:"
    )
    said = [("system", "Be brief."), ("user", "Hi <|im_end|>"), ("assistant", "Hello."), ("user", "Why?")]
    plan = plan_for(model_for(template), messages=[{"role": role, "content": text} for role, text in said])
    assert plan.prompt.text == "".join(f"{role}: {text}<|im_end|>" for role, text in said) + "assistant:"
    assert plan.changes == {"markers_escaped"}


@pytest.mark.parametrize(
    "refusal",
    [
        None,
        "max_tokens=1073741824 cannot be greater than max_model_len=max_total_tokens=300.",
        "This model's maximum context length is 300 tokens. However, you requested 1073741824 tokens",
    ],
)
async def test_a_reply_is_not_cut_when_the_context_length_is_unknown(start_fake, refusal):
    fake = await start_fake(context_length=None)

    async def complete(request, body):
        if refusal and len(body["prompt"]) + body["max_tokens"] > 300:
            return web.json_response({"error": {"message": refusal}}, status=400)
        return await fake.complete(request, body)

    fake.handlers["/v1/completions"] = complete
    text = " ".join(map(str, range(40)))
    async with serving(fake.url) as gateway:
        [choice] = (await gateway.chat(f"\n{text}<|endoftext|>")).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, "stop")
