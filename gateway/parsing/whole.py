"""Reading an output that is all there, as text: for examples, round trips and `gateway parse`."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from gateway.core.events import Answer, collect
from gateway.core.json_text import loads
from gateway.core.markers import any_of
from gateway.core.schemas import type_of
from gateway.core.turn import Json, Tool
from gateway.parsing.machine import Machine, start_after
from gateway.parsing.syntax import Syntax
from gateway.parsing.writer import PartWriter
from gateway.profiles.schema import Example


def read_whole(syntax: Syntax, tail: str, output: str, tools: Mapping[str, Tool]) -> tuple[Answer, PartWriter]:
    """`tail` is the part of the turn that the prompt holds. Both have marker characters for control tokens."""
    writer = PartWriter(0, syntax.markers.spell)
    machine = Machine(syntax, start_after(syntax, tail), writer, tools)
    machine.feed(output)
    machine.finish(cut=False)
    writer.finish()
    answer = Answer()
    collect(writer.events, [answer])
    return answer, writer


def before_stop(output: str, stops: Iterable[str]) -> str:
    return re.split(any_of(filter(None, stops)), output, maxsplit=1)[0]


def message_of(answer: Answer) -> Json:
    """In the terms of a profile's example. A call that cannot be run keeps its arguments as text."""
    calls = [(call.name, loads(call.text) if call.complete else call.text) for call in answer.calls]
    return {"reasoning": answer.reasoning, "content": answer.content, "calls": calls}


def differences(example: Example, got: Json) -> list[str]:
    """Each part of a message that is not as the example says."""
    found = []
    for part, value in got.items():
        expected = getattr(example, part)
        if _shown(expected, sort_keys=True) != _shown(value, sort_keys=True):
            found.append(f"{part}: expected {_shown(expected)}, got {_shown(value)}")
    return found


def tools_for(calls: Iterable[tuple[str, Json]]) -> dict[str, Tool]:
    """Tools whose schemas fit these calls."""
    arguments: dict[str, Json] = {}
    for name, given in calls:
        arguments.setdefault(name, {}).update(given)
    return {name: Tool(name, "A tool.", _schema_of(given)) for name, given in arguments.items()}


def _schema_of(value: Any) -> Json:
    schema: Json = {"type": type_of(value), "description": "A value."}
    if isinstance(value, dict):
        schema |= {"properties": {key: _schema_of(item) for key, item in value.items()}, "required": []}
    elif isinstance(value, list):
        schema["items"] = _schema_of(value[0]) if value else {}
    return schema


def _shown(value: Any, *, sort_keys: bool = False) -> str:
    # Through JSON first, since YAML gives dates, and keys that are no strings.
    return json.dumps(json.loads(json.dumps(value, default=str)), ensure_ascii=False, sort_keys=sort_keys)
