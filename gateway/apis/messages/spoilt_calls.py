"""A call that is cut or has no single reading, in an API whose inputs are always well-formed objects."""

from gateway.core.events import Part, Spoilt
from gateway.core.turn import Json, Tool
from gateway.parsing.arguments.expected import Expected

_EMPTY_VALUES: Json = {"null": None, "array": [], "object": {}}


def can_refuse(tool: Tool | None) -> bool:
    """Whether there is an input that the tool surely refuses. No client runs one that it has not declared."""
    return tool is None or any(_refused_member(tool, key) for key in _declared(tool))


def refused_input(tool: Tool | None, call: Part, spoilt: Spoilt) -> Json:
    """Each value gives way to one that the tool's schema refuses.

    What has been streamed cannot be taken back, but a key that comes again replaces its value.
    """
    refused: Json = {}
    if tool:
        refused = {key: value for each in spoilt.keys for key, value in _refused_member(tool, each).items()}
        refused = refused or next(filter(None, (_refused_member(tool, key) for key in _declared(tool))))
    return dict.fromkeys(spoilt.keys) | refused | {"invalid_arguments": _as_written(call, spoilt)}


def notice_of(call: Part, spoilt: Spoilt) -> str:
    return f"[A call of {call.name} was not run. Its arguments are cut off or malformed: {_as_written(call, spoilt)}]"


def _as_written(call: Part, spoilt: Spoilt) -> str:
    return call.text.removesuffix(spoilt.seal)


def _declared(tool: Tool) -> Json:
    properties = (tool.parameters or {}).get("properties")
    return properties if isinstance(properties, dict) else {}


def _refused_member(tool: Tool, key: str) -> Json:
    """Empty if the parameter takes anything."""
    expected = Expected([_declared(tool).get(key, {})], tool.parameters or {})
    return next(({key: value} for kind, value in _EMPTY_VALUES.items() if not expected.allows(kind)), {})
