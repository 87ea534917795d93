"""Tools and past calls as text in the family's own syntax, for a template that leaves them out.

What goes in has been shielded already, so the profile's markers are the only whole ones.
"""

import json
from collections.abc import Sequence
from functools import lru_cache

from gateway.core.turn import Json
from gateway.parsing.arguments.registry import SYNTAXES
from gateway.profiles.forms import Slot, split_form
from gateway.profiles.schema import Calls
from gateway.prompting.template import ChatTemplate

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

_dumps = json.JSONEncoder(ensure_ascii=False).encode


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


def opener_of_all(spec: Calls | None) -> str | None:
    """The marker that stands once before a message's calls, however many they are."""
    if not spec:
        return None
    before, found, _ = spec.forms[0].partition(Slot.OBJECTS.value)
    return (spec.begin or (before if found else "")).strip() or None


def _fill(slot: Slot, calls: Sequence[Json], index: int, spec: Calls) -> str:
    function = calls[0]["function"]
    if slot in (Slot.OBJECT, Slot.OBJECTS):
        layout = split_form(spec.object_layout())
        objects = ", ".join(
            "".join(_in_object(step, call, index + n, spec) for step in layout) for n, call in enumerate(calls)
        )
        return objects if slot is Slot.OBJECT else f"[{objects}]"
    if slot is Slot.ARGUMENTS:
        return _arguments(function["arguments"], spec)
    return str({Slot.NAME: function["name"], Slot.ID: calls[0]["id"], Slot.INDEX: index}[slot])


def _in_object(step: Slot | str, call: Json, index: int, spec: Calls) -> str:
    if isinstance(step, str):
        return step
    text = _fill(step, [call], index, spec)
    return text if step is Slot.ARGUMENTS else _dumps(text)[1:-1]


def _arguments(arguments: Json | str, spec: Calls) -> str:
    if isinstance(arguments, str):
        return arguments
    return SYNTAXES[spec.arguments].write(arguments, spec)
