"""vLLM's /v1/models."""

from dataclasses import dataclass

import orjson

from gateway.core.errors import broken
from gateway.core.turn import Json


@dataclass(frozen=True, slots=True)
class ListedModel:
    """One entry."""

    name: str
    root: str
    parent: str | None
    context_length: int | None


def read_listing(data: bytes) -> dict[str, ListedModel]:
    try:
        models = [_listed_model(entry) for entry in orjson.loads(data)["data"]]
    except (ValueError, KeyError, TypeError):
        raise broken("sent a model list that cannot be read") from None
    return {model.name: model for model in models}


def _listed_model(entry: Json) -> ListedModel:
    name, parent, length = str(entry["id"]), entry.get("parent"), entry.get("max_model_len")
    return ListedModel(
        name=name,
        root=str(entry.get("root") or name),
        parent=str(parent) if parent else None,
        context_length=int(length) if length else None,
    )
