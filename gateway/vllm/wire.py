"""The bytes of vLLM's requests and chunks, where a prompt's ids make them long."""

from collections.abc import Sequence
from typing import Any

import orjson

from gateway import exact_json
from gateway.core.prompt import BlockIds
from gateway.core.turn import Json

LONG_CHUNK = 10_000  # bytes
# Finish reasons.
ABORTED = "abort"
GIVEN_UP = (ABORTED, "error")
_PROMPT_IDS = b'"prompt_token_ids":['


def write_body(body: Json) -> bytes:
    return exact_json.dumps(body, default=_unpacked)


def _unpacked(ids: Sequence[int]) -> object:
    return list(map(orjson.Fragment, ids.json_pieces) if isinstance(ids, BlockIds) else ids)


def choices_for(body: Json) -> int:
    """How many a whole answer has: `n` for each prompt."""
    prompt, n = body.get("prompt"), body.get("n")
    per_prompt = n if isinstance(n, int) else 1
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):
        return per_prompt * len(prompt)
    return per_prompt


def read_long_chunk(payload: bytes) -> Any:
    """A completion's first choice repeats the prompt's ids. They are at most passed on, so they stay as bytes."""
    start = payload.find(_PROMPT_IDS) + len(_PROMPT_IDS)
    if start >= len(_PROMPT_IDS) and (end := payload.find(b"]", start)) > 0:
        chunk = orjson.loads(payload[:start] + payload[end:])
        if chunk.get("choices") and chunk["choices"][0].get("prompt_token_ids") == []:
            chunk["choices"][0]["prompt_token_ids"] = orjson.Fragment(payload[start - 1 : end + 1])
            return chunk
    return orjson.loads(payload)
