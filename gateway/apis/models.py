"""The entries of /v1/models."""

import time

from gateway.core.turn import Json
from gateway.pipeline.catalog import Target

# open-webui's built-in tools take about 7,000 tokens of every request.
_LEAST_CONTEXT_FOR_BUILTIN_TOOLS = 16_384
_STARTED = int(time.time())


def model_entry(target: Target) -> Json:
    roomy = (target.context_length or _LEAST_CONTEXT_FOR_BUILTIN_TOOLS) >= _LEAST_CONTEXT_FOR_BUILTIN_TOOLS
    return {
        "id": target.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "vllm",
        "parent": target.served_name if target.name != target.served_name else None,
        "max_model_len": target.context_length,
        # open-webui takes these as the model's settings.
        "info": {
            "meta": {"capabilities": {"builtin_tools": bool(target.model.profile.calls) and roomy, "usage": True}}
        },
    }
