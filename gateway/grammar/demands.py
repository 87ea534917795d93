"""What in a request calls for a grammar."""

import json

from gateway.core.errors import InvalidRequest
from gateway.core.turn import Turn

_LARGEST_SCHEMAS = 2**20  # bytes, all together
_ANSWER_KINDS = ("json", "json_object", "regex", "choice", "grammar")


def constrains_answer(turn: Turn) -> bool:
    asked = turn.structured_outputs
    return turn.format.schema is not None or bool(asked and any(asked.get(kind) for kind in _ANSWER_KINDS))


def constrained_field(turn: Turn) -> str | None:
    """The request field that calls for a grammar, if any does."""
    if turn.must_call:
        return "tool_choice"
    if constrains_answer(turn):
        return "structured_outputs" if turn.format.schema is None else "response_format"
    if not turn.tools:
        return None
    if turn.tool_choice == "none" or turn.bars_other_tools:
        return "tool_choice"
    return "tools" if any(turn.strict_tools or turn.is_strict(tool) for tool in turn.tools) else None


def begun_json(turn: Turn) -> str:
    """The beginning of a JSON answer, if the request's last message is one."""
    begun = turn.messages[-1].text if turn.prompting.continue_final_message and not turn.must_call else ""
    return begun if begun.lstrip().startswith(("{", "[")) else ""


def check_schema_size(turn: Turn) -> None:
    """Before any work is spent on them."""
    if not constrained_field(turn):
        return
    schemas = [tool.parameters for tool in turn.tools if turn.is_strict(tool) or turn.must_call]
    size = len(json.dumps([*schemas, turn.format.schema, turn.structured_outputs]))
    check_size(turn, "The schemas to enforce", size, _LARGEST_SCHEMAS)


def check_size(turn: Turn, what: str, size: int, most: int) -> None:
    if size > most:
        message = f"{what} would take {size} bytes or more; the limit is {most}."
        raise InvalidRequest(message, param=constrained_field(turn), code="limit_exceeded")
