"""Tools as text, for a template that leaves them out.

What goes in has been shielded already, so the profile's markers are the only whole ones.
"""

from collections.abc import Sequence
from functools import lru_cache

from gateway.core.turn import Json
from gateway.profiles.schema import Calls
from gateway.prompt.call_text import write_calls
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


@lru_cache(maxsize=32)
def tools_template(source: str | None) -> ChatTemplate:
    return ChatTemplate(source or _TOOLS_PROMPT)


def describe_tools(tools: Sequence[Json], spec: Calls, source: str | None) -> str:
    variables = {"tools": [tool["function"] for tool in tools], "example": write_calls([_EXAMPLE], spec)}
    return tools_template(source).render(variables)
