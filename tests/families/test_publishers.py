"""The profiles against the publishers' own chat templates."""

import json
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest

from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
from gateway.models.catalog import ServedModel, with_aliases
from gateway.settings import Defaults, Settings
from tests.support import publishers, real_vllm, vocabulary
from tests.support.clocks import TEMPLATES_NOW
from tests.support.models import library, model_for, plan_for
from tests.support.parsing import REQUEST_TOOLS, parse, turn_of
from tests.support.publishers import BOS, EOS, TEMPLATES, assistant, names, result, system, user

pytestmark = [publishers.needed, pytest.mark.slow]

# The first that fits. Any other template is generic's.
PROFILE_OF = {
    "Seed-OSS*": "seed-oss",
    "SmolLM3*": "smollm3",
    "MiniMax-M2*": "minimax-m2",
    "MiniMax-M3": "minimax-m3",
    "LFM2*": "lfm2",
    "*r7b*tool_use": "command-a",
    "Hermes*": "hermes",
    "Reka*": "hermes",
    "Qwen3-Coder*": "qwen3-coder",
    "Qwen*-Instruct*": "qwen2.5",
    "Qwen3-*": "qwen3",
    "Qwen3.*": "qwen3.5",
    "DeepSeek-R1*": "deepseek-r1",
    "DeepSeek-V3-*": "deepseek-v3",
    "DeepSeek-V3.1": "deepseek-v3.1",
    "gemma-2*": "gemma2",
    "gemma-3*": "gemma3",
    "gemma-4*": "gemma4",
    "granite-3*": "granite3",
    "Llama-3.*": "llama3",
    "Ministral-3*Reasoning*": "mistral-v13-reasoning",
    "mistral-common-v13_think": "mistral-v13-reasoning",
    "mistral-common-v11": "mistral-v11",
    "mistral-common-v13": "mistral-v13",
    "mistral-common-v15": "mistral-v15",
    "[Mm]istral*": "mistral-v3",
    "Kimi-K2-Instruct": "kimi-k2",
    "Kimi*": "kimi-k2-thinking",
    "HyperCLOVAX*14B": "hyperclovax-seed-think-14b",
    "HyperCLOVAX*": "hyperclovax-seed-think-32b",
    "NVIDIA-Nemotron-3*": "function-tags",
    "gpt-oss*": "gpt-oss",
    "GLM-4.5": "glm4.5",
    "GLM*": "glm4.7",
}
THINKERS = [
    *["Seed-OSS*", "SmolLM3*", "MiniMax-M2*", "Reka*", "Qwen3-0.6B", "Qwen3-Thinking*", "Qwen3.*", "DeepSeek-R1*"],
    *["DeepSeek-V3.1", "gemma-4*", "granite-3.3*", "*Reasoning*", "*_think", "*v15", "Kimi-K2-Thinking", "Kimi-K2.5"],
    *["HyperCLOVAX*", "NVIDIA*", "gpt-oss*", "GLM*", "MiniMax-M3", "*r7b*tool_use"],
]
ARGUMENTS = {"city": 'Li"ma\n  서울', "days": 2, "fields": ["wind", "rain"], "hourly": True}
CALLS = [("abcdefgh1", "forecast", json.dumps(ARGUMENTS, ensure_ascii=False)), ("abcdefgh2", "clock", "{}")]
ASK = user("Rain in <b>Lima</b> & 서울?")
PARTS = [{"type": "text", "text": "First part."}, {"type": "text", "text": "Second part."}]
THOUGHT = {"reasoning": "Look it up.", "reasoning_content": "Look it up.", "thinking": "Look it up."}
ROUND = [assistant("", CALLS[0]), result("abcdefgh1", '{"rain": true}')]
CONVERSATIONS = [
    ([ASK], None),
    ([system("Be brief."), ASK], None),
    ([system(" Be brief.\n"), user("  Hi.\n"), assistant("Hello.\n"), ASK], None),
    ([user("Hi."), assistant("Hello.", **THOUGHT), ASK], None),
    ([user(PARTS)], None),
    ([ASK], REQUEST_TOOLS),
    ([system("Be brief."), ASK, *ROUND], REQUEST_TOOLS),
    ([ASK, *ROUND, assistant("Yes."), user("And now?")], REQUEST_TOOLS),
    ([ASK, assistant("", CALLS[0], **THOUGHT), ROUND[1]], REQUEST_TOOLS),
    ([ASK, assistant("One moment.", *CALLS), ROUND[1], result("abcdefgh2", "12:00")], REQUEST_TOOLS),
]
NO_REPAIRS = {Change.SAMPLING_DEFAULTS}


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_template_gets_its_profile(name):
    wanted = next((profile for glob, profile in PROFILE_OF.items() if fnmatch(name, glob)), "generic")
    # A fine-tune's name says little, and may name another family.
    assert (
        library().select(None, TEMPLATES[name], ["acme/llama-3.1-tuned" * (wanted != "generic")]).profile.name == wanted
    )


@pytest.mark.vllm
def test_what_needs_no_repair_renders_as_transformers_renders_it():
    cases = [(name, messages, tools) for name in names() for messages, tools in CONVERSATIONS]
    variables = {"bos_token": BOS, "eos_token": EOS, "add_generation_prompt": True}
    rows = [
        [TEMPLATES[name], messages, tools, variables, publishers.model(name).profile.history.arguments]
        for name, messages, tools in cases
    ]
    command = [real_vllm.vllm_python(), Path(__file__).with_name("render_with_transformers.py"), str(TEMPLATES_NOW)]
    prompts = json.loads(
        subprocess.run(command, input=json.dumps(rows), capture_output=True, text=True, check=True).stdout
    )
    compared = 0
    for (name, messages, tools), theirs in zip(cases, prompts, strict=True):
        model = publishers.model(name)
        # Where a template cannot take parts, transformers prints or drops them, and vLLM joins them.
        if theirs is None or (messages == [user(PARTS)] and "user" not in model.profile.history.text_parts):
            continue
        plan = plan_for(model, messages=messages, tools=tools)
        repairs = plan.changes - NO_REPAIRS
        assert tools or not repairs - {Change.SYSTEM_AS_USER}, (name, messages)
        # Some templates take reasoning only as a part or under another name, and the gateway moves it there.
        history = model.profile.history
        moves_reasoning = history.reasoning_part or "tool_plan" in history.reasoning_fields
        if not repairs and not (moves_reasoning and "Look it up." in str(messages)):
            assert plan.prompt.text == theirs, (name, messages)
            assert list(plan.prompt.token_ids) == vocabulary.tokenizer().encode(theirs), (name, messages)
            compared += 1
    assert compared > len(cases) / 2


def _written_turn(model, prompt, message, tools):
    """What the model would have to write after the prompt, for the template to show this message."""
    text = plan_for(model, messages=[ASK, message], tools=tools, add_generation_prompt=False).prompt.text
    start = text.index(ASK["content"])
    starts = model.profile.output.turn_starts or [prompt[prompt.index(ASK["content"]) :].partition("<think>")[0]]
    end = min(text.index(marker, start) + len(marker) for marker in starts if marker in text[start:])
    return text[end:].removesuffix("\n")


@pytest.mark.parametrize("name", names(where=lambda profile: profile.name != "generic"))
@pytest.mark.parametrize(("content", "calls"), [("It rains.\n\n  A lot.", 0), ("", 1), ("", 2), ("One moment.", 2)])
def test_a_rendered_turn_parses_back(name, content, calls):
    model = publishers.model(name)
    history, tools = model.profile.history, REQUEST_TOOLS if model.profile.calls else None
    calls = CALLS[: min(calls, 2 if history.parallel_calls else 1)] if tools else []
    if calls and name.startswith(("Llama", "gpt-oss")):
        content = ""  # their templates have no place for it within the message
    content = content or ("" if calls else "Yes.")
    prompt = plan_for(model, messages=[ASK], tools=tools).prompt.text
    output = _written_turn(model, prompt, assistant(content, *calls, **THOUGHT), tools)
    for ending in [*model.stop_texts, "<sep>"]:
        output = output.partition(ending)[0]
    reasoning, text, parsed = turn_of(parse(model, output))
    assert reasoning == ("Look it up." if "Look it up." in output else "")
    assert (text.strip(), parsed) == (content, [(call[1], json.loads(call[2])) for call in calls]), output


@pytest.mark.parametrize("name", names())
def test_only_models_that_think_get_the_variants(name):
    target = ServedModel("m", "m", publishers.model(name), None, ())
    assert ("m:no-think" in with_aliases({"m": target}, Settings())) == any(fnmatch(name, glob) for glob in THINKERS)


@pytest.mark.parametrize("name", names(*THINKERS))
def test_thinking_is_switched_in_the_familys_own_way(name):
    model = publishers.model(name)
    on, off = (plan_for(model, defaults=[Defaults(thinking=wish)]) for wish in (True, False))
    assert model.syntax.may_think(on.start.state)
    assert model.syntax.states[off.start.state].part != "reasoning"
    assert on.prompt.text != off.prompt.text
    assert plan_for(model, reasoning_effort="none").prompt.text == off.prompt.text
    for effort in ("minimal", "low", "medium", "high", "xhigh", "max"):
        assert model.syntax.may_think(plan_for(model, reasoning_effort=effort).start.state)


@pytest.mark.parametrize(
    ("name", "effort", "text"),
    [
        ("gpt-oss-120b", "minimal", "Reasoning: low"),
        ("gpt-oss-120b", "max", "Reasoning: high"),
        ("Qwen3.8", "high", "xhigh"),
        ("Qwen3.8-Max", "minimal", "set to low"),
        ("GLM-5.2", "low", "Effort: High"),
        ("mistral-common-v15", "low", '"high"'),
    ],
)
def test_an_effort_becomes_a_level_that_the_template_knows(name, effort, text):
    assert text in plan_for(publishers.model(name), reasoning_effort=effort).prompt.text


@pytest.mark.parametrize(
    ("name", "thinking", "state"),
    [
        ("gemma-4-31B-it", True, "reasoning"),
        ("gemma-4-31B-it", False, "start"),
        ("DeepSeek-V3.1", True, "start"),
        ("DeepSeek-R1", True, "start"),
        ("Qwen3.5-4B", True, "reasoning"),
    ],
)
def test_the_first_state_after_results_comes_from_the_prompt(name, thinking, state):
    defaults = [Defaults(thinking=thinking)]
    plan = plan_for(publishers.model(name), messages=[ASK, *ROUND], tools=REQUEST_TOOLS, defaults=defaults)
    assert plan.start.state == state


@pytest.mark.parametrize(
    ("ours", "name"),
    [
        ("hyperclovax", "HyperCLOVAX-SEED-Think-14B"),
        ("gemma2", "gemma-2-9b-it"),
        ("gemma2", "gemma-3-4b-it"),
        ("chatml", "SmolLM2-1.7B-Instruct"),
    ],
)
def test_our_templates_render_as_the_publishers(ours, name):
    theirs = publishers.model(name)
    model = model_for(vocabulary.shipped_template(ours), profile=theirs.profile.name, bos=BOS, eos=EOS)
    for messages, tools in CONVERSATIONS:
        if ours == "chatml" and messages[0]["role"] != "system":
            messages = [system("Be brief."), *messages]  # the publisher's has a default text
        if name.startswith("gemma-3") and messages == [user(PARTS)]:
            continue  # the publisher's joins parts itself
        for kwargs in ({}, {"force_reasoning": True}, {"skip_reasoning": True}):
            request = {"messages": messages, "tools": tools, "chat_template_kwargs": kwargs}
            assert plan_for(model, **request).prompt.text == plan_for(theirs, **request).prompt.text


def test_a_refusal_of_the_template_is_a_clear_400():
    with pytest.raises(InvalidRequest, match="refused the request: Disabling thinking"):
        plan_for(publishers.model("Qwen3.8-Max"), chat_template_kwargs={"enable_thinking": False})
