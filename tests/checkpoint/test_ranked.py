"""Checkpoints with a tekken.json or a tiktoken.model, and no tokenizer.json."""

import base64
import json

import pytest

from gateway.models.loading import load_model
from gateway.settings import ModelSettings
from tests.support import vocabulary
from tests.support.models import library, plan_for
from tests.support.publishers import assistant, result, system, user

RANKED = [
    base64.b64encode(token).decode() for token in [*(bytes([n]) for n in range(256)), b"bc", b"ab", b" a", b"abcd"]
]
SPECIAL = "<unk> <s> </s> [INST] [/INST] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [ARGS] [CALL_ID]"


def tekken(folder, version, special=None):
    config = {"pattern": r" ?\w+|\W", "default_vocab_size": 290, "default_num_special_tokens": 30, "version": version}
    listed = special and [{"rank": n, "token_str": text} for n, text in enumerate(special.split())]
    vocab = [{"rank": n, "token_bytes": token} for n, token in enumerate([*RANKED, "enp6"])]
    (folder / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab, "special_tokens": listed}))
    return load_model(str(folder), ModelSettings(), library())


def test_tekken_ids_follow_the_ranks_after_the_special_tokens(tmp_path):
    model = tekken(tmp_path, "v3")
    tokenizer = model.vocabulary.tokenizer
    assert tokenizer.encode("[INST]abc") == [3, 30 + ord("a"), 30 + 256]
    assert tokenizer.encode("abcd") == [30 + 259]
    assert tokenizer.encode("zzz") == [30 + ord("z")] * 3, "ranks past the vocabulary's size are not used"
    ids = plan_for(model, messages=[user("é [INST]")]).prompt.token_ids
    assert (tokenizer.decode(ids), ids.count(3)) == ("<s>[INST]é [INST][/INST]", 1)


@pytest.mark.parametrize(
    ("version", "ending"),
    [
        ("v3", '"id": "abcdefghi"}]</s>[TOOL_RESULTS]{"content": "R", "call_id": "abcdefghi"}[/TOOL_RESULTS]'),
        ("v11", "f[CALL_ID]abcdefghi[ARGS]{}</s>[TOOL_RESULTS]abcdefghi[TOOL_CONTENT]R[/TOOL_RESULTS]"),
        ("v13", "[INST]U[/INST][TOOL_CALLS]f[ARGS]{}</s>[TOOL_RESULTS]R[/TOOL_RESULTS]"),
    ],
)
def test_the_version_gives_the_template_and_the_profile(tmp_path, version, ending):
    model = tekken(tmp_path, version, SPECIAL)
    messages = [system("S"), user("U"), assistant("", ("abcdefghi", "f", "{}")), result("abcdefghi", "R")]
    assert (model.profile.name, model.takes_chat_route) == (f"mistral-{version}", False)
    assert plan_for(model, messages=messages).prompt.text.endswith(ending)


def test_tiktoken_with_its_listed_tokens(tmp_path):
    (tmp_path / "tiktoken.model").write_text("".join(f"{token} {n}\n" for n, token in enumerate(RANKED)))
    listed = {"262": {"content": "<|im_start|>", "special": True}, "265": {"content": "<|im_end|>", "special": True}}
    config = {"added_tokens_decoder": listed, "chat_template": vocabulary.shipped_template("chatml")}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    model = load_model(str(tmp_path), ModelSettings(), library())
    assert model.vocabulary.tokenizer.encode("<|im_start|>abcd1 a<|im_end|>") == [262, 259, ord("1"), 258, 265]
    assert (model.takes_chat_route, model.vocabulary.stop_ids) == (False, [265])
