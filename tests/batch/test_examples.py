"""The commands in docs/batch.md, on real vLLM."""

import json
import re
import shlex
import sys
from pathlib import Path

import openai
import pytest

from tests.support import vocabulary
from tests.support.real_vllm import standin_rules

EXAMPLES = vocabulary.ROOT / "examples" / "batch"


@pytest.fixture
def example(batch, monkeypatch):
    """Runs the nth command, with a running vLLM in place of the one that it starts."""
    monkeypatch.chdir(vocabulary.ROOT)
    commands = re.findall(r"```sh\ngateway batch (.*?)```", (vocabulary.ROOT / "docs" / "batch.md").read_text(), re.S)

    def run(n, *arguments):
        source, *words = shlex.split(commands[n].replace("\\\n", ""))
        ended = batch.run(*words[: words.index("--model")], "--output", batch.output, *arguments, source=source)
        assert ended.status == 0, ended.said
        return batch.rows

    return run


@pytest.fixture
def as_gemma(standin, gemma2_folder):
    return ["--upstream", standin, "--tokenizer", gemma2_folder]


def test_the_benchmark_example(example, batch, as_gemma):
    answers = {"朝の散歩": "友だちと歩く。", "丁寧な言い方": "少々遅れます。", "りんごが12個": "3個です。"}
    with standin_rules(*(([cue, "<start_of_turn>"], f" {text}\n\n<end_of_turn>") for cue, text in answers.items())):
        rows = example(0, *as_gemma)
    assert [list(row) for row in rows] == [["task_id", "input", "output"]] * 3
    assert [(row["task_id"], row["output"]) for row in rows] == list(enumerate(answers.values()))
    assert '"output":"3個です。"}\n' in batch.output.read_text("utf-8")


def test_the_translation_example(example, as_gemma):
    rows = [json.loads(line) for line in (EXAMPLES / "reviews" / "train.jsonl").read_text().splitlines()]
    expected = [row | {"output": f"별 {row['stars']}개"} for row in rows]
    rules = [([f"English: {row['text']}\nKorean:<end_of_turn>"], row["output"] + "<end_of_turn>") for row in expected]
    with standin_rules(*rules):
        assert example(1, *as_gemma) == expected


@pytest.mark.parametrize("n", [0, 1])
def test_a_real_model_writes_what_it_would_for_vllms_own_chat_route(example, smollm2, n):
    [row] = example(n, "--upstream", smollm2, "--temperature", 0, "--max-tokens", 6, "--limit", 1, "--details")
    template = (EXAMPLES / "translate.jinja").read_text("utf-8").rstrip()
    prompt = template.replace("{{ text }}", row["text"]) if n else row["input"]
    with openai.OpenAI(base_url=f"{smollm2}/v1", api_key="none") as client:
        direct = client.chat.completions.create(
            model=vocabulary.SMOLLM2, messages=[{"role": "user", "content": prompt}], temperature=0, max_tokens=6
        )
    assert row["usage"]["prompt_tokens"] == direct.usage.prompt_tokens
    # vLLM leaves out a character that the limit cut in two.
    assert row["output"].rstrip("\ufffd ") == direct.choices[0].message.content.strip().rstrip("\ufffd ") != ""


@pytest.mark.slow
def test_the_notebook_example(echo, monkeypatch):
    [code] = re.findall(r"```python\n(.*?)```", (vocabulary.ROOT / "docs" / "batch.md").read_text(), re.S)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    exec(code.replace("http://127.0.0.1:8000", echo.url).replace("Name a prime.", "row 7"), names := {})
    assert names["answers"].iloc[1].dropna().to_dict() == {"input": "row 7", "output": "answer 7"}
