"""Tools that a client loads on demand.

The list of tools stands at the top of the prompt, so adding one there would empty the prefix cache. Its definition is
written where the client loaded it instead.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gateway.apis.decoding import Notes, Offer
from gateway.core.names import Change
from gateway.core.turn import Message, NamedTool, Tool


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

    def unlisted(self, offer: Offer, messages: Sequence[Message], notes: Notes) -> Offer:
        """The offer with them marked. One that is called or chosen without having been loaded stays in the list."""
        if not self._tools:
            return offer
        used = {call.name for message in messages for call in message.tool_calls}
        if isinstance(offer.choice, NamedTool):
            used.add(offer.choice.name)
        unlisted = self._tools.keys() - (used - self._loaded)
        # A template explains how to call tools only if it has some to list.
        if not 0 < sum(tool.name in unlisted for tool in offer.tools) < len(offer.tools):
            return offer
        notes.changes.add(Change.TOOLS_DEFERRED)
        return offer._replace(tools=[replace(tool, deferred=tool.name in unlisted) for tool in offer.tools])
