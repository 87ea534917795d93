from tests.support import vocabulary
from tests.support.serving import serving

TITLE = "### Task:\nGenerate a concise title summarizing the chat history.\nUSER: Hi"
TAGS = "### Task:\nGenerate 1-3 broad tags categorizing the chat.\nUSER: Hi"
FOLLOW_UPS = "### Task:\nPredict 3-5 useful messages to send next.\nUSER: Hi"
NO_THOUGHT = "<|im_start|>assistant/think\n<|im_end|>\n<|im_start|>assistant\n"
ANSWER = "{}<|im_end|><|endofturn|>"


def user(text):
    return {"role": "user", "content": text}


def is_tamed(response):
    assert response.status_code == 200
    return "background_task" in response.headers.get("x-gateway-changes", "")


async def test_tasks_are_capped_and_do_not_think(gateway, fake):
    for request, cap in [
        ({"messages": [user(TITLE)], "max_tokens": 1000}, 128),
        ({"messages": [user(TITLE)], "max_tokens": 20}, 20),
        ({"messages": [user(TAGS)], "reasoning_effort": "high"}, 128),
        ({"messages": [user(TAGS)], "model": "m:think"}, 128),
        ({"messages": [{"role": "system", "content": "Be brief."}, user(FOLLOW_UPS)]}, 512),
    ]:
        assert is_tamed(await gateway.chat(ANSWER, **request))
        sent = fake.received[-1].body
        assert sent["max_tokens"] == cap
        assert vocabulary.decode(sent["prompt"]).endswith(NO_THOUGHT)


async def test_a_template_argument_cannot_make_a_task_think(gateway, fake):
    assert is_tamed(await gateway.chat(ANSWER, messages=[user(TITLE)], chat_template_kwargs={"force_reasoning": True}))
    assert vocabulary.decode(fake.received[-1].body["prompt"]).endswith(NO_THOUGHT)


async def test_requests_that_only_resemble_a_task_are_left_alone(gateway, fake):
    for request in [
        {"messages": [user("### Task:\nGenerate a concise summary of this report.")]},
        {"messages": [user(f"What does this prompt do?\n{TITLE}")]},
        {"messages": [user(TITLE)], "stream": True},
        {"messages": [user("Hi"), {"role": "assistant", "content": "Hello."}, user(TITLE)]},
        {"messages": [user(TITLE)], "tools": [{"type": "function", "function": {"name": "clock"}}]},
    ]:
        assert not is_tamed(await gateway.chat(ANSWER, max_tokens=1000, **request))
        assert fake.received[-1].body["max_tokens"] == 1000


async def test_the_setting_turns_it_off(fake):
    async with serving(fake.url, background_tasks=False) as gateway:
        assert not is_tamed(await gateway.chat(ANSWER, messages=[user(TITLE)], max_tokens=1000))
    assert fake.received[-1].body["max_tokens"] == 1000
