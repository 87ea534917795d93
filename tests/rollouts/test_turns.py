"""What a rollout sends to vLLM, and what it records."""

import asyncio
import json
from dataclasses import replace

import pytest

from gateway.core.errors import InvalidRequest
from gateway.core.turn import Message, Turn
from gateway.rollouts.planning import TurnPlanner
from tests.apis.wire import PIXEL, named_events
from tests.rollouts.agent import APIS, FUNCTION, Agent, branches_of, sampled_in
from tests.support import vocabulary
from tests.support.fake_vllm import logprob_of
from tests.support.publishers import result, system, user
from tests.support.serving import events_of, script, serving

TOOLS = [{"type": "function", "function": FUNCTION}]
END = "<|im_end|>"
OPENING = "<|im_start|>assistant\n"


def call(arguments):
    return f'<tool_call>{{"name":"forecast","arguments":{arguments}}}</tool_call>'


def thought(text):
    return f"<think>\n{text}\n</think>\n\n"


# No template would write these again as they are: compact JSON, a word in odd pieces, and a call that needs a repair.
CALLS = thought("Both.") + "Looking.\n" + call('{"city":"Os⟦l⟧o","days":2.0}') + call('{"city":"Lima"}') + END
REPAIRED = thought("Again.") + call("{'city': 'Rome',}") + END
ANSWER = thought("Done.") + "It ra⟦in⟧s. \n" + END


def play(fake, *outputs):
    waiting = list(outputs)

    async def complete(request, body):
        fake.script = waiting.pop(0)
        return await fake.complete(request, body)

    fake.handlers["/v1/completions"] = complete


async def post(gateway, messages, output=ANSWER, rollout="r", **fields):
    body = {"messages": messages, "tools": TOOLS} | script(output) | fields
    return await gateway.http.post(f"/rollouts/{rollout}/v1/chat/completions", json=body)


async def reply_to(gateway, messages, output=ANSWER, **fields):
    response = await post(gateway, messages, output, **fields)
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]


async def first_round(gateway, rollout="r"):
    history = [system("Be brief."), user("Weather?")]
    reply = await reply_to(gateway, history, CALLS, rollout=rollout)
    first, second = (each["id"] for each in reply["tool_calls"])
    return [*history, reply, result(first, "Rain."), result(second, "Sun.")]


def shapes(branches):
    return [(len(branch["turns"]), branch["unsampled_turns"]) for branch in branches]


@pytest.mark.parametrize("stream", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("api", APIS)
async def test_each_prompt_carries_on_from_the_ids_before_it(gateway, fake, api, stream):
    spoilt = call('{"city": "a "b", "days": "c": 3}') + END
    outputs = [CALLS, REPAIRED, spoilt, ANSWER, ANSWER]
    play(fake, *outputs)
    async with Agent(api, f"{gateway.url}/rollouts/r", stream=stream) as agent:
        assert [await agent.ask("Weather?"), await agent.ask(f"And {END} now?")] == [4, 1]
    (branch,) = await branches_of(gateway)
    ids, turns = branch["token_ids"], branch["turns"]
    assert [ids[: turn["start"]] for turn in turns] == [each.body["prompt"] for each in fake.received]
    assert [ids[turn["start"] : turn["end"]] for turn in turns] == [*map(vocabulary.encode, outputs)]
    assert sampled_in(branch) == [token for output in outputs for token in vocabulary.encode(output)]
    assert branch["logprobs"] == [logprob_of(n) * mask for n, mask in zip(ids, branch["loss_mask"], strict=True)]
    question = vocabulary.encode(f"\n<|im_start|>user\n⟦And {END} now?⟧{END}\n{OPENING}")
    assert ids[turns[3]["end"] : turns[4]["start"]] == question
    assert [turn["request_id"] for turn in turns] == [each.headers["x-request-id"] for each in fake.received]
    assert [turn["finish_reason"] for turn in turns] == [*["tool_calls"] * 3, "stop", "stop"]
    assert (turns[0]["repairs"], turns[1]["repairs"], branch["unsampled_turns"]) == ([], ["argument_syntax"], 0)


OSLO = call('{"city":"Oslo"}')
ODD_OUTPUTS = [
    thought("A.") + f"One. {OSLO}\nTwo.\n{OSLO}Three.{END}",
    thought("A.") + "One." + thought("B.") + f"Two.{END}",
    thought("A.") + OSLO + thought("B.") + OSLO + END,
    END,
    f"<think>\nA. {OSLO}{END}",
    "<think>\n" + "a b " * 200,
    OSLO[:-16] + "a b " * 200,
    f"<tool_call>what</tool_call>{END}",
    call('{"city":"a","city":"b","days":12345678901234567890123}') + END,
    f"Use ⟦<think>⟧ and ⟦</think>⟧ here.{END}",
]


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
async def test_an_odd_reply_is_known_again(gateway, fake, api):
    for n, output in enumerate(ODD_OUTPUTS):
        play(fake, output, ANSWER, ANSWER)
        async with Agent(api, f"{gateway.url}/rollouts/{n}", stream=api != "chat") as agent:
            turns = await agent.ask("Weather?") + await agent.ask("More?")
        assert shapes(await branches_of(gateway, str(n))) == [(turns, 0)], output


async def test_a_client_may_put_a_replys_texts_before_its_calls(gateway, fake):
    play(fake, f"One. \n{OSLO}\nTwo.{END}", ANSWER)
    async with Agent("messages", f"{gateway.url}/rollouts/r") as agent:
        await agent.ask("Weather?", most_turns=1)
        agent.history[1]["content"].sort(key=lambda block: block["type"])
        await agent.ask("Well?")
    assert shapes(await branches_of(gateway)) == [(2, 0)]


def with_arguments(history, **arguments):
    history[2]["tool_calls"][0]["function"]["arguments"] = json.dumps(arguments, indent=2)


def with_other_ids(history):
    for n, each in enumerate(history[2]["tool_calls"]):
        each["id"] = history[3 + n]["tool_call_id"] = f"id{n}"


def with_thought(history, text, content=None):
    history[2] |= {"reasoning": text, "reasoning_content": text, "content": content or history[2]["content"]}


def with_results_swapped(history):
    history[3]["tool_call_id"], history[4]["tool_call_id"] = history[4]["tool_call_id"], history[3]["tool_call_id"]


HARMLESS = [
    lambda history: with_arguments(history, days=2, city="Oslo"),
    lambda history: history[2]["tool_calls"][1]["function"].update(arguments='{"days": 1, "city": "Lima"}'),
    with_other_ids,
    lambda history: with_thought(history, None),
    lambda history: with_thought(history, None, thought("Both.") + "Looking."),
    lambda history: history[2].update(content=" Looking.\n\n"),
    lambda history: history[0].update(role="developer", content=[{"type": "text", "text": "Be brief.\n"}]),
]
# With how many of the two turns before it each still shares.
EDITS = [
    (lambda history: with_arguments(history, days=2, city="Oslo "), 0),
    (lambda history: with_arguments(history, days="2", city="Oslo"), 0),
    (lambda history: with_arguments(history, city="Oslo"), 0),
    (lambda history: with_thought(history, "Neither."), 0),
    (lambda history: with_thought(history, None, thought("Neither.") + "Looking."), 0),
    (lambda history: history[2].update(content="Look ing."), 0),
    (lambda history: history[1].update(content="Weather!"), 0),
    (lambda history: history.pop(0), 0),
    (lambda history: history[3].update(content="Snow."), 1),
    (with_results_swapped, 1),
    (lambda history: history[5].update(content="It pours."), 1),
]


@pytest.mark.slow
async def test_a_history_matches_only_while_it_says_the_same(gateway, fake):
    for n, (change, kept) in enumerate([*((change, 2) for change in HARMLESS), *EDITS]):
        history = await first_round(gateway, n)
        history += [await reply_to(gateway, history, rollout=n), user("Thanks.")]
        change(history)
        await reply_to(gateway, history, rollout=n)
        branches = await branches_of(gateway, str(n))
        assert shapes(branches) == ([(3, 0)] if kept == 2 else [(2, 0), (kept + 1, 2 - kept)]), n
        if not kept:
            await gateway.chat(messages=history, tools=TOOLS)
            assert fake.received[-1].body["prompt"] == fake.received[-2].body["prompt"]


@pytest.mark.slow
async def test_claude_code_may_tidy_the_values_of_a_call_but_not_change_them(gateway):
    gateway.http.headers["user-agent"] = "claude-cli/2.1"
    written = {"command": "cd /a && ls", "city": "Oslo \r\nLima\t", "days": "1", "all": "true", "note": None}
    tidied = {"command": "ls", "city": "Oslo\r\nLima", "all": True}
    for n, (sent, is_same) in enumerate(
        [
            (tidied, True),
            (tidied | {"command": "cd /a && ls"}, True),
            (tidied | {"command": "cd /b && ls"}, False),
            (tidied | {"command": "rm"}, False),
            (tidied | {"city": "Oslo\n Lima"}, False),
            (tidied | {"all": False}, False),
            (tidied | {"days": 2}, False),
        ]
    ):
        history = [system("Be brief."), user("Go.")]
        history.append(await reply_to(gateway, history, call(json.dumps(written)) + END, rollout=n))
        with_arguments(history, **sent)
        await reply_to(gateway, [*history, result(history[2]["tool_calls"][0]["id"], "Rain.")], rollout=n)
        assert shapes(await branches_of(gateway, str(n))) == ([(2, 0)] if is_same else [(1, 0), (1, 1)]), sent


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_too_many_is_sampled_to_its_end_and_not_delivered(gateway, fake, stream):
    play(fake, CALLS, ANSWER)
    async with Agent("responses", f"{gateway.url}/rollouts/r", stream=stream, parallel_tool_calls=False) as agent:
        await agent.ask("Weather?")
    assert [item.get("type") for item in agent.history].count("function_call") == 1
    (branch,) = await branches_of(gateway)
    assert sampled_in(branch) == vocabulary.encode(CALLS + ANSWER)
    assert branch["turns"][0]["finish_reason"] == "tool_calls"


async def test_branches_count_each_sample_once(gateway):
    history = await first_round(gateway)
    await reply_to(gateway, history, n=2)
    await asyncio.gather(*(reply_to(gateway, history, f"Retry {n}.{END}") for n in range(2)))
    await reply_to(gateway, [history[0], user("A sub-agent's task.")])
    await reply_to(gateway, history, tools=[])
    branches = await branches_of(gateway)
    assert shapes(branches) == [*[(2, 0)] * 4, (1, 0), (1, 1)]
    assert [branch["shares_with"] for branch in branches[:5]] == [None, 0, 0, 0, 0]
    assert {branch["shared_tokens"] for branch in branches[1:4]} == {branches[0]["turns"][1]["start"]}
    assert vocabulary.decode(branches[4]["token_ids"][: branches[4]["shared_tokens"]]).endswith("<|im_start|>user\n")
    outputs = [CALLS, *[ANSWER] * 4, *[f"Retry 0.{END}"] * 2]
    counted = sum(sum(branch["loss_mask"][branch["shared_tokens"] :]) for branch in branches)
    assert counted == sum(len(vocabulary.encode(output)) for output in outputs)


async def test_later_turns_do_not_match_below_a_call_with_other_arguments(gateway, fake):
    histories = []
    for city in ("Oslo", "Lima"):
        reply = await reply_to(gateway, [user("Go.")], call(f'{{"city":"{city}"}}') + END)
        history = [user("Go."), reply, result(reply["tool_calls"][0]["id"], "Rain.")]
        histories.append([*history, await reply_to(gateway, history), user("More.")])
    await reply_to(gateway, histories[0])
    assert shapes(await branches_of(gateway)) == [(3, 0), (2, 0)]
    assert "Lima" not in vocabulary.decode(fake.received[-1].body["prompt"])


async def test_replies_that_say_the_same_are_told_apart(gateway, fake):
    """By their thoughts or their calls' ids, also turns later. Failing that, a client has kept its last try."""
    outputs = [thought(text) + call('{"city":"Oslo"}') + END for text in ("FIRST", "SECOND", "THIRD")]
    first, second, _ = [await reply_to(gateway, [user("Go.")], output) for output in outputs]
    unthought = {"reasoning": None, "reasoning_content": None}
    other_ids = {"tool_calls": [first["tool_calls"][0] | {"id": "x"}]}
    histories = {}
    for name, reply in [
        ("FIRST", first | other_ids),
        ("SECOND", second | unthought),
        ("THIRD", first | other_ids | unthought),
    ]:
        histories[name] = [user("Go."), reply, result(reply["tool_calls"][0]["id"], "Rain.")]
        histories[name] += [await reply_to(gateway, histories[name]), user("More.")]
        assert name in vocabulary.decode(fake.received[-1].body["prompt"])
    for name, history in histories.items():
        await reply_to(gateway, history)
        assert name in vocabulary.decode(fake.received[-1].body["prompt"])
    assert shapes(await branches_of(gateway)) == [(3, 0)] * 3


@pytest.mark.parametrize(
    ("fields", "written"), [({"max_tokens": 2}, "It rains"), ({"stop": ["rain"]}, "It rains")], ids=["length", "stop"]
)
async def test_the_end_of_a_cut_turn_is_inserted_and_masked(gateway, fields, written):
    reply = await reply_to(gateway, [user("Go.")], f"It rains here.{END}", **fields)
    await reply_to(gateway, [user("Go."), reply, user("More.")])
    (branch,) = await branches_of(gateway)
    assert vocabulary.decode(sampled_in(branch)) == written + vocabulary.decode(vocabulary.encode(ANSWER))
    assert f"{written}{END}\n<|im_start|>user\nMore." in vocabulary.decode(branch["token_ids"])


async def test_a_prefill_is_masked_and_its_message_carries_on(gateway):
    begun = [user("Go."), {"role": "assistant", "content": "Well,"}]
    reply = await reply_to(gateway, begun, f" it rains.{END}")
    await reply_to(gateway, [user("Go."), reply | {"content": "Well," + reply["content"]}, user("More.")], f"No.{END}")
    (branch,) = await branches_of(gateway)
    assert vocabulary.decode(sampled_in(branch)) == f" it rains.{END}No.{END}"


async def test_a_late_result_is_not_lost(gateway, fake):
    *history, late = await first_round(gateway)
    await reply_to(gateway, [*history, await reply_to(gateway, history), late])
    assert "Sun." in vocabulary.decode(fake.received[-1].body["prompt"])
    assert shapes(await branches_of(gateway)) == [(2, 0), (1, 2)]


async def test_inserted_tokens_pass_for_sampled_ones_nowhere(gateway):
    output, fields = thought("one two three four five") + f"Yes.{END}", {"thinking_token_budget": 3, "logprobs": True}
    outside = (await gateway.chat(output, **fields)).json()["choices"][0]["logprobs"]["content"]
    inserted = [entry for entry in outside if entry.get("inserted")]
    assert "</think>" in [entry["token"] for entry in inserted]
    assert {entry["logprob"] for entry in inserted} == {-9999}
    await reply_to(gateway, [user("Hello.")], output, **fields)
    (branch,) = await branches_of(gateway)
    assert branch["loss_mask"][-len(outside) :] == [int(not entry.get("inserted")) for entry in outside]


async def test_a_client_sees_only_what_it_asked_for(gateway, fake):
    history = await first_round(gateway)
    chunks = events_of(await post(gateway, history, stream=True))
    assert not any(chunk["choices"][0]["logprobs"] or "token_ids" in chunk["choices"][0] for chunk in chunks)
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"
    asked = (await post(gateway, history, return_token_ids=True, return_prompt_text=True)).json()
    assert asked["prompt_token_ids"] == fake.received[-1].body["prompt"]
    assert asked["prompt_text"] == vocabulary.decode(asked["prompt_token_ids"])
    assert asked["choices"][0]["logprobs"] is None


async def test_the_samples_are_the_models_own(gateway, fake):
    loop, off_schema = "Again and again and again. " * 300 + END, call('{"town": "Oslo"}') + END
    for output in (loop, off_schema, f"<think>\nHm.{END}"):
        fake.received.clear()
        await reply_to(gateway, [user("Go.")], output)
        assert sampled_in((await branches_of(gateway))[-1]) == vocabulary.encode(output)
        assert len(fake.received) == 1
        assert "temperature" not in fake.received[0].body
    await gateway.chat()
    assert "temperature" in fake.received[-1].body
    assert (await post(gateway, [user("Go.")], loop, loop_guard=True)).json()["choices"][0][
        "stop_reason"
    ] == "repetition"


async def test_redraws_that_are_asked_for_leave_only_what_was_kept(gateway, fake):
    await gateway.http.put("/rollouts/r", json={"sampling": {"redraws": 1}})
    fake.weight_version = "step-7"
    spoilt, right = call('{"town": "Oslo"}') + END, call('{"city": "Oslo"}') + END
    play(fake, thought("Hm.") + spoilt, right, f"<think>\nSo.{END}", f"Rain.{END}")
    async with Agent("chat", f"{gateway.url}/rollouts/r") as agent:
        await agent.ask("Weather?")
    (branch,) = await branches_of(gateway)
    assert vocabulary.decode(sampled_in(branch)) == thought("Hm.") + right + f"<think>\nSo.Rain.{END}"
    first, second = branch["turns"]
    assert (first["redrawn"], second["repairs"]) == (1, ["empty_turn"])
    spans = first["weight_versions"] + second["weight_versions"]
    assert [n for span in spans for n in branch["token_ids"][span["start"] : span["end"]]] == sampled_in(branch)


async def test_a_strict_call_is_drawn_again_only_if_redraws_are_asked_for(gateway, fake):
    tools = [{"type": "function", "function": FUNCTION | {"strict": True}}]
    spoilt, right = thought("Hm.") + call('{"town": "Oslo"}') + END, call('{"city": "Oslo"}') + END
    response = await post(gateway, [user("Go.")], spoilt, tools=tools)
    assert "fields_ignored" in response.headers["x-gateway-changes"]
    assert sampled_in((await branches_of(gateway))[0]) == vocabulary.encode(spoilt)
    await gateway.http.put("/rollouts/r", json={"sampling": {"redraws": 1}})
    play(fake, spoilt, right)
    await reply_to(gateway, [user("Go.")], vllm_xargs=None, tools=tools)
    first, second, redraw = (each.body for each in fake.received)
    assert first["prompt"] == second["prompt"]
    assert "structured_outputs" in redraw and "structured_outputs" not in first


async def test_the_trace_names_the_rollout_and_has_the_prompt_that_was_sent(fake, tmp_path):
    async with serving(fake.url, profile="qwen3", trace=tmp_path / "trace") as gateway:
        await reply_to(gateway, await first_round(gateway))
    last = json.loads((tmp_path / "trace").read_text().splitlines()[-1])
    assert (last["rollout"], last["prompt"]) == ("r", vocabulary.decode(fake.received[-1].body["prompt"]))


async def test_the_trainer_forces_sampling(gateway, fake):
    fake.weight_version = "step-7"
    forced = {"temperature": 0.9, "max_tokens": 3}
    assert (await gateway.http.put("/rollouts/r", json={"sampling": forced})).json()["sampling"] == forced
    assert await branches_of(gateway) == []
    await reply_to(gateway, [user("Go.")], temperature=0, top_p=0.5, max_tokens=50)
    (turn,) = (await branches_of(gateway))[0]["turns"]
    sent = forced | {"top_p": 0.5}
    assert sent.items() <= fake.received[-1].body.items()
    assert turn["sampling"] == sent | {"loop_guard": False, "redraws": 0, "grammar": False}
    assert turn["weight_versions"] == [{"version": "step-7", "start": turn["start"], "end": turn["start"] + 3}]
    for wrong, param in [
        ({"temperature": 1}, "temperature"),
        ({"sampling": {"top_p": 2}}, "sampling.top_p"),
        ({"sampling": {"vllm_xargs": {"kv_transfer_params": "x"}}}, "kv_transfer_params"),
    ]:
        assert (await gateway.http.put("/rollouts/r", json=wrong)).json()["error"]["param"] == param


async def test_the_other_routes_of_an_agent_work_below_a_rollout(gateway, fake):
    url = "/rollouts/r/v1"
    assert (await gateway.http.get(f"{url}/models/m")).json()["id"] == "m"
    assert (await gateway.http.get(f"{url}/models", headers={"x-api-key": "wrong"})).status_code == 401
    assert (await gateway.http.post(f"{url}/messages/count_tokens", json={"messages": [user("Go.")]})).is_success
    assert (await gateway.http.get("/rollouts/r")).status_code == 404
    first = (await gateway.http.post(f"{url}/responses", json={"input": "Go."} | script(ANSWER))).json()
    assert (await gateway.http.get(f"{url}/responses/{first['id']}")).json() == first
    body = {"input": "More.", "previous_response_id": first["id"]} | script(ANSWER)
    count = (await gateway.http.post(f"{url}/responses/input_tokens", json=body)).json()["input_tokens"]
    events = named_events(await gateway.http.post("/rollouts/r//v1/responses", json=body | {"stream": True}))
    assert count == events[-1]["response"]["usage"]["input_tokens"] == len(fake.received[-1].body["prompt"])
    assert shapes(await branches_of(gateway)) == [(2, 0)]


async def test_what_cannot_be_exact_is_refused(gateway, fake):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    refusals = [
        await post(gateway, [user([image])]),
        await post(gateway, [user("Go.")], add_special_tokens=True),
        await post(gateway, [user("Go.")], truncate_prompt_tokens=5),
        await gateway.http.post("/rollouts/r/v1/completions", json={"prompt": "Go."}),
        await gateway.http.post("/rollouts/r/v1/chat/completions/batch", json={"messages": [[user("Go.")]]}),
    ]
    assert [(each.status_code, each.json()["error"]["code"]) for each in refusals] == [(400, "rollout_not_exact")] * 5
    for name in ("a b", "task/7", ""):
        assert (await post(gateway, [user("Go.")], rollout=name)).json()["error"]["code"] == "invalid_rollout_id"
    assert not fake.received


async def test_a_model_that_only_vllm_renders_is_refused(gateway):
    served = await gateway.pipeline.catalog.resolve("m")
    with pytest.raises(InvalidRequest, match="only vLLM can write"):
        TurnPlanner(Turn((Message("user", ("Go.",)),)), served.knowing(replace(served.server, gives_prompt_ids=True)))
