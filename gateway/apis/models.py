"""The entries of /v1/models."""

import time
from datetime import UTC, datetime

from gateway import open_webui
from gateway.core.turn import Json
from gateway.models.served import ServedModel

_STARTED = int(time.time())


def model_entry(served: ServedModel) -> Json:
    return {
        **_common_fields(served.name, _STARTED),
        "kind": served.server.kind,
        "parent": served.upstream_name if served.name != served.upstream_name else None,
        "max_model_len": served.context_length,
        "max_input_tokens": served.context_length,
        "info": open_webui.model_info(bool(served.model.profile.calls), served.context_length),
    }


def loading_entry(name: str) -> Json:
    """Lets a client pick the model, and wait for it in its request. Whether tools fit is not known yet."""
    info = open_webui.model_info(calls_tools=False, context_length=None)
    return _common_fields(name, 0) | {"info": info}


def model_list(entries: list[Json]) -> Json:
    first_id, last_id = (entries[0]["id"], entries[-1]["id"]) if entries else (None, None)
    return {"object": "list", "data": entries, "has_more": False, "first_id": first_id, "last_id": last_id}


def _common_fields(name: str, created: int) -> Json:
    """OpenAI's, and then Anthropic's, since both APIs list their models at this path."""
    return {
        "id": name,
        "object": "model",
        "created": created,
        "owned_by": "vllm",
        "type": "model",
        "display_name": name,
        "created_at": datetime.fromtimestamp(created, UTC).isoformat(),
        "lifecycle": "active",
    }
