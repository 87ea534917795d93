"""Reading a request's JSON, with errors that name the field."""

import gc
import re
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from gateway import exact_json
from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
from gateway.core.turn import Json

ModelT = TypeVar("ModelT", bound=BaseModel)

_HIGH, _LOW = rb"\\ud[89ab][0-9a-f]{2}", rb"\\ud[c-f][0-9a-f]{2}"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW), re.IGNORECASE)


class InvalidField(InvalidRequest):
    """Its message has the field's path and what was expected there, and not the value."""


def parse_body(data: bytes, deepest: int) -> Json:
    return read_body(data, deepest)[0]


def read_body(data: bytes, deepest: int) -> tuple[Json, frozenset[Change]]:
    try:
        body, data, changes = _loads(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise InvalidRequest(f"The body is not valid JSON: {error}", code="invalid_json") from None
    if not isinstance(body, dict):
        raise InvalidRequest("The body must be a JSON object.", code="invalid_json")
    if not _is_deeper(body, deepest):
        try:
            return exact_json.reread_body(data) if exact_json.has_long_number(data) else body, changes
        except RecursionError:
            pass  # in a value that a repeated key has replaced
    raise InvalidRequest(f"The body is nested more than {deepest} levels deep.", code="limit_exceeded")


def _loads(data: bytes) -> tuple[Any, bytes, frozenset[Change]]:
    """JavaScript cuts strings within an emoji, and a client then sends that half with every later turn."""
    try:
        return orjson.loads(data), data, frozenset()
    except ValueError:
        # Escaped backslashes are set aside, so that each one left begins an escape. No valid JSON holds a NUL.
        mended, count = _LONE_SURROGATE.subn(rb"\\ufffd", data.replace(b"\\\\", b"\0"))
        if not count or b"\0" in data:
            raise
    data = mended.replace(b"\0", b"\\\\")
    return orjson.loads(data), data, frozenset([Change.SURROGATES_REPLACED])


def compacted(value: Any) -> orjson.Fragment:
    """For a value that is only kept to be written again. Python holds text with one emoji at four bytes a character."""
    # A copy, since orjson's result keeps its whole buffer, which is several times as large.
    return orjson.Fragment(bytes(memoryview(exact_json.dumps(value))))


def _is_deeper(body: Json, deepest: int) -> bool:
    level = [body]
    for _ in range(deepest):
        # Of plain JSON, that is what its lists and objects hold, at a fraction of the cost of a loop.
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(item, dict | list) for item in level)


def check_count(items: object, most: int, param: str) -> None:
    """Before validation, so that refusing is cheap."""
    if isinstance(items, list) and len(items) > most:
        raise InvalidRequest(
            f"`{param}` has {len(items)} items; the limit is {most}.", param=param, code="limit_exceeded"
        )


def validated(model: type[ModelT], body: Json) -> ModelT:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        problems = [
            (_path(body, e["loc"], e["type"] == "missing"), e["msg"]) for e in error.errors(include_input=False)[:20]
        ]
        # Of a union's alternatives, the one that got furthest is the one that the client meant.
        field = problems[0][0]
        path, message = max(
            (problem for problem in problems if problem[0][: len(field)] == field), key=lambda p: len(p[0])
        )
        param = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in path).lstrip(".")
        raise InvalidField(f"Invalid `{param}`: {message.removeprefix('Value error, ')}.", param=param) from None


def _path(value: Any, location: tuple[int | str, ...], missing: bool) -> list[int | str]:
    """The location without pydantic's names for the branches of unions."""
    path = []
    for n, step in enumerate(location):
        if (isinstance(value, dict) and step in value) or (isinstance(value, list) and isinstance(step, int)):
            value = value[step]  # type: ignore[index]
            path.append(step)
        elif missing and n == len(location) - 1:
            path.append(step)
    return path
