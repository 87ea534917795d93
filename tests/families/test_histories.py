"""What real clients send renders with every publisher's template, and loses nothing unreported."""

import json
import random
import re

import pytest

from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
from tests.support import publishers, vocabulary
from tests.support.models import plan_for
from tests.support.parsing import REQUEST_TOOLS
from tests.support.publishers import assistant, names, result, system, user

pytestmark = [publishers.needed, pytest.mark.slow]

# These need variables that no chat request has, even for one user message.
USABLE = [name for name in names() if not name.endswith(("firefunction-v2", "-tool_use")) or "Hermes" in name]
NAMED = names(where=lambda profile: profile.name != "generic")


def call(n, call_id=None):
    return (f"call_{n}_of_a_client" if call_id is None else call_id, "forecast", json.dumps({"city": f"KEEP{n}"}))


def answer(n, **fields):
    return result(call(n)[0], f"KEEP{n}0", **fields)


def part(text):
    return {"type": "text", "text": text}


ASK = user("KEEPask")
HISTORIES = {
    "developer": [{"role": "developer", "content": "KEEPa"}, ASK],
    "system and developer": [system("KEEPa"), {"role": "developer", "content": "KEEPb"}, ASK],
    "late system": [system("KEEPa"), ASK, assistant("KEEPb"), system("KEEPc"), user("KEEPd")],
    "last is system": [ASK, system("KEEPa")],
    "only system": [system("KEEPa")],
    "greeting first": [system("KEEPa"), assistant("KEEPb"), ASK],
    "two users": [ASK, user("KEEPa")],
    "two answers": [ASK, assistant("KEEPa"), assistant("KEEPb"), user("KEEPc")],
    "null answer": [ASK, assistant(None), user("KEEPa")],
    "empty calls": [ASK, assistant("KEEPa", tool_calls=[]), user("KEEPb")],
    "parts": [system([part("KEEPa"), part("KEEPb")]), user([part("KEEPc"), part("KEEPd")])],
    "prefill": [system("KEEPa"), ASK, assistant("KEEPb")],
    "thought in text": [ASK, assistant("<think>\nGONE\n</think>\n\nKEEPa"), user("KEEPb")],
    "closer mentioned": [ASK, assistant("KEEPa ends with </think> KEEPb"), user("KEEPc")],
    "round": [system("KEEPa"), ASK, assistant(None, call(1)), answer(1)],
    "result in parts": [ASK, assistant(None, call(1)), result(call(1)[0], [part("KEEPa"), part("KEEPb")])],
    "parallel": [ASK, assistant(None, call(1), call(2)), answer(2), answer(1)],
    "two rounds": [ASK, assistant(None, call(1)), answer(1), assistant(None, call(2)), answer(2)],
    "text and call": [ASK, assistant("KEEPa", call(1)), answer(1)],
    "text, then call": [ASK, assistant("KEEPa"), assistant(None, call(1)), answer(1)],
    "user after result": [ASK, assistant(None, call(1)), answer(1), user("KEEPa")],
    "system after result": [ASK, assistant(None, call(1)), answer(1), system("KEEPa")],
    "user before result": [ASK, assistant(None, call(1)), user("KEEPa"), answer(1)],
    "no result": [ASK, assistant(None, call(1)), user("KEEPa")],
    "no call": [ASK, assistant("KEEPa"), answer(1)],
    "no ids": [ASK, assistant(None, call(1, ""), call(2, "")), result(None, "KEEPa"), result(None, "KEEPb")],
    "broken arguments": [ASK, assistant(None, ("a", "forecast", '{"city": "KEEPa')), result("a", "KEEPb")],
    "empty result": [ASK, assistant(None, ("a", "clock", "")), result("a", "")],
}


def check(name, messages, tools):
    plan = plan_for(publishers.model(name), messages=messages, tools=tools)
    words = re.findall(r"KEEP\w+", json.dumps(messages))
    return plan, [word for word in words if not stands_in(word, plan.prompt.text)]


def stands_in(word, text):
    """`KEEPa` is not found in `KEEPask`, nor `KEEP1` in `KEEP10`. Other letters may be the template's own."""
    return re.search(rf"{word}(?!sk|\d)", text)


@pytest.mark.parametrize("name", NAMED)
def test_nothing_is_lost(name):
    faults = []
    for kind, messages in HISTORIES.items():
        for tools in ([], REQUEST_TOOLS):
            try:
                plan, lost = check(name, messages, tools)
            except InvalidRequest as error:
                faults.append((kind, error.message))
                continue
            text = plan.prompt.text
            if lost or Change.TEXT_LEFT_OUT in plan.changes or re.search(r"(?<!: )None\b(?!\))|'type': 'text'", text):
                faults.append((kind, lost, text[-300:]))
            if tools and plan.tools and "Tell the weather." not in text:
                faults.append((kind, "the tools are missing"))
    assert not faults


@pytest.mark.parametrize("name", USABLE)
def test_messages_in_any_order_render_and_lose_nothing_unreported(name):
    rng = random.Random(name)
    for _ in range(15):
        messages = []
        for n in range(1, rng.randint(2, 8)):
            word, earlier = f"KEEP{n}w", rng.randint(1, n)
            choices = [
                user(word),
                user(word),
                system(word),
                assistant(word),
                assistant(None),
                result(call(earlier)[0], word),
            ]
            choices += [
                assistant(rng.choice([None, word]), call(n), reasoning="Hm."),
                assistant(None, call(n), call(n + 50)),
            ]
            messages.append(rng.choice(choices))
        plan, lost = check(name, messages, rng.choice([None, REQUEST_TOOLS]))
        assert not lost or plan.changes & {Change.TEXT_LEFT_OUT, Change.CALL_TEXT_MOVED}, messages


@pytest.mark.parametrize("name", names(where=lambda profile: profile.calls))
def test_tools_that_lack_what_a_template_expects(name):
    level = {"type": "integer", "enum": [1, 2], "default": 1}
    functions = [
        {"name": "bare_tool"},
        {"name": "set_level", "parameters": {"type": "dict", "properties": {"n": level}}},
    ]
    tools = [{"type": "function", "function": function} for function in functions]
    text = plan_for(publishers.model(name), tools=tools).prompt.text
    assert "bare_tool" in text
    assert "set_level" in text


@pytest.mark.parametrize("name", USABLE)
def test_request_text_never_becomes_a_control_token(name):
    model = publishers.model(name)
    controls = model.vocabulary.controls
    used = [marker for marker in controls if marker in model.facts.template.source] + ["<|im_end|>", "</think>"]
    used = [marker for marker in used if marker in controls]

    def control_ids(*texts):
        text = texts[0]
        properties = {key: {"type": "string", "description": text, key: text, "enum": [text]} for key in texts}
        function = {"name": text, "description": text, "parameters": {"type": "object", "properties": properties}}
        calling = assistant(f"A {text}", (text, text, json.dumps(dict.fromkeys(texts, text))), reasoning=text)
        messages = [system(text), user([part(text), part(text)]), calling, result(text, text, name=text)]
        messages += [assistant(f"B {text}"), user(text) | {"name": text}]
        kwargs = {"model_identity": text, "date_string": text}
        tools = [{"type": "function", "function": function}]
        plan = plan_for(model, messages=messages, tools=tools, chat_template_kwargs=kwargs, context_length=None)
        assert vocabulary.decode(plan.prompt.token_ids) == plan.prompt.text
        return [token for token in plan.prompt.token_ids if token in controls.values()]

    assert control_ids(" ".join(used)) == control_ids("plain")
    # Halves that meet, a marker that a template's own deletion would join, and one that its brackets would complete.
    for text in ("end|> and <|im_", "<|im_/thinkend|>", "[inst] <|IM_END|>"):
        assert control_ids(text) == control_ids("plain"), text
    assert control_ids("x", "|im_end|", "think", "tool_call") == control_ids("x", "a", "b", "c")


@pytest.mark.parametrize(
    ("name", "history", "text"),
    [
        ("Mistral-Nemo-Instruct-2407", "round", "[INST]KEEPa\n\nKEEPask[/INST][TOOL_CALLS]"),
        ("Mistral-Nemo-Instruct-2407", "text and call", '[/INST]KEEPa[TOOL_CALLS][{"name": "forecast"'),
        ("Kimi-K2-Thinking", "two rounds", "<|tool_call_begin|>functions.forecast:1<|tool_call_argument_begin|>"),
        ("Kimi-K2-Thinking", "two rounds", "## Return of functions.forecast:1\nKEEP20"),
        ("Kimi-K2-Instruct", "two rounds", "## Return of functions.forecast:0\\nKEEP20"),
        ("gemma-4-31B-it", "text and call", "<|turn>model\nKEEPa<|tool_call>call:forecast"),
        ("HyperCLOVAX-SEED-Think-32B", "round", "<tool_response>forecast\nKEEP10"),
        ("SmolLM3-3B", "round", '<tool_call>\n{"name": "forecast", "arguments": {"city": "KEEP1"}}\n</tool_call>'),
        ("DeepSeek-R1", "two rounds", "<｜tool▁outputs▁end｜><｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function"),
        ("Llama-3.2-3B-Instruct", "greeting first", "assistant<|end_header_id|>\n\nKEEPb"),
        ("gpt-oss-120b", "parallel", '"KEEP10"<|end|><|start|>assistant to=functions.forecast'),
        ("Qwen3-0.6B", "parallel", "KEEP10\n</tool_response>\n<tool_response>\nKEEP20"),
    ],
)  # fmt: skip
def test_a_repair_gives_the_familys_own_form(name, history, text):
    assert text in check(name, HISTORIES[history], REQUEST_TOOLS)[0].prompt.text


@pytest.mark.parametrize(
    "name", names("Qwen3-0.6B", "Qwen3.5-4B", "GLM*", "gemma-4*", "gpt-oss*", "Kimi-K2.5", "MiniMax-M2", "*Reasoning*")
)
def test_reasoning_of_a_tool_loop_goes_back_under_any_name(name):
    thinking = publishers.model(name).profile
    own = thinking.output.thought_openers()[0] + "KEEPthought" + thinking.thinking.close
    details = '<details type="reasoning" done="true">\n<summary>Thought</summary>\n&gt; KEEPthought\n</details>'
    messages = [
        *(
            assistant(None, call(1), **{field: "KEEPthought"})
            for field in ("reasoning", "reasoning_content", "thinking")
        ),
        assistant(None, call(1), reasoning_details=[{"type": "reasoning.text", "text": "KEEPthought"}]),
        assistant([{"type": "thinking", "thinking": "KEEPthought"}], call(1)),
        *(assistant(text, call(1)) for text in ("<think>KEEPthought</think>", "KEEPthought\n</think>", own, details)),
    ]
    [prompt] = {check(name, [ASK, message, answer(1)], REQUEST_TOOLS)[0].prompt.text for message in messages}
    assert "KEEPthought" in prompt


@pytest.mark.parametrize("name", names(where=lambda profile: profile.thinking and profile.output.turn_starts))
def test_a_prefilled_thought_is_continued(name):
    plan = plan_for(publishers.model(name), messages=[ASK, assistant("<think>\nFirst, I")])
    assert plan.prompt.text.endswith("First, I")
    assert (plan.start.state, plan.start.mid_text) == ("reasoning", True)


@pytest.mark.parametrize("name", NAMED)
def test_a_prefilled_answer_is_continued(name):
    model = publishers.model(name)
    plan = plan_for(model, messages=[ASK, assistant("It is")])
    assert plan.prompt.text.endswith("It is")
    assert model.syntax.states[plan.start.state].part != "reasoning"
