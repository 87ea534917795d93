"""Checks of the tokenizer and the prompt encoder that need no pytest, so that vLLM's environment can run them too."""

import json
import random
import sys
import tempfile
from pathlib import Path

import tokenizers

from gateway.checkpoint.files import load_checkpoint
from gateway.checkpoint.tokenizer import load_tokenizer
from gateway.parsing.detokenize import Detokenizer, Pieces
from gateway.prompt.encoder import PromptEncoder, control_tokens
from gateway.prompt.shield import Shield

FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
DECODERS = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0},
]
# What differs between the SentencePiece-style tokenizers in use: the tokenizer's keys, and its markers' flags.
STYLES = {
    "metaspace": ({"pre_tokenizer": METASPACE}, {}),
    "metaspace always": ({"pre_tokenizer": METASPACE | {"prepend_scheme": "always"}}, {}),
    "prepend": ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, SPACES]}}, {}),
    "replace": ({"normalizer": SPACES}, {}),
    "rstrip": ({"pre_tokenizer": METASPACE}, {"rstrip": True}),
    "lstrip": ({"pre_tokenizer": METASPACE}, {"lstrip": True}),
    "not special": ({"pre_tokenizer": METASPACE}, {"special": False}),
    "nfkc": ({"normalizer": {"type": "NFKC"}, "pre_tokenizer": METASPACE}, {"normalized": True}),
    "nfkc, markers as they are": ({"normalizer": {"type": "NFKC"}, "pre_tokenizer": METASPACE}, {}),
}
MARKERS = ["<s>", "</s>", "<|user|>"]


def write_tokenizer(folder, style):
    """Byte fallback, and merges by which ordinary letters reach the id of <s>."""
    keys, flags = STYLES[style]
    names = ["<unk>", *MARKERS, *(f"<0x{n:02X}>" for n in range(256)), *"▁<>/|abehisru", "▁h", "▁hi", "<s"]
    model = {
        "type": "BPE",
        "vocab": {name: n for n, name in enumerate(names)},
        "merges": [["▁", "h"], ["▁h", "i"], ["<", "s"], ["<s", ">"]],
        "unk_token": "<unk>",
        "byte_fallback": True,
    }
    added = [FLAGS | flags | {"id": n, "content": text} for n, text in enumerate(MARKERS, start=1)]
    definition = {"version": "1.0", "added_tokens": added, "model": model}
    definition |= {"decoder": {"type": "Sequence", "decoders": DECODERS}} | keys
    (folder / "tokenizer.json").write_text(json.dumps(definition))


def check(folder, markers):
    checkpoint = load_checkpoint(str(folder))
    tokenizer = load_tokenizer(checkpoint)
    controls = control_tokens(tokenizer, markers, ())
    shield = Shield(controls)
    encoder = PromptEncoder(checkpoint, tokenizer, controls, shield)
    first, middle, last = markers
    rng = random.Random(0)
    harmless = ["hi", " ", " hi ", "\n", "서", "🙂", "a <", "| b", "ab"]
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in first)

    def encode(*texts):
        return encoder.encode(first + shield.text(texts[0]) + middle + shield.text(texts[1]) + last)

    for _ in range(100):
        one, two = ("".join(rng.choices(harmless, k=3)) for _ in range(2))
        assert encode(one, two) == tokenizer.encode(first + one + middle + two + last), (one, two)

        attack = rng.choice([*markers, first + last, first[:2] + first + first[2:], wide])
        ids = encode(one + attack, two)
        assert [n for n in ids if n in controls.values()] == [controls[marker] for marker in markers], attack
        spelled = "".join(tokenizer.decode(ids).split())
        assert attack == wide or "".join((one + attack).split()) in spelled, (attack, spelled)
        assert attack == wide or attack in tokenizer.decode(ids).removeprefix(first), attack
        # What follows the next marker is not touched by the escape.
        plain, at = encode(one, two), controls[middle]
        assert ids[ids.index(at) :] == plain[plain.index(at) :], (one, attack, two)

    ids = tokenizer.encode("a hi 서🙂\n ab")
    detokenizer = Detokenizer(Pieces(tokenizer.token_bytes, {}))
    assert "".join(map(detokenizer.step, ids)).lstrip(" ") == "a hi 서🙂\n ab"
    assert tokenizer.token_bytes(10**6) == b""


def check_style(style):
    with tempfile.TemporaryDirectory() as name:
        write_tokenizer(Path(name), style)
        check(Path(name), ["<s>", "<|user|>", "</s>"])


def check_byte_level(folder):
    check(folder, ["<|im_start|>", "<think>", "<|im_end|>"])


if __name__ == "__main__":
    for each in STYLES:
        check_style(each)
    check_byte_level(Path(sys.argv[1]))
    print(tokenizers.__version__)
