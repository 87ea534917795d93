"""What the APIs of typed items share: their unions, extra fields, refusals and named events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import GetCoreSchemaHandler, field_validator
from pydantic_core import PydanticCustomError, core_schema

from gateway import exact_json
from gateway.apis.fields import RequestPart
from gateway.core.errors import InvalidRequest
from gateway.core.events import Part
from gateway.core.turn import Json


class Other(RequestPart):
    """An item of a type that its union does not list. The decoder leaves it out, or refuses it."""

    type: str


class OwnMessage(RequestPart):
    """Passing over a chat message's calls would change the history, and nobody would know."""

    tool_calls: None = None

    @field_validator("tool_calls", mode="before")
    @classmethod
    def _refuse_calls(cls, calls: object) -> None:
        if calls:
            raise PydanticCustomError("chat_field", "Only chat has this field; here each call is an item or a block")


@dataclass(frozen=True)
class ByType:
    """Annotates a union of shapes that ends with Other, so that `type` alone picks the shape."""

    default: str = ""

    def __get_pydantic_core_schema__(self, union: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        shapes = get_args(union)
        # Tags show in an error's location, where a class name cannot be taken for one of the request's keys.
        tags: dict[str, str] = {
            name: shape.__name__ for shape in shapes for name in get_args(shape.model_fields["type"].annotation)
        }

        def tag(item: object) -> str | None:
            if not isinstance(item, dict):
                return None
            return tags.get(str(item.get("type") or self.default), Other.__name__)

        choices = {shape.__name__: handler.generate_schema(shape) for shape in shapes}
        return core_schema.tagged_union_schema(choices, tag, custom_error_type="dict_type")


def not_served(what: str, kind: str, param: str, hint: str) -> InvalidRequest:
    return InvalidRequest(f"{what} of type {kind[:100]!r} is not served, at `{param}`. {hint}", param=param)


def not_stored(param: str, hint: str = "Send the whole conversation with each request.") -> InvalidRequest:
    return InvalidRequest(
        f"`{param}` is not served, because the gateway stores nothing of that kind. {hint}",
        param=param,
        code="unsupported_parameter",
    )


def named_event(name: str, payload: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), exact_json.dumps({"type": name, **payload}))


def lacks_answer(parts: Sequence[Part], cut: bool) -> bool:
    """Whether a reply needs an empty text at its end. Clients index it, as they read "" in chat."""
    return not parts or (not cut and all(part.kind == "reasoning" for part in parts))
