"""A request as one key's. vLLM's caches are shared by all its clients, unless each names its entries apart."""

from typing import Any

from gateway.core.keys import Key
from gateway.core.turn import Json

_PATHS_WITH_NO_SALT = ("/tokenize", "/detokenize")
_PATHS_WITH_NO_PRIORITY = ("/v1/decisions",)  # it refuses a field that it does not know
_SCORED = ("query", "queries", "documents", "items", "text_1", "text_2", "data_1", "data_2")
_MAY_HOLD_MEDIA = frozenset(["messages", "content_parts", "input", *_SCORED])


def for_key(key: Key, path: str, body: Json) -> Json:
    body = body | {name: _with_own_media_ids(body[name], key) for name in body.keys() & _MAY_HOLD_MEDIA}
    if path not in _PATHS_WITH_NO_SALT:
        body["cache_salt"] = key.name_in_cache(body.get("cache_salt"))
    if key.priority is not None and path not in _PATHS_WITH_NO_PRIORITY:
        body["priority"] = key.priority
    return body


def _with_own_media_ids(value: Any, key: Key) -> Any:
    """A part's `uuid` stands for an image that vLLM has cached, whoever sent that, and no salt applies to it."""
    if isinstance(value, list) and value and not isinstance(value[0], int):
        return [_with_own_media_ids(item, key) for item in value]
    if isinstance(value, dict) and isinstance(value.get("content"), list):
        value = value | {"content": _with_own_media_ids(value["content"], key)}
    if isinstance(value, dict) and isinstance(value.get("uuid"), str):
        return value | {"uuid": key.name_in_cache(value["uuid"])}
    return value
