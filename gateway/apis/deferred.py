"""Tools that a client loads on demand.

The list of tools stands at the top of the prompt, so adding one there would empty the prefix cache. Its definition is
written where the client loaded it instead.
"""

import json
from collections.abc import Iterable
from dataclasses import replace

from gateway.core.changes import Change
from gateway.core.turn import NamedTool, Tool, Turn


class DeferredTools:
    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._loaded: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._tools

    def load(self, name: str) -> str:
        """What the model reads where the tool is loaded: its definition, or its name if it has that already."""
        if name not in self._tools or name in self._loaded:
            return name
        self._loaded.add(name)
        tool = self._tools[name]
        definition = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        given = {key: value for key, value in definition.items() if value is not None}
        return f"You can now call this tool too:\n{json.dumps(given, ensure_ascii=False)}"

    def unlist(self, turn: Turn) -> None:
        """Marks them in `turn.tools`. One that is called or chosen without having been loaded stays in the list."""
        if not self._tools:
            return
        used = {call.name for message in turn.messages for call in message.tool_calls}
        if isinstance(turn.tool_choice, NamedTool):
            used.add(turn.tool_choice.name)
        unlisted = self._tools.keys() - (used - self._loaded)
        # A template explains how to call tools only if it has some to list.
        if 0 < sum(tool.name in unlisted for tool in turn.tools) < len(turn.tools):
            turn.tools = [replace(tool, deferred=tool.name in unlisted) for tool in turn.tools]
            turn.changes.add(Change.TOOLS_DEFERRED)
