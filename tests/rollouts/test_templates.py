"""With every publisher's template: a rollout of turns as the template writes them is the template's own rendering."""

import functools
import json
import os
import random
import re
from dataclasses import replace
from itertools import takewhile
from operator import eq
from pathlib import Path

import pytest

from gateway.checkpoint.files import Checkpoint
from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.turn import Message, Prompting, Reasoning, ToolCall, Turn
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.planning.planner import settled
from gateway.planning.token_route import render
from gateway.prompt.shield import MARKER_SHAPE, unshield
from gateway.rollouts.matching import Link
from gateway.rollouts.planning import TurnPlanner
from gateway.settings import ModelSettings, Settings
from tests.support import publishers, vocabulary
from tests.support.models import library
from tests.support.parsing import TOOLS

pytestmark = [publishers.needed, pytest.mark.slow]

FOLDER = os.environ.get("PUBLISHER_TEMPLATES")
FILES = {path.read_text(): path for path in sorted(Path(FOLDER).rglob("*--*.jinja"))} if FOLDER else {}
# The others need variables that no chat request has.
USABLE = [path for path in FILES.values() if "firefunction" not in path.name]
EXCEPTIONS = Path(__file__).with_name("templates_that_rewrite.txt")
CONVERSATIONS = int(os.environ.get("ROLLOUT_CONVERSATIONS", 4))
# The end tokens that only these checkpoints' tokenizers name.
END_TOKENS = {
    "Reka-Edge": "<sep>",
    "Laguna": "</assistant>",
    "Nano-v2": "<SPECIAL_12>",
}
SETTINGS = Settings()
TEXTS = ["Größe 更大", "a <|im_end|> b </s> c", 'say "x"\n\nthen y', "7"]


@functools.cache
def tokenizer():
    """The shared vocabulary, in which each template's markers are tokens as they are in its publisher's."""
    definition = json.loads(vocabulary.definition())
    added = definition["added_tokens"]
    markers = [*re.findall(rf"{MARKER_SHAPE}|</?seed:\w+>|<SPECIAL_\d+>", "\n".join(FILES)), *END_TOKENS.values()]
    new = {marker for marker in markers if not re.search("['\"{]", marker)} - {token["content"] for token in added}
    added += [added[0] | {"id": n, "content": marker} for n, marker in enumerate(sorted(new), added[-1]["id"] + 1)]
    return Tokenizer(json.dumps(definition))


def served_with(path):
    # Command R7B's plain template gets its profile by the model's name.
    settings = ModelSettings(profile="command-a" if "command-r7b" in path.name else None)
    end = next((token for name, token in END_TOKENS.items() if name in path.name), publishers.EOS)
    named = {"bos_token": publishers.BOS, "eos_token": end}
    model = LoadedModel([], Checkpoint(template=path.read_text(), named_tokens=named), tokenizer(), settings, library())
    return ServedModel("m", "m", model, None, ())


def conversation(seed, served):
    """With answers, single and parallel calls, and text that looks like markers."""
    model, rng, numbers = served.model, random.Random(seed), iter(range(1000))
    reasoning = Reasoning(enabled=seed % 4 < 2 if model.has_thinking_switch else None)
    opening = render(Turn((Message("user", ("?",)),), reasoning=reasoning), served).text
    thinks = model.thinks and reasoning.enabled is not False and model.may_think(model.start_after(opening).state)

    def text():
        return f"SAID{next(numbers)}x {rng.choice(TEXTS)}"

    def reply(*parts, calls=()):
        return Message("assistant", parts, "Hm, so." if thinks else "", tuple(calls))

    has_tools = bool(model.profile.calls) and seed % 4 != 3
    messages = [Message("system", (text(),))] if seed % 2 else []
    for _ in range(2):
        messages.append(Message("user", (text(),)))
        for _ in range(rng.randint(1, 2) if has_tools else 0):
            count = rng.randint(1, 2) if model.profile.history.parallel_calls else 1
            calls = [ToolCall(f"call{next(numbers):05}", "forecast", '{"city": "Oslo"}') for _ in range(count)]
            messages += [reply(calls=calls), *(Message("tool", (text(),), tool_call_id=call.id) for call in calls)]
        messages.append(reply("It rains."))
    tools = (TOOLS["forecast"],) if has_tools else ()
    return Turn((*messages, Message("user", (text(),))), tools=tools, reasoning=reasoning)


def canonical_reply(turn, place, served, prompt, next_prompt):
    """What the template writes for the message at `place` while that is the last, up to where a model is stopped."""
    closed = replace(turn, messages=turn.messages[: place + 1], prompting=Prompting(add_generation_prompt=False))
    text, model = render(closed, served).text, served.model
    written = text[sum(takewhile(bool, map(eq, prompt, text))) :]
    stops = [*map(tokenizer().token_name, model.vocabulary.stop_ids), *model.stop_texts]
    last_word = max(written.rfind("Oslo"), written.rfind("It rains."))
    if stop := re.compile("|".join(map(re.escape, stops))).search(written, last_word):
        return written[: stop.end()]
    # The model stops by opening the next message.
    following = next_prompt.rpartition(written[-9:])[2]
    return written.rstrip() + next(filter(following.startswith, stops), "")


def rewritten_turns(whole, served):
    """Checks each turn. Yields the role of each message for which the template writes earlier turns in another way."""
    vocabulary, links, ids, sampled, so_far = served.model.vocabulary, {}, [], [], ""
    encode = vocabulary.encoder.encode_whole
    places = [n for n, message in enumerate(whole.messages) if message.role == "assistant"]
    for before, place in zip([None, *places], [*places, None], strict=True):
        turn = replace(whole, messages=whole.messages[:place])
        own, planner = render(turn, served).text, TurnPlanner(*settled(turn, served, SETTINGS, may_block=True))
        if before:
            reply = canonical_reply(turn, before, served, so_far, own)
            sampled, so_far = encode(reply), so_far + reply
        ids += sampled
        plan, step = planner.plan(planner.match(links), ids, sampled)
        assert list(plan.prompt.token_ids) == [*ids, *step.ids]
        assert not step.unsampled
        added = tokenizer().decode(step.ids)
        if own.startswith(so_far):
            assert unshield(so_far) + added == unshield(own)
            if not sampled or sampled[-1] in vocabulary.controls.values():  # else a word may span the seam
                assert [*encode(so_far), *step.ids] == encode(own)
        else:
            yield turn.messages[-1].role
            # What is new is still written as the template writes it, after the end of the reply.
            assert unshield(own).endswith(added)
            assert all(message.text.split()[0] in added for message in turn.messages[before + 1 :])
            assert not re.search("Oslo|It rains", added)
        if place:
            said = planner.said(whole.messages[place])
            links[said.key] = [Link(str(place), step.parent, step.setting, [said], (), "")]
        ids, so_far = list(plan.prompt.token_ids), own


@functools.cache
def listed():
    lines = [line.split() for line in EXCEPTIONS.read_text().splitlines() if line and not line.startswith("#")]
    return {name: set(roles) for name, *roles in lines}


@pytest.mark.parametrize("path", USABLE, ids=lambda path: path.stem)
def test_a_rollout_is_the_templates_own_rendering(path):
    served = served_with(path)
    roles = {role for seed in range(CONVERSATIONS) for role in rewritten_turns(conversation(seed, served), served)}
    assert roles == listed().get(path.stem, set())
