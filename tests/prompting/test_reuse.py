"""What is kept from one turn to the next never changes a prompt."""

import json
import random

import pytest

from bench import agent_history
from gateway.checkpoint.files import Checkpoint
from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.memo import Memo
from gateway.core.turn import Message, ToolCall
from gateway.profiles.schema import History
from gateway.prompt import encoder as encoder_module
from gateway.prompt import renderer, rounds
from gateway.prompt.encoder import PromptEncoder
from gateway.prompt.shield import Shield, unshield
from gateway.vllm.wire import write_body
from tests.support import publishers, vocabulary
from tests.support.models import model_for, plan_for
from tests.support.publishers import assistant, result, system, user
from tests.support.serving import events_of, serving
from tests.support.templates import TOOLS, history, outcome

# Each but the first takes something from the text beside it, or overlaps another.
ADDED = {
    "<p>": {},
    "<l>": {"lstrip": True},
    "<r>": {"rstrip": True},
    "[w]": {"single_word": True},
    "<n>": {"normalized": True},
    "<o>": {},
    "a<o": {"special": False},
    "<b>": {},
    "<b>b": {"lstrip": True},
}
SPACES = {"type": "Metaspace", "replacement": "▁", "split": False}
PREPARATIONS = [
    {},
    {"pre_tokenizer": SPACES | {"prepend_scheme": "first"}},
    {"pre_tokenizer": SPACES | {"prepend_scheme": "always"}},
    {"normalizer": {"type": "Prepend", "prepend": "▁"}},
    {"normalizer": {"type": "NFKC"}},
]


def small_tokenizer(preparation):
    vocab = {text: n for n, text in enumerate([*"ablnoprw<>[] \n▁＜", "ab", "▁a", "  ", "a<"])}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    added = [flags | own | {"id": len(vocab) + n, "content": text} for n, (text, own) in enumerate(ADDED.items())]
    model = {"type": "BPE", "vocab": vocab, "merges": [["a", "b"], ["▁", "a"], [" ", " "], ["a", "<"]]}
    return Tokenizer(json.dumps({"version": "1.0", "added_tokens": added, "model": model} | preparation))


@pytest.mark.parametrize("preparation", PREPARATIONS)
def test_blocks_give_the_ids_of_the_whole_text(monkeypatch, preparation):
    monkeypatch.setattr(encoder_module, "LEAST_BLOCK", 3)
    tokenizer, chance = small_tokenizer(preparation), random.Random(0)
    controls = {text: token.id for text, token in tokenizer.added.items() if token.special}
    encoder = PromptEncoder(Checkpoint("test", None, None), tokenizer, controls, Shield(controls))
    for _ in range(150):
        text = ""
        for _ in range(4):
            text += "".join(chance.choices([*ADDED, "<p>", "<p>", "a", "b", "ab", " ", "  ", "\n"], k=5))
            ids = encoder.encode(text)
            assert list(ids) == json.loads(write_body({"ids": ids}))["ids"] == encoder.encode_whole(text), text
    assert {marker for marker, is_cut in encoder._cutter._stands_alone.items() if is_cut} == {"<p>", "<r>"}


def random_round(chance, n):
    def text():
        words = ["word", " ", "\n", "é", "<|im_end|>", "<think>", "</think>", "<", "[", "<|im_", "[INST]", "<|end|>"]
        return "".join(chance.choices(words, weights=[30, 30, 5, 2, *[0.3] * 8], k=chance.randrange(1, 12)))

    call_id = chance.choice([f"call{n:05}", "same"])
    arguments = chance.choice([json.dumps({"a": text()}), "{}", '{"broken'])
    parts = [{"type": "text", "text": text()} for _ in range(2)]
    return chance.choice(
        [
            [assistant(text(), (call_id, "f", arguments), reasoning=text()), result(call_id, text())],
            [assistant(text(), reasoning=text()), user(chance.choice([text(), parts]))],
        ]
    )


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("hyperclovax", marks=pytest.mark.slow),
        "chatml",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in publishers.names("Qwen3-0.6B", "gpt-oss*", "Ministral-3*", "DeepSeek-V3.1")
        ),
    ],
)
def test_a_growing_conversation_gets_the_prompts_that_it_gets_with_nothing_kept(monkeypatch, name):
    model = publishers.model(name) if name in publishers.TEMPLATES else model_for(vocabulary.shipped_template(name))
    tools = [{"type": "function", "function": {"name": "f"}}] if model.profile.calls else None
    chance = random.Random(name)

    def planned(messages, least):
        monkeypatch.setattr(encoder_module, "LEAST_BLOCK", least)
        monkeypatch.setattr(renderer, "_LONG_HISTORY", least)
        plan = plan_for(model, messages=messages, tools=tools)
        return plan.prompt.text, list(plan.prompt.token_ids), plan.changes

    for _ in range(5):
        messages = [system("Be brief."), user("Go.")]
        for n in range(8):
            messages += random_round(chance, n)
            if chance.random() < 0.2:
                messages[1] = user(f"Edited {n}.")
            for asked in (messages, [*messages, assistant("So")]):
                assert planned(asked, least=1) == planned(asked, least=10**9)


def test_shielding_is_needed_whenever_the_markers_would_differ():
    shield, chance = Shield(["<a>", "<ab>", "[x]", "b[y]"]), random.Random(0)
    for _ in range(2000):
        said = ["".join(chance.choices(["<", "a", "b", ">", "[", "x]", "y]", "<a"], k=3)) for _ in range(3)]
        rendered = chance.choice(["", ">", "<a>", "b"]).join(map(shield.text, said))
        pieces = [unshield(piece) for piece in shield.splitter.split(rendered)]
        plain = "".join(pieces)
        assert shield.lifted(rendered) == (plain if pieces == shield.splitter.split(plain) else None), said


def test_a_memo_is_bounded_and_keeps_what_is_in_use():
    memo = Memo(100)
    memo.keep("in use", "kept", 10)
    for key in [*range(100), "huge"]:
        memo.keep(key, [key], 1000 if key == "huge" else 10)
        assert (memo.find("in use"), memo.find(key)) == ("kept", None if key == "huge" else [key])
        assert len(memo._newer) + len(memo._older) <= 10
    assert memo.find(0) is None


async def test_on_real_vllm_a_long_prompt_is_the_same_warm_and_comes_back_whole(standin):
    body = agent_history.chat(9) | {"max_tokens": 1, "return_token_ids": True}
    async with serving(standin) as gateway:
        cold, warm = [(await gateway.chat("\nHi.", **body)).json()["prompt_token_ids"] for _ in range(2)]
        fields = {"prompt": warm, "max_tokens": 1, "stream": True, "return_token_ids": True}
        echoed = events_of(await gateway.http.post("/v1/completions", json=fields))[0]["choices"][0]
    assert cold == warm == vocabulary.encode(vocabulary.decode(warm)) == echoed["prompt_token_ids"]
    assert len(warm) > 5000


@pytest.mark.parametrize("result_names", [False, True])
def test_a_history_that_is_seen_to_be_in_order_needs_no_mending(monkeypatch, result_names):
    def call(*ids):
        return Message("assistant", tool_calls=tuple(ToolCall(each, "f", "{}") for each in ids))

    def answer(call_id, name=None):
        return Message("tool", ("Done.",), tool_call_id=call_id, name=name)

    chance, history = random.Random(0), History(result_names=result_names)
    pieces = [[Message("user")], [call("a"), answer("a", "f")], [call("a", "b"), answer("a", "f"), answer("b")]] * 3
    pieces += [[call("a")], [answer("a")], [call("a", "a"), answer("a"), answer("a")], [call(""), answer("")]]
    pieces += [[call("a", "b"), answer("b"), answer("a")]]
    histories = [[message for piece in chance.choices(pieces, k=3) for message in piece] for _ in range(500)]
    in_order = [messages for messages in histories if rounds._is_in_order(messages, history)]
    assert 20 < len(in_order) < 400
    monkeypatch.setattr(rounds, "_is_in_order", lambda *_: False)
    for messages in in_order:
        assert rounds.pair_results(messages, history, changes := set(), open_ended=False) == messages
        assert not changes


@pytest.mark.parametrize(
    "change",
    [
        "{% set m.content %}{{ note }}{% endset %}",
        "{{ dict.update(m, content=note) }}",
        "{% set maker = dict %}{{ maker.update(tools[0], note=note) }}",
        "{{ m.tool_calls|indent }}",
    ],
)
def test_what_a_template_changes_stays_in_its_own_request(change):
    writing = f"{{% for m in messages %}}{{% if note and m.tool_calls %}}{change}{{% endif %}}{{% endfor %}}"
    showing = "{% if shown %}{{ messages }}{{ tools }}{% endif %}"
    model = model_for(writing + showing + vocabulary.shipped_template("hyperclovax"))

    def prompt(arguments):
        return plan_for(model, messages=history(10, False), tools=TOOLS, chat_template_kwargs=arguments).prompt.text

    before = prompt({"shown": True})
    outcome(prompt, {"note": "private"})
    assert prompt({"shown": True}) == before
