"""`gateway check MODEL`, on checkpoints that are broken as fine-tunes tend to be."""

import json
import logging

import pytest
from click.testing import CliRunner

from gateway.checkpoint.ranked import BYTE_OF, TOKEN_FLAGS
from gateway.cli.main import main
from gateway.models.checkup.generation_prompt import generation_prompt_findings
from gateway.models.checkup.turns import turns_of
from tests.support import publishers, vocabulary
from tests.support.models import library
from tests.support.publishers import assistant, system, user

MARKERS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
BOS, EOS, START, END = range(256, 260)
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
SYSTEM = '{% if messages[0].role != "system" %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}'
TRAINED = "<|im_start|>user\nHi.<|im_end|>\n<|im_start|>assistant\nHello.<|im_end|>\n"


def opening(text, turns=TURNS):
    return turns + "{% if add_generation_prompt %}{{ " + json.dumps(text) + " }}{% endif %}"


CHATML = opening("<|im_start|>assistant\n")


def tokenizer_json(markers=MARKERS, adds_bos=False):
    """One token for each byte, which loads at once."""
    bytes_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    bos = {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}}
    return {
        "version": "1.0",
        "added_tokens": [TOKEN_FLAGS | {"id": n, "content": m, "special": True} for n, m in enumerate(markers, 256)],
        "pre_tokenizer": bytes_level,
        "post_processor": {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": bos}
        if adds_bos
        else None,
        "decoder": bytes_level,
        "model": {"type": "BPE", "vocab": dict(BYTE_OF), "merges": []},
    }


@pytest.fixture
def checkpoint(tmp_path):
    def write(template=CHATML, *, name="model", eos="<|im_end|>", ends=(END,), tokens=None, **files):
        folder = tmp_path / name
        folder.mkdir()
        own = {"bos_token": "<s>", "eos_token": eos} | files.pop("tokenizer_config", {})
        generation = {"eos_token_id": ends} | files.pop("generation_config", {})
        files |= {"tokenizer": tokens or tokenizer_json(), "tokenizer_config": own}
        for stem, content in (files | ({"generation_config": generation} if ends else {})).items():
            (folder / f"{stem}.json").write_text(json.dumps(content))
        if template:
            (folder / "chat_template.jinja").write_text(template)
        return folder

    return write


@pytest.fixture
def check(monkeypatch):
    monkeypatch.setattr(logging.Logger, "setLevel", lambda *_: None)
    for module in ("check_checkpoint", "options"):
        monkeypatch.setattr(f"gateway.cli.{module}.ProfileLibrary", lambda _: library())

    def check(*arguments):
        result = CliRunner().invoke(main, ["check", *map(str, arguments), "--json"], catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout)

    return check


def causes(report, severity="fault"):
    return [finding["cause"] for finding in report["findings"] if finding["severity"] == severity]


LLAMA = opening("<|head|>assistant\n", "{% for m in messages %}<|head|>{{ m.role }}\n{{ m.content }}</s>{% endfor %}")
IN_THE_LOOP = CHATML.replace("{% endfor %}", "") + "{% endfor %}"
ESCAPED = TURNS.replace("\n", "\\n")
MOVED = {str(START): {"content": "<|im_end|>"}, str(END): {"content": "<|im_start|>"}}
# Each with the cause, some words of the fix, and whether the gateway makes up for it.
BROKEN = {
    "no template": ({"template": None}, "no_template", "chat_template.jinja", False),
    "not Jinja": ({"template": "\n{% for m in messages %}"}, "invalid_template", "Mend that line", False),
    "other keys": ({"template": CHATML.replace("m.content", "m.value")}, "unusable_template", "`content`", False),
    "no opening": ({"template": TURNS}, "no_generation_prompt", r"'<|im_start|>assistant\n'", False),
    "other role": ({"template": opening("<|im_start|>bot\n")}, "other_generation_prompt", r"assistant\n'", False),
    "no role": ({"template": opening("<|im_start|>")}, "other_generation_prompt", r"assistant\n'", False),
    "no newline": ({"template": opening("<|im_start|>assistant")}, "other_generation_prompt", r"assistant\n'", False),
    "a space": ({"template": opening("<|im_start|>assistant\n ")}, "other_generation_prompt", "exactly", False),
    "opened twice": ({"template": opening("<|im_start|>assistant\n" * 2)}, "other_generation_prompt", "exactly", False),
    "opened in the loop": ({"template": IN_THE_LOOP}, "other_generation_prompt", "out of the loop", False),
    "spelled": ({"template": LLAMA, "eos": "</s>", "ends": [EOS]}, "markers_not_tokens", "special tokens", False),
    "the base's EOS": ({"eos": "</s>", "ends": [EOS]}, "eos_not_turn_end", f"Add {END} to eos_token_id", True),
    "no ending": ({"template": CHATML.replace("<|im_end|>", "")}, "eos_not_turn_end", "{{ eos_token }}", False),
    "a newline as EOS": ({"ends": [END, 10]}, "ordinary_eos", "generation_config.json", False),
    "a full stop as EOS": ({"eos": "."}, "ordinary_eos", "tokenizer_config.json", False),
    "a name as EOS": ({"ends": [END, "</s>"]}, "eos_not_an_id", f"no quotes: {EOS}.", False),
    "a list in a list": ({"ends": [[END, EOS]]}, "eos_not_an_id", "whole number", False),
    "escaped": ({"template": opening("<|im_start|>assistant\\n", ESCAPED)}, "escaped_newlines", "escaping", False),
    "two BOS": ({"template": "{{ bos_token }}<s>" + CHATML}, "second_bos", "Remove one", False),
    "two EOS": ({"ends": [EOS]}, "files_disagree", f"Add {END} to eos_token_id in generation_config.json", True),
    "an old config": ({"ends": None, "config": {"eos_token_id": EOS}}, "files_disagree", "in config.json", True),
    "an unknown EOS": ({"eos": "<|eot|>"}, "files_disagree", "Set eos_token", False),
    "two templates": ({"tokenizer_config": {"chat_template": SYSTEM + CHATML}}, "files_disagree", "remove", False),
    "two ids": ({"tokenizer_config": {"added_tokens_decoder": MOVED}}, "files_disagree", "save_pretrained", False),
    "not resized": ({"config": {"vocab_size": START}}, "files_disagree", "resize_token_embeddings", False),
}


@pytest.mark.parametrize(("files", "cause", "fix", "made_up_for"), BROKEN.values(), ids=BROKEN)
def test_a_fault_is_found_alone_with_its_fix(check, checkpoint, files, cause, fix, made_up_for):
    code, report = check(checkpoint(**files))
    assert (code, report["result"], causes(report)) == (1, "fail", [cause])
    assert fix in report["findings"][0]["remedy"]
    assert report["findings"][0]["made_up_for"] == made_up_for


BARE = tokenizer_json(MARKERS[:2])
HEALTHY = {
    "plain": ({}, []),
    "opens the reasoning": ({"template": opening("<|im_start|>assistant\n<think>\n")}, []),
    "a second EOS": ({"eos": "</s>", "ends": [EOS, END]}, []),
    "BOS from both": ({"template": "<s>" + CHATML, "tokens": tokenizer_json(adds_bos=True)}, ["second_bos"]),
    "BOS only for text": ({"tokens": tokenizer_json(adds_bos=True)}, ["missing_bos"]),
    "no tokens for chat": ({"template": LLAMA, "tokens": BARE, "eos": "</s>", "ends": [EOS]}, ["markers_not_tokens"]),
    "no system": ({"template": CHATML.replace("messages", "messages if m.role != 'system'")}, ["system_left_out"]),
    "one BOS": ({"config": {"bos_token_id": BOS}}, []),
    "another BOS": ({"generation_config": {"bos_token_id": START}}, ["files_disagree"]),
    "hot": ({"generation_config": {"temperature": 1.9}}, ["odd_defaults"]),
    "a reranker": ({"template": None, "config": {"architectures": ["XForSequenceClassification"]}}, ["no_chat_model"]),
}


@pytest.mark.parametrize(("files", "warnings"), HEALTHY.values(), ids=HEALTHY)
def test_a_habit_is_no_fault(check, checkpoint, files, warnings):
    code, report = check(checkpoint(**files))
    assert (code, causes(report, "warning")) == (0, warnings)


@pytest.mark.parametrize(
    ("stem", "content"),
    [("generation_config", [2]), ("config", None), ("tokenizer_config", {"added_tokens_decoder": {"1": "<s>"}})],
)
def test_a_file_of_the_wrong_shape_is_named(check, checkpoint, stem, content):
    folder = checkpoint()
    (folder / f"{stem}.json").write_text(json.dumps(content))
    code, report = check(folder)
    assert (code, f"/{stem}.json" in report["error"]) == (2, True)


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "chat_template.jinja"])
def test_a_checkpoints_file_stands_for_its_folder(check, checkpoint, name):
    code, report = check(checkpoint(TURNS, config={"model_type": "llama"}) / name)
    assert (code, causes(report)) == (1, ["no_generation_prompt"])


@pytest.mark.slow
def test_a_real_checkpoint_is_healthy(check):
    code, report = check(vocabulary.SMOLLM2)
    assert (code, report["findings"]) == (0, [])


@publishers.needed
@pytest.mark.slow
def test_the_publishers_generation_prompts_are_no_faults():
    models = {
        name: publishers.model(name) for name in publishers.names("Qwen3*", "DeepSeek*", "GLM*", "gpt*", "gemma*")
    }
    assert [name for name, model in models.items() if any(generation_prompt_findings(model, turns_of(model)))] == []


def test_a_template_that_the_operator_names_is_the_one_examined(check, checkpoint):
    assert check(checkpoint("{% if %}"), "--chat-template", "chatml")[0] == 0


def test_what_cannot_be_read_gives_2(check, checkpoint, tmp_path):
    folder = checkpoint()
    (folder / "config.json").write_text("{")
    (checkpoint(name="clone") / "tokenizer.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    unreadable = {"model": "config.json is not valid JSON", "none": "does not exist", "clone": "git lfs pull"}
    for target, cause in unreadable.items():
        code, report = check(tmp_path / target)
        assert (code, report["result"], cause in report["error"]) == (2, "unreadable", True)


def test_the_report_steers_no_terminal(checkpoint, check):
    result = CliRunner().invoke(main, ["check", str(checkpoint('{{ raise_exception("\x1b[2J[red]") }}'))])
    assert (result.exit_code, "\x1b" in result.stdout, r"\x1b[2J[red]" in result.stdout) == (1, False, True)


def test_what_differs_from_the_base_is_shown(check, checkpoint):
    base = checkpoint(name="base", eos="</s>", ends=[EOS, END])
    assert check(base, "--base", base)[1]["findings"] == []
    code, report = check(checkpoint(SYSTEM + CHATML, tokens=tokenizer_json([*MARKERS, "<|new|>"])), "--base", base)
    template, tokens, stops = report["findings"]
    assert (code, [side["token"] for side in template["difference"]["sides"]]) == (0, ["s", "u"])
    assert "eos_token is '<|im_end|>', and was '</s>'; new: <|new|> (id 262)" in tokens["message"]
    assert f"the base model at </s> (id {EOS}), <|im_end|>" in stops["message"]


THINKS = opening("<|im_start|>assistant\n<think>\n")
CHAT = [system("Be brief."), user("Hi."), assistant("Hello.")]


@pytest.mark.parametrize(
    ("template", "example", "departs_after"),
    [
        (CHATML, TRAINED * 2, None),
        (CHATML, json.dumps({"text": TRAINED}) + "\n" + json.dumps({"messages": CHAT}), None),
        (SYSTEM + CHATML, "<|im_start|>system\nBe brief.<|im_end|>\n" + TRAINED, None),
        (THINKS, TRAINED.replace("Hello.", "<think>\nHm.</think>Hello."), None),
        (CHATML, json.dumps({"prompt": TRAINED[:40], "completion": TRAINED[40:]}), None),
        (CHATML, json.dumps({"prompt": CHAT[:2], "completion": CHAT[2:]}), None),
        (THINKS, '{"conversations": [{"from": "human", "value": "A"}, {"from": "gpt", "value": "B"}]}', "assistant\n"),
        (CHATML, "### Instruction:\nHi.\n\n### Response:\nHello.", ""),
        (SYSTEM + CHATML, TRAINED, "<|im_start|>"),
        (CHATML, TRAINED.replace("<|im_end|>\n", "<|im_end|>", 1), "Hi.<|im_end|>"),
        (CHATML, TRAINED.replace("<|im_end|>\n", "", 1), "user\nHi."),
        (CHATML, TRAINED.strip() + TRAINED, "Hello.<|im_end|>"),
        (CHATML, TRAINED.replace("assistant", "bot"), "<|im_end|>\n<|im_start|>"),
        (THINKS, json.dumps(CHAT), "assistant\n"),
    ],
)
def test_an_example_is_compared_with_the_served_prompt(check, checkpoint, tmp_path, template, example, departs_after):
    (tmp_path / "example").write_text(example)
    code, report = check(checkpoint(template), "--example", tmp_path / "example")
    if departs_after is None:
        assert (code, report["findings"]) == (0, [])
    else:
        assert (code, causes(report)) == (1, ["example_departs"])
        difference = report["findings"][0]["difference"]
        assert difference["before"].endswith(departs_after) if departs_after else difference["position"] == 0


@pytest.mark.parametrize(
    ("end", "severity", "cause"), [("", "warning", "example_never_ends"), ("</s>\n", "fault", "example_ends_otherwise")]
)
def test_an_example_must_end_where_the_model_is_stopped(check, checkpoint, tmp_path, end, severity, cause):
    (tmp_path / "example").write_text(TRAINED.removesuffix("<|im_end|>\n") + end)
    assert causes(check(checkpoint(), "--example", tmp_path / "example")[1], severity) == [cause]


def test_an_adapter_with_no_tokenizer_gets_that_of_its_base(check, checkpoint, tmp_path):
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(checkpoint())}))
    assert check(adapter)[0] == 0
    (adapter / "chat_template.jinja").write_text(TURNS)
    assert causes(check(adapter)[1]) == ["no_generation_prompt"]


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "not valid JSON"), ('{"a": 1}', "needs `text`"), ("[]", "no example")]
)
def test_an_example_that_cannot_be_read_gives_2(check, checkpoint, tmp_path, text, cause):
    (tmp_path / "example.json").write_text(text)
    code, report = check(checkpoint(), "--example", tmp_path / "example.json")
    assert (code, cause in report["error"]) == (2, True)
