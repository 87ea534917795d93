"""A request's body as the trace keeps it: whole, but for large media and the credentials of hosted tools."""

import re
from typing import Any

from gateway.core.turn import Json

_LARGE = 4096  # characters
_MEDIA_KEYS = frozenset(
    ["url", "image_url", "audio_url", "video_url", "data", "file_data", "image_embeds", "audio_embeds", "prompt_embeds"]
)
_BASE64 = re.compile(r"(data:[^,]{0,200},)|[A-Za-z0-9+/_\r\n-]{256}")
_CREDENTIALS = ("authorization", "authorization_token", "headers")


def traced_request(path: str, body: Json) -> Json:
    """A copy, since the routes change the body. `media_left_out` has the places, as `gateway replay` names them."""
    left_out: list[str] = []
    request = _without_media(body, (), left_out)
    for name in ("tools", "mcp_servers"):
        for tool in request[name] if isinstance(request.get(name), list) else ():
            if isinstance(tool, dict):
                tool |= {key: None for key in _CREDENTIALS if key in tool}
    return {"path": path, "request": request, "media_left_out": left_out}


def _without_media(value: Any, place: tuple[str | int, ...], left_out: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without_media(item, (*place, key), left_out) for key, item in value.items()}
    if isinstance(value, list):
        if value and isinstance(value[0], int):
            return value  # token ids
        return [_without_media(item, (*place, n), left_out) for n, item in enumerate(value)]
    if isinstance(value, str) and len(value) > _LARGE and place[-1] in _MEDIA_KEYS and (match := _BASE64.match(value)):
        left_out.append(".".join(map(str, place)))
        return f"{match[1] or ''}[{len(value):,} characters left out]"
    return value
