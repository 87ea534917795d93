"""`tekken.json` and `tiktoken.model`: byte strings with ranks, from which a byte-level BPE is built in memory."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import orjson

from gateway.core.turn import Json

TEKKEN, TIKTOKEN = "tekken.json", "tiktoken.model"

_VISIBLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
# Byte-level vocabularies write the other bytes as the characters from U+0100 on.
BYTE_OF = {chr(byte): byte for byte in _VISIBLE_BYTES} | {
    chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE_BYTES)))
}
_CHARACTER_OF = {byte: character for character, byte in BYTE_OF.items()}
TOKEN_FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": False}

# Older files do not list them.
_FIRST_TEKKEN_TOKENS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] "
    "[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
# A tiktoken.model does not say how text is split. This is the way of the checkpoints that ship one; where it is
# wrong, the comparison with vLLM's tokenizer shows it.
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LEAD, _CONTRACTION = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
TIKTOKEN_PATTERN = "|".join(
    [
        r"[\p{Han}]+",
        f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}",
        f"{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)
_TIKTOKEN_RESERVED = 256  # ids after the ranks


def ranked_definition(file: Path, listed: Mapping[str, Json]) -> str:
    """As a tokenizer.json. `listed` are the added tokens of tokenizer_config.json, by id."""
    if file.name == TEKKEN:
        return _tekken(orjson.loads(file.read_bytes()))
    lines = (line.split() for line in file.read_bytes().splitlines() if line.strip())
    ranks = {int(rank): token for token, rank in lines}
    count = len(ranks)
    last = max([count + _TIKTOKEN_RESERVED - 1, *map(int, listed)])
    reserved = {n: {"content": f"<|reserved_token_{n}|>", "special": True} for n in range(count, last + 1)}
    added = reserved | {int(n): token for n, token in listed.items()}
    return _definition([ranks[n] for n in range(count)], 0, TIKTOKEN_PATTERN, added)


def _tekken(tekken: Json) -> str:
    config = tekken["config"]
    count = config["default_num_special_tokens"]
    names = {n: f"<SPECIAL_{n}>" for n in range(count)}
    listed = {token["rank"]: token["token_str"] for token in tekken.get("special_tokens") or ()}
    names |= listed or dict(enumerate(_FIRST_TEKKEN_TOKENS.split()))
    tokens = [token["token_bytes"] for token in tekken["vocab"][: config["default_vocab_size"] - count]]
    added = {n: {"content": name, "special": True} for n, name in names.items()}
    return _definition(tokens, count, config["pattern"], added)


def _definition(ranked: Sequence[str | bytes], first_id: int, pattern: str, added: Mapping[int, Json]) -> str:
    tokens = [base64.b64decode(token).decode("latin-1").translate(_CHARACTER_OF) for token in ranked]
    ids = {token: first_id + rank for rank, token in enumerate(tokens)}
    merges = []
    for token in tokens:
        pairs = [(token[:at], token[at:]) for at in range(1, len(token)) if token[:at] in ids and token[at:] in ids]
        merges += sorted(pairs, key=lambda pair: (ids[pair[0]], ids[pair[1]]))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    # An added token keeps its id only if the vocabulary has it too.
    vocabulary = ids | {token["content"]: n for n, token in added.items()}
    definition = {
        "version": "1.0",
        "added_tokens": [TOKEN_FLAGS | added[n] | {"id": n} for n in sorted(added)],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": True},
    }
    return orjson.dumps(definition).decode()
