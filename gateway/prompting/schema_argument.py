"""The answer's schema as `response_format`, for a chat template that has its own words for it."""

import json
from collections.abc import Callable

from gateway.core.errors import InvalidRequest
from gateway.core.turn import Json, Turn
from gateway.prompting.shield import Shield
from gateway.prompting.template import ChatTemplate

SCHEMA_ARGUMENT = "response_format"
Wrap = Callable[[Json], Json]

# Templates differ in where they look for the schema. One that writes out all it gets fits the first.
_WRAPS: tuple[Wrap, ...] = (
    lambda schema: schema,
    lambda schema: {"type": "json_object", "json_schema": schema},
    lambda schema: {"type": "json_object", "schema": schema},
    lambda schema: {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
)


class _PrintedAsJson(dict[str, object]):
    """Some templates print the schema as it is, which would give Python's notation."""

    def __str__(self) -> str:
        return json.dumps(self, ensure_ascii=False)


def find_wrap(template: ChatTemplate, variables: Json) -> Wrap | None:
    """The shape in which this template shows a schema, if it does."""
    if SCHEMA_ARGUMENT not in template.source:
        return None
    schema = _PrintedAsJson(type="object", properties={"probedfield": {"type": "string"}})
    asked = variables | {"messages": [{"role": "user", "content": "?"}], "add_generation_prompt": True}
    for wrap in _WRAPS:
        try:
            if "probedfield" in template.trial(asked | {SCHEMA_ARGUMENT: wrap(schema)}):
                return wrap
        except InvalidRequest:
            continue
    return None


def schema_argument(turn: Turn, wrap: Wrap, shield: Shield) -> Json:
    schema = dict(turn.answer_schema or {})
    if turn.answer_description and turn.answer_description != schema.get("description"):
        schema["description"] = f"{turn.answer_description}\n{schema.get('description', '')}".strip()
    try:
        return {SCHEMA_ARGUMENT: wrap(_PrintedAsJson(shield.value(schema)))}
    except RecursionError:
        raise InvalidRequest("The answer's schema is nested too deeply.", param="response_format") from None
