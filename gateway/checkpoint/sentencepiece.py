"""`tokenizer.model`: SentencePiece's pieces, from which a tokenizer is built in memory.

It reads ids exactly. How a text is split also depends on code that comes with the model, so vLLM writes the prompts.
"""

import struct
from collections.abc import Iterator
from typing import Any

import orjson

from gateway.checkpoint.ranked import TOKEN_FLAGS

SENTENCEPIECE = "tokenizer.model"

# Field numbers and values in sentencepiece_model.proto.
_PIECES = _TEXT = 1
_SCORE, _KIND = 2, 3
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_SPACE = "▁"


def sentencepiece_definition(data: bytes) -> str:
    """As a tokenizer.json."""
    pieces = [dict(_fields(value)) for number, value in _fields(data) if number == _PIECES]
    texts = [piece[_TEXT].decode() for piece in pieces]
    scores = [struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0] for piece in pieces]
    kinds = [piece.get(_KIND) for piece in pieces]
    added = [
        TOKEN_FLAGS | {"id": n, "content": texts[n], "special": kind != _USER_DEFINED}
        for n, kind in enumerate(kinds)
        if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) and _SPACE not in texts[n]
    ]
    vocabulary = list(zip(texts, scores, strict=True))
    to_spaces = {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}
    definition = {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE},
        "decoder": {"type": "Sequence", "decoders": [to_spaces, {"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "Unigram", "vocab": vocabulary, "unk_id": kinds.index(_UNKNOWN), "byte_fallback": True},
    }
    return orjson.dumps(definition).decode()


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Of a protocol buffer: each field's number, and its integer or its bytes."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        number, wire_type = divmod(key, 8)
        if wire_type == 0:
            value, at = _varint(message, at)
            yield number, value
        else:
            length, at = _varint(message, at) if wire_type == 2 else ({1: 8, 5: 4}[wire_type], at)
            yield number, message[at : at + length]
            at += length


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for n, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * n
        if byte < 0x80:
            return value, start + n + 1
    raise ValueError("it is not a SentencePiece model")
