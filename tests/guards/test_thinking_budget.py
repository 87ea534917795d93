import pytest

from tests.guards import corpus
from tests.guards.replies import END, THINK, TOOLS, ask
from tests.support import vocabulary
from tests.support.models import library
from tests.support.serving import HELLO, script, serving

THOUGHT = "one two three four five six seven eight nine ten eleven twelve"
CLOSER = vocabulary.encode("<|im_end|>\n<|im_start|>assistant\n")


@pytest.mark.parametrize(("stream", "tokens_per_chunk"), [(False, 1), (True, 1), (True, 5)])
async def test_a_spent_budget_closes_the_thought_and_usage_adds_up(gateway, fake, in_turn, stream, tokens_per_chunk):
    fake.tokens_per_chunk = tokens_per_chunk
    in_turn(THOUGHT, "Four." + END)
    reply, usage = await ask(gateway, stream=stream, thinking_token_budget=3, max_tokens=100, **THINK)
    assert (reply.reasoning, reply.content, reply.finish_reason) == ("one two three", "Four.", "stop")
    first, second = (request.body for request in fake.received)
    assert second["prompt"] == first["prompt"] + vocabulary.encode("one two three") + CLOSER
    assert second["max_tokens"] == 100 - 3 - len(CLOSER)
    assert "thinking_token_budget" not in first
    assert usage["prompt_tokens"] == len(first["prompt"])
    assert usage["completion_tokens"] == len(reply.ids) == usage["total_tokens"] - usage["prompt_tokens"]
    assert usage["completion_tokens_details"]["reasoning_tokens"] == 3


async def test_max_tokens_bounds_the_whole(gateway):
    for limit in range(1, 16):
        reply, usage = await ask(gateway, THOUGHT, thinking_token_budget=3, max_tokens=limit, **THINK)
        assert reply.finish_reason == "length"
        assert usage["completion_tokens"] == len(reply.ids) <= limit
    assert len(reply.ids) == limit


@pytest.mark.parametrize("budget", [13, 1000, -1])
async def test_a_thought_within_its_budget_is_left_alone(gateway, fake, budget):
    output = f"{THOUGHT}<|im_end|>\n<|im_start|>assistant\n{THOUGHT} {THOUGHT}{END}"
    reply, _ = await ask(gateway, output, thinking_token_budget=budget, **THINK)
    assert (reply.ids, len(fake.received)) == (vocabulary.encode(output), 1)


async def test_a_budget_of_zero_leaves_no_thought(gateway, in_turn):
    in_turn("Four." + END)
    reply, _ = await ask(gateway, thinking_token_budget=0, **THINK)
    assert (reply.reasoning, reply.content) == ("", "Four.")
    in_turn("/think\n" + THOUGHT, "Four." + END)
    reply, _ = await ask(gateway, thinking_token_budget=0)
    assert (reply.reasoning, reply.content) == ("", "Four.")


async def test_the_thought_is_not_cut_within_a_character(gateway, in_turn):
    for budget in range(1, 5):
        in_turn("🙂🙂🙂🙂", "Four." + END)
        reply, _ = await ask(gateway, thinking_token_budget=budget, **THINK)
        assert (set(reply.reasoning), reply.content) == ({"🙂"}, "Four.")


async def test_the_model_may_still_call_a_tool(gateway, in_turn):
    in_turn(THOUGHT, ' -> tool/function_call\n[{"name": "note", "arguments": {}}]<|im_end|><|stop|>')
    reply, _ = await ask(gateway, thinking_token_budget=3, tools=TOOLS, **THINK)
    assert (reply.calls, reply.finish_reason) == ([("note", "{}")], "tool_calls")


async def test_a_model_that_thinks_again_is_brought_to_answer(gateway, in_turn):
    in_turn(THOUGHT, "/think\n" + THOUGHT, "Four." + END)
    reply, _ = await ask(gateway, thinking_token_budget=3, tools=TOOLS, **THINK)
    assert (reply.reasoning, reply.content) == ("one two three", "Four.")


async def test_a_call_that_begins_in_a_thought_is_never_cut(fake):
    arguments = '{"text": "one two three four"}'
    output = f'<think>\nWrite it.\n<tool_call>\n{{"name": "note", "arguments": {arguments}}}\n</tool_call><|im_end|>'
    thought = len(vocabulary.encode("\nWrite it.\n"))
    async with serving(fake.url, profile="qwen3", chat_template="chatml") as gateway:
        for budget in range(thought + 1, len(vocabulary.encode(output))):
            reply, _ = await ask(gateway, output, thinking_token_budget=budget, tools=TOOLS, max_tokens=100)
            assert (reply.calls, reply.finish_reason) == ([("note", arguments)], "tool_calls"), budget


async def test_a_draft_call_that_is_left_open_does_not_lift_the_budget(fake, in_turn):
    draft = '<tool_call>\n{"name": "note", "arguments": {"text": "' + vocabulary.decode(corpus.prose(400))
    in_turn(f"<think>\nMaybe {draft}", "Four.<|im_end|>")
    async with serving(fake.url, profile="qwen3", chat_template="chatml") as gateway:
        reply, usage = await ask(gateway, thinking_token_budget=10, tools=TOOLS, max_tokens=300)
    assert (reply.content, reply.calls) == ("Four.", [])
    assert reply.reasoning.startswith(f"Maybe {draft[:200]}")
    assert usage["completion_tokens_details"]["reasoning_tokens"] == 10 + 64


async def test_defaults_per_alias_and_per_effort(fake):
    defaults = {"thinking_token_budget": 5, "thinking_budgets": {"low": 2, "high": 8}}
    aliases = {"brief": {"defaults": {"thinking_token_budget": 1}}, "lazy": {"defaults": {"reasoning_effort": "low"}}}
    budgets = [
        ({}, 5),
        ({"reasoning_effort": "medium"}, 5),
        ({"reasoning_effort": "low"}, 2),
        ({"reasoning_effort": "high"}, 8),
        ({"reasoning_effort": "high", "thinking_token_budget": 3}, 3),
        ({"model": "brief"}, 1),
        ({"model": "lazy"}, 2),
    ]
    async with serving(fake.url, models={"m": {"defaults": defaults}}, aliases=aliases) as gateway:
        for fields, budget in budgets:
            reply, _ = await ask(gateway, THOUGHT + END, **THINK, **fields)
            assert reply.reasoning.split() == THOUGHT.split()[:budget], fields


def _one_profile_for_each_closer():
    thinkers = [p for p in library().profiles.values() if p.thinking and any(e.reasoning for e in p.examples)]
    return list({profile.thinking.close: profile.name for profile in thinkers}.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", _one_profile_for_each_closer())
async def test_each_family_closes_its_thought_in_its_own_way(fake, in_turn, tmp_path, name):
    profile = library().get(name)
    example = next(example for example in profile.examples if example.reasoning)
    template = tmp_path / "template.jinja"
    ending = example.prompt_ends or "".join(profile.output.turn_starts[:1])
    template.write_text("{{ messages[0].content }}{{ " + repr(ending) + " }}")
    in_turn(example.output.partition(example.reasoning)[0] + THOUGHT, "Four.<|endoftext|>")
    async with serving(fake.url, profile=name, chat_template=str(template)) as gateway:
        reply, _ = await ask(gateway, thinking_token_budget=4)
    assert (reply.content, reply.finish_reason) == ("Four.", "stop")
    assert reply.reasoning in ("one two three", "one two three four")  # a newline may count too
    assert vocabulary.decode(fake.received[1].body["prompt"]).endswith(profile.thinking.close)


async def test_real_vllm_needs_no_flag(standin):
    async with serving(standin) as gateway:
        extra = script(THOUGHT + END) | THINK | {"thinking_token_budget": 6}
        reply = await gateway.openai().chat.completions.create(model="standin", messages=HELLO, extra_body=extra)
    # The script starts over for the second request.
    message = reply.choices[0].message
    assert (message.reasoning, message.content) == ("one two three four five six", THOUGHT)
    assert reply.usage.completion_tokens == 6 + len(CLOSER) + len(vocabulary.encode(THOUGHT + END))
