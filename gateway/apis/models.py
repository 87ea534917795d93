"""The entries of /v1/models."""

import time

from gateway import open_webui
from gateway.core.turn import Json
from gateway.models.served import ServedModel

_STARTED = int(time.time())


def model_entry(served: ServedModel) -> Json:
    return {
        "id": served.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "vllm",
        "parent": served.upstream_name if served.name != served.upstream_name else None,
        "max_model_len": served.context_length,
        "info": open_webui.model_info(bool(served.model.profile.calls), served.context_length),
    }


def loading_entry(name: str) -> Json:
    """Lets a client pick the model, and wait for it in its request. Whether tools fit is not known yet."""
    info = open_webui.model_info(calls_tools=False, context_length=None)
    return {"id": name, "object": "model", "created": 0, "owned_by": "vllm", "info": info}
