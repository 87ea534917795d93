"""What the APIs of typed items share: their unions, extra fields, refusals and named events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_args

import orjson
from pydantic import Field, GetCoreSchemaHandler, field_validator
from pydantic_core import PydanticCustomError, core_schema

from gateway.apis.fields import RequestPart, TurnFields
from gateway.core.answer import Part
from gateway.core.changes import Change
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.turn import Json, Media, NamedTool, Turn
from gateway.settings import Settings

T = TypeVar("T")
# Else a body with a million bad items would build a million errors.
Many = Annotated[list[T], Field(fail_fast=True)]
Name = Annotated[str, Field(min_length=1)]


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


class ItemFields(TurnFields):
    """Adds those of vLLM's chat fields that neither API has a word of its own for."""

    include_stop_str_in_output: bool | None = None
    skip_special_tokens: bool | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    def fill(self, turn: Turn, settings: Settings) -> Turn:
        turn.include_stop = bool(self.include_stop_str_in_output)
        turn.skip_special_tokens = bool(self.skip_special_tokens)
        turn.continue_final_message = self.continue_final_message
        turn.add_generation_prompt = self.add_generation_prompt
        return super().fill(turn, settings)


def check_choice_was_kept(turn: Turn) -> None:
    """The pipeline would say that the tool is missing, though the client sent it."""
    if turn.must_call and Change.TOOL_TYPES_LEFT_OUT in turn.changes:
        choice = turn.tool_choice
        if not any(not isinstance(choice, NamedTool) or tool.name == choice.name for tool in turn.tools):
            raise InvalidRequest(
                "`tool_choice` fits none of the tools that are served, which are those that the client runs itself "
                "and describes in the request.",
                param="tool_choice",
            )


def check_some_tool_was_kept(turn: Turn) -> None:
    """The client would take the model's own words for what the hosted tool found."""
    if not turn.tools and turn.tool_choice != "none":
        raise InvalidRequest(
            "All of the `tools` are hosted ones, such as web search, which the gateway does not run. "
            "Offer a tool that the client runs itself, or leave `tools` out.",
            param="tools",
            code="unsupported_parameter",
        )


def check_hosted_field(turn: Turn, field: str) -> None:
    """The same for a hosted tool that a request asks for in a field of its own."""
    if not turn.tools and turn.tool_choice != "none":
        message = (
            f"`{field}` asks for a hosted tool, which the gateway does not run. "
            "Offer a tool that the client runs itself, or leave the field out."
        )
        raise InvalidRequest(message, param=field, code="unsupported_parameter")


def file_at(param: str) -> Media:
    """A PDF, or a file named by its id."""
    return Media({"type": "file"}, param)


def not_served(what: str, kind: str, param: str, hint: str) -> InvalidRequest:
    return InvalidRequest(f"{what} of type {kind[:100]!r} is not served, at `{param}`. {hint}", param=param)


def not_stored(param: str, hint: str = "Send the whole conversation with each request.") -> InvalidRequest:
    return InvalidRequest(
        f"`{param}` is not served, because the gateway stores nothing of that kind. {hint}",
        param=param,
        code="unsupported_parameter",
    )


def in_own_terms(error: GatewayError, names: Mapping[str, str]) -> GatewayError:
    """The pipeline calls a field by its name in chat. `names` has an API's own."""
    if not error.param or not (name := names.get(error.param)):
        return error
    message = error.message.replace(f"`{error.param}`", f"`{name}`")
    return GatewayError(error.status, message, code=error.code, param=name)


def named_event(name: str, payload: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), orjson.dumps({"type": name, **payload}))


def lacks_answer(parts: Sequence[Part], cut: bool) -> bool:
    """Whether a reply needs an empty text at its end. Clients index it, as they read "" in chat."""
    return not parts or (not cut and all(part.kind == "reasoning" for part in parts))
