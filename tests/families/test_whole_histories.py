"""Every text, call and result of a history reaches the prompt, with every publisher's template."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.support import publishers
from tests.support.models import model_for, plan_for
from tests.support.parsing import REQUEST_TOOLS
from tests.support.publishers import assistant, result, system, user

pytestmark = [publishers.needed, pytest.mark.slow]

FOLDER = os.environ.get("PUBLISHER_TEMPLATES")
FILES = {path.read_text(): path for path in sorted(Path(FOLDER).rglob("*--*.jinja"))} if FOLDER else {}
# The others need variables that no chat request has.
USABLE = [path for path in FILES.values() if "firefunction" not in path.name]


def round_of(text, *numbers, **fields):
    calls = [(f"call{n}", "forecast", json.dumps({"city": f"KEEPcall{n}x"})) for n in numbers]
    return [assistant(text, *calls, **fields), *(result(f"call{n}", f"KEEPresult{n}x") for n in numbers)]


HISTORY = [
    *[system("KEEP1x"), user("KEEP2x"), *round_of("KEEP3x", 1), *round_of("KEEP4x", 2, reasoning="Hm.")],
    *[assistant("KEEP5x"), user("KEEP6x"), *round_of(None, 3), *round_of("KEEP7x", 4, 5, reasoning="Hm.")],
    *round_of("KEEP8x", 6),
]


@pytest.mark.parametrize("path", USABLE, ids=lambda path: path.stem)
def test_all_of_a_history_reaches_the_prompt(path):
    # Command R7B's plain template gets its profile by the model's name.
    profile = "command-a" if "command-r7b" in path.name else None
    model = model_for(path.read_text(), profile=profile, bos=publishers.BOS, eos=publishers.EOS)
    for tools in ([], REQUEST_TOOLS):
        text = plan_for(model, messages=HISTORY, tools=tools, context_length=None).prompt.text
        assert [word for word in re.findall(r"KEEP\w+", json.dumps(HISTORY)) if word not in text] == []


@pytest.mark.parametrize("name", ["Mistral-Nemo-Instruct-2407", "c4ai-command-a-03-2025"])
def test_text_beside_a_call_reaches_a_prompt_that_vllm_renders(name):
    [path] = [path for path in USABLE if path.stem.endswith(name)]
    model = model_for(path.read_text(), bos=publishers.BOS, eos=publishers.EOS)
    assert model.profile.history.text_with_calls == "before_marker"  # which only the gateway's own rendering can do
    prompt = plan_for(model, messages=HISTORY, tools=REQUEST_TOOLS, add_special_tokens=True).backend.prompt
    for call in (call for message in prompt.messages for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    text = model.facts.template.render(model.checkpoint.named_tokens | prompt.fields())
    assert [word for word in re.findall(r"KEEP\w+", json.dumps(HISTORY)) if word not in text] == []
