import json
import os
import subprocess
import sys
import tracemalloc

import pytest

from gateway.checkpoint.files import load_checkpoint
from gateway.checkpoint.tokenizer import load_tokenizer, spelling_tokenizer
from gateway.models.loading import load_model
from gateway.settings import ModelSettings
from tests.checkpoint import tokenizer_checks
from tests.support import real_vllm, vocabulary
from tests.support.models import library


@pytest.mark.parametrize("style", tokenizer_checks.STYLES)
def test_sentencepiece_styles(style):
    tokenizer_checks.check_style(style)


def test_byte_level(hyperclovax_folder):
    tokenizer_checks.check_byte_level(hyperclovax_folder)


@pytest.mark.vllm
def test_with_the_library_version_that_vllm_pins(hyperclovax_folder, tmp_path):
    """Only `tokenizers` comes from vLLM's environment, which lacks some of the gateway's other libraries."""
    python = real_vllm.vllm_python()
    (tmp_path / "tokenizers").symlink_to(next(python.parents[1].glob("lib/*/site-packages/tokenizers")))
    run = subprocess.run(
        [sys.executable, tokenizer_checks.__file__, hyperclovax_folder],
        env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{vocabulary.ROOT}"},
        capture_output=True,
        text=True,
    )
    assert run.stdout.startswith("0."), run.stderr


@pytest.mark.slow
def test_the_spelling_tokenizer_makes_no_python_object_of_each_token():
    """That would hold the GIL in the middle of other requests' streams."""
    tokenizer = vocabulary.tokenizer()
    tracemalloc.start()
    try:
        spelling_tokenizer(tokenizer, ["<think>"])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(tokenizer.definition)


def test_tokens_that_only_the_config_lists_are_added(tmp_path):
    tokenizer_checks.write_tokenizer(tmp_path, "metaspace")
    next_id = len(json.loads((tmp_path / "tokenizer.json").read_text())["model"]["vocab"])
    listed = {str(next_id): {"content": "<|late|>", "special": True}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": listed}))
    assert load_tokenizer(load_checkpoint(str(tmp_path))).encode("<|late|>") == [next_id]


def test_an_unknown_character_is_no_marker(tmp_path):
    tokenizer_checks.write_tokenizer(tmp_path, "nfkc")
    file = tmp_path / "tokenizer.json"
    definition = json.loads(file.read_text())
    definition["model"]["byte_fallback"] = False
    definition["added_tokens"].insert(0, tokenizer_checks.FLAGS | {"id": 0, "content": "<unk>"})
    file.write_text(json.dumps(definition))
    model = load_model(str(tmp_path), ModelSettings(), library())
    assert 0 in model.vocabulary.tokenizer.encode("hi ☃")
    assert model.vocabulary.encoder.encode("hi ☃") == model.vocabulary.tokenizer.encode("hi ☃")


def test_padding_and_truncation_in_the_file_are_ignored(tmp_path):
    tokenizer_checks.write_tokenizer(tmp_path, "metaspace")
    file = tmp_path / "tokenizer.json"
    truncation = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"truncation": truncation}))
    assert len(load_tokenizer(load_checkpoint(str(tmp_path))).encode("hi hi hi hi")) == 4
