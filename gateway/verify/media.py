"""Requests with media, which /v1/completions cannot take: vLLM's chat endpoint is their reference."""

import base64
import struct
import zlib

from gateway.core.errors import GatewayError
from gateway.core.turn import Json
from gateway.models.model import LoadedModel
from gateway.verify.clients import Direct
from gateway.verify.conversations import SampleConversation

_SIDE = 64  # pixels
_BEST_TOKENS = 10


def _red_square() -> str:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = struct.pack(">4sIIBBBBB", b"IHDR", _SIDE, _SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + b"\xff\0\0" * _SIDE) * _SIDE)
    png = b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + pixels) + chunk(b"IEND")
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


RED_SQUARE = {"type": "image_url", "image_url": {"url": _red_square()}}
_CONTENT = [RED_SQUARE, {"type": "text", "text": "What colour is this?"}]
IMAGE = SampleConversation("image", {"messages": [{"role": "user", "content": _CONTENT}]})


async def takes_images(model: LoadedModel, direct: Direct) -> bool:
    """A template with a place for images proves nothing, since text-only models of its family share it."""
    try:
        return bool((await direct.post("/tokenize", IMAGE.request)).get("tokens"))
    except GatewayError as error:
        return error.status != 400 and "image" in model.facts.placeholders


async def chat_logprobs(direct: Direct, request: Json, position: int) -> dict[int, float]:
    """The likeliest tokens at this position of vLLM's own answer; none when the server does not tell."""
    fields = {"logprobs": True, "top_logprobs": _BEST_TOKENS, "return_tokens_as_token_ids": True}
    try:
        answer = await direct.post("/v1/chat/completions", request | fields | {"max_tokens": position + 1})
        best = answer["choices"][0]["logprobs"]["content"][position]["top_logprobs"]
        return {int(entry["token"].removeprefix("token_id:")): entry["logprob"] for entry in best}
    except (GatewayError, LookupError, TypeError, ValueError):
        return {}
