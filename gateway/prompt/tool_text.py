"""Tools and past calls as text in the family's own syntax, for a template that leaves them out.

What goes in has been shielded already, so the profile's markers are the only whole ones.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from gateway.core.json_text import as_text, dumps, escaped, quoted
from gateway.core.schemas import type_of
from gateway.core.turn import Json
from gateway.profiles.forms import Slot, split_form
from gateway.profiles.schema import Calls
from gateway.template.chat_template import ChatTemplate

_TOOLS_PROMPT = """## Tools
You can call these tools:

{% for tool in tools %}
### {{ tool.name }}
{% if tool.description %}
Description: {{ tool.description }}
{% endif %}

Parameters: {{ (tool.parameters or {}) | tojson }}

{% endfor %}
To call one, write exactly this, with the tool's name and arguments that fit its parameters:
{{ example }}"""
_EXAMPLE = {"id": "example01", "function": {"name": "tool_name", "arguments": {"parameter": "value"}}}
_NEEDS_WRAPPER = re.compile("[<&\n]")


@lru_cache(maxsize=32)
def tools_template(source: str | None) -> ChatTemplate:
    return ChatTemplate(source or _TOOLS_PROMPT)


def describe_tools(tools: Sequence[Json], spec: Calls, source: str | None) -> str:
    variables = {"tools": [tool["function"] for tool in tools], "example": write_calls([_EXAMPLE], spec)}
    return tools_template(source).render(variables)


def write_calls(calls: Sequence[Json], spec: Calls) -> str:
    """Calls, given as a template gets them, in the first of the profile's forms."""
    form = split_form(spec.forms[0])
    groups = [calls] if Slot.OBJECTS in form else [[call] for call in calls]
    written = [
        "".join(step if isinstance(step, str) else _fill(step, group, n, spec) for step in form)
        for n, group in enumerate(groups)
    ]
    return spec.begin + spec.separator.join(written) + spec.end


def write_arguments(arguments: Json, spec: Calls) -> str:
    return _WRITERS[spec.arguments](arguments, spec)


def _fill(slot: Slot, calls: Sequence[Json], index: int, spec: Calls) -> str:
    function = calls[0]["function"]
    if slot in (Slot.OBJECT, Slot.OBJECTS):
        layout = split_form(spec.object_layout())
        objects = ", ".join(
            "".join(_in_object(step, call, index + n, spec) for step in layout) for n, call in enumerate(calls)
        )
        return objects if slot is Slot.OBJECT else f"[{objects}]"
    if slot is Slot.ARGUMENTS:
        arguments = function["arguments"]
        return arguments if isinstance(arguments, str) else write_arguments(arguments, spec)
    return str({Slot.NAME: function["name"], Slot.ID: calls[0]["id"], Slot.INDEX: index}[slot])


def _in_object(step: Slot | str, call: Json, index: int, spec: Calls) -> str:
    if isinstance(step, str):
        return step
    text = _fill(step, [call], index, spec)
    return text if step is Slot.ARGUMENTS else escaped(text)


def _tags(arguments: Json, calls: Calls) -> str:
    before, _, after = calls.parameter.partition("{value}")
    written = []
    for key, value in arguments.items():
        head = before.replace("{type}", calls.type_name(type_of(value))).replace("{key}", key)
        written += [head, _wrapped(value, calls), after]
    return "".join(written)


def _wrapped(value: Any, calls: Calls) -> str:
    if calls.value_wrapper and isinstance(value, str) and _NEEDS_WRAPPER.search(value):
        opening, _, closing = calls.value_wrapper.partition("{value}")
        return opening + value.replace(closing, closing[:-1] + closing + opening + closing[-1]) + closing
    return as_text(value)


def _nested_tags(arguments: Json, calls: Calls) -> str:
    return "".join(_nested_tag(key, value, calls) for key, value in arguments.items())


def _nested_tag(key: str, value: Any, calls: Calls) -> str:
    if calls.item and isinstance(value, dict):
        text = _nested_tags(value, calls)
    elif calls.item and isinstance(value, list):
        text = "".join(_nested_tag(calls.item, item, calls) for item in value)
    else:
        text = as_text(value)
    before, _, after = calls.parameter.partition("{value}")
    return before.replace("{key}", key) + text + after.replace("{key}", key)


def _bare_keys(value: Any, calls: Calls) -> str:
    if calls.quotes_all_values:
        return "{" + ",".join(f"{key}:{calls.quote}{as_text(item)}{calls.quote}" for key, item in value.items()) + "}"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_bare_keys(item, calls)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_bare_keys(item, calls) for item in value) + "]"
    return calls.quote + value + calls.quote if isinstance(value, str) else dumps(value)


def _python(arguments: Json, calls: Calls) -> str:
    def spell(value: Any) -> str:
        if calls.quotes_all_values:
            return quoted(as_text(value))
        return quoted(value) if isinstance(value, str) else repr(value)

    return "(" + ", ".join(f"{key}={spell(value)}" for key, value in arguments.items()) + ")"


_WRITERS: dict[str, Callable[[Json, Calls], str]] = {
    "json": lambda arguments, _: dumps(arguments),
    "tags": _tags,
    "nested_tags": _nested_tags,
    "bare_keys": _bare_keys,
    "python": _python,
}
