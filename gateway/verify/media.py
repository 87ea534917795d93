"""Requests with media, which /v1/completions cannot take: vLLM's chat endpoint is their reference."""

import base64
import struct
import zlib

from gateway.core.errors import GatewayError
from gateway.models.model import LoadedModel
from gateway.verify.conversations import SampleConversation
from gateway.vllm.direct import Direct

_SIDE = 64  # pixels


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
        return await direct.renders(IMAGE.request)
    except GatewayError as error:
        return error.status != 400 and "image" in model.facts.placeholders
