"""The real open-webui in Chromium, in front of the gateway, in front of real vLLM with scripted output."""

import contextlib
import json
import re

import httpx
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import wait_until
from tests.support.real_vllm import standin_rules

END = "<|im_end|><|endofturn|>"
NEXT_BLOCK = "<|im_end|>\n<|im_start|>assistant"
NO_THOUGHT = f"<|im_start|>assistant/think\n{NEXT_BLOCK}\n"
TASK = "### Task:"
TITLE, TAGS, FOLLOW_UPS = "Generate a concise title", "Generate 1-3 broad tags", "Predict 3-5 useful messages"
A_BUILT_IN_TOOL = "get_current_timestamp"
# Never ends and never repeats, within the time of a test.
COUNTING = "\n" + " ".join(map(str, range(5000)))


@pytest.fixture(scope="module")
def scripted(stack):
    """Adds rules for a chat that opens with a question, and for its background tasks, which may outlast a test."""

    def add(question, output, *more_rules, end=END, title="A test", follow_ups=("Why?",)):
        answers = {TITLE: {"title": title}, TAGS: {"tags": ["Scripted"]}, FOLLOW_UPS: {"follow_ups": follow_ups}}
        # The rule with the most conditions wins, and a task's prompt holds the whole chat.
        conditions = [question, TASK, "### Output:", "<chat_history>"]
        task_rules = [([*conditions, opening], json.dumps(answer) + end) for opening, answer in answers.items()]
        rules.enter_context(standin_rules(([question], output), *task_rules, *more_rules))

    with contextlib.ExitStack() as rules:
        yield add


def chats(relay, question):
    return [sent for sent in relay.asked(question) if TASK not in sent.prompt]


def tasks(relay, question):
    """Waits for all three, in the order of title, tags and follow-ups."""
    wait_until(lambda: len(relay.asked(question, TASK)) == 3, "the background tasks", 90)
    return [relay.asked(question, opening)[0] for opening in (TITLE, TAGS, FOLLOW_UPS)]


def metric(url, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_the_first_message_is_answered_with_a_thought_block(chat, stack, scripted):
    question = "Which is larger, 9.11 or 9.9?"
    scripted(question, f"/think\nCompare the tenths.{NEXT_BLOCK}\n9.9 is larger.{END}")
    chat.ask("hyperclovax", question)
    chat.wait_for_end()
    expect(chat.answer).to_contain_text("9.9 is larger.")
    expect(chat.answer).not_to_contain_text("Compare the tenths.")
    chat.open_thought()
    expect(chat.answer).to_contain_text("Compare the tenths.")
    assert "<|" not in chat.answer.inner_text()
    assert A_BUILT_IN_TOOL in chats(stack.relay, question)[0].prompt


@pytest.mark.parametrize("model", ["hyperclovax", "keeps-thoughts"])
def test_a_tool_round(chat, stack, scripted, model):
    question = {"hyperclovax": "Can you look up today's date?", "keeps-thoughts": "What does the clock say?"}[model]
    thought = "I have no clock of my own, but there is a tool for the time."
    call = json.dumps([{"name": A_BUILT_IN_TOOL, "arguments": {}}])
    answer = "Yes. I asked the **clock tool**, and its answer is in the result above."
    after_result = ([question, "<|stop|>", '"current_iso"'], f"\n{answer}{END}")
    output = f"/think\n{thought}{NEXT_BLOCK} -> tool/function_call\n{call}<|im_end|><|stop|>"
    scripted(question, output, after_result, title="Today's date", follow_ups=["What day of the week is that?"])
    chat.ask(model, question)
    expect(chat.answer).to_contain_text("I asked the clock tool")
    expect(chat.page.locator('[aria-label^="Follow up:"]')).to_be_visible()
    chat.answer.get_by_text("Explored").click()
    chat.open_thought()
    expect(chat.answer).to_contain_text(thought)
    _, second = chats(stack.relay, question)
    # Whether the model sees its thought again is its template's choice.
    assert (thought in second.prompt) == (model == "keeps-thoughts")


def test_a_small_context_is_spared_the_built_in_tools(chat, stack, scripted):
    question = "Is there room for tools?"
    scripted(question, f"\nHardly.{END}")
    chat.ask("small-context", question)
    expect(chat.answer).to_contain_text("Hardly.")
    assert A_BUILT_IN_TOOL not in chats(stack.relay, question)[0].prompt


def test_a_model_with_no_tool_syntax_is_sent_no_tools(chat, stack, scripted):
    question = "Do you know any tools?"
    scripted(question, "None at all.<end_of_turn>", end="<end_of_turn>")
    chat.ask("gemma", question)
    expect(chat.answer).to_contain_text("None at all.")
    # Had open-webui sent tools, the gateway would have described them.
    changes = {"url": stack.gateway.url, "name": "gateway_request_changes_total", "model": "gemma"}
    wait_until(lambda: metric(**changes, change="background_task") == 3, "the requests to be counted", 90)
    assert metric(**changes, change="tools_described") == 0


def test_background_tasks_are_capped_and_do_not_think(chat, stack, scripted):
    question = "Name a blue fruit."
    scripted(question, f"\nBlueberry.{END}", title="Blue fruit", follow_ups=["And a red one?"])
    chat.ask("small-context:think", question)
    expect(chat.page.locator('[aria-label="Follow up: And a red one?"]')).to_be_visible()
    expect(chat.page).to_have_title(re.compile("Blue fruit"))
    sent = tasks(stack.relay, question)
    assert [task.max_tokens for task in sent] == [128, 128, 512]
    assert all(task.prompt.endswith(NO_THOUGHT) for task in sent)
    assert chats(stack.relay, question)[0].prompt.endswith("assistant/think\n")


def test_a_doubled_slash_works_and_taming_can_be_turned_off(chat, stack, scripted):
    question = "Name a green fruit."
    scripted(question, f"\nLime.{END}")
    chat.ask("untamed", question)
    expect(chat.answer).to_contain_text("Lime.")
    sent = tasks(stack.untamed_relay, question)
    assert all(task.max_tokens >= 1000 and not task.prompt.endswith(NO_THOUGHT) for task in sent)


def test_stop_frees_the_slot(chat, stack, scripted):
    question = "Count until I stop you."
    scripted(question, COUNTING)
    chat.ask("hyperclovax", question)
    expect(chat.answer).to_contain_text("0 1 2 3")
    (sent,) = chats(stack.relay, question)
    assert sent.running
    chat.stop_button.click()
    wait_until(lambda: not sent.running, "the gateway to close its request")
    wait_until(lambda: metric(stack.vllm_url, "vllm:num_requests_running") == 0, "vLLM to be idle")
    assert metric(stack.gateway.url, "gateway_client_disconnects_total", model="hyperclovax") >= 1


@pytest.mark.parametrize("thought", ["", f"/think\nSpectrum order.{NEXT_BLOCK}"], ids=["plain", "after-thinking"])
def test_continue_continues(chat, stack, scripted, thought):
    question = "Think, then list the rainbow." if thought else "List the rainbow."
    rest = ([question, "Red, orange"], f", yellow, green.{END}")
    scripted(question, f"{thought}\nRed, orange{END}", rest)
    chat.ask("small-context", question)
    expect(chat.page.locator('[aria-label^="Follow up:"]')).to_be_visible()
    chat.continue_button.click()
    expect(chat.answer).to_contain_text("Red, orange, yellow, green.")
    assert chats(stack.relay, question)[1].prompt.endswith("<|im_start|>assistant\nRed, orange")


def test_a_broken_stream_shows_a_readable_error(chat, stack, scripted):
    question = "Count until something breaks."
    scripted(question, COUNTING)
    chat.ask("hyperclovax", question)
    expect(chat.answer).to_contain_text("0 1 2 3")
    chats(stack.relay, question)[0].cut = True
    expect(chat.messages).to_contain_text("vLLM")
    expect(chat.answer).to_contain_text("0 1 2 3")
    assert "Error" not in chat.messages.inner_text()  # the name of an exception
