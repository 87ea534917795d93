"""Which tools of a Responses request are loaded on demand."""

from collections.abc import Sequence

from gateway.apis.deferred import DeferredTools
from gateway.apis.responses import request as shapes
from gateway.apis.responses.tools import ClientTool, flatten


def deferred_tools(declared: Sequence[shapes.AnyTool], items: Sequence[shapes.Item]) -> DeferredTools:
    """`defer_loading` counts only beside a search that the client runs, or nothing could load the tool."""
    at_start = list(declared)
    later: list[shapes.AnyTool] = []
    has_answered = False
    for item in items:
        if type(item) is shapes.ToolsItem:
            is_later = item.answers_client_search or (has_answered and item.type == "additional_tools")
            (later if is_later else at_start).extend(item.tools)
        elif type(item) is not shapes.MessageItem or item.role == "assistant":
            has_answered = True
    can_search = any(isinstance(tool, shapes.SearchTool) and tool.execution == "client" for tool in at_start)
    if not (later or can_search):
        return DeferredTools()
    listed = {tool.name for tool in _flat(at_start) if not (can_search and tool.defers_loading)}
    return DeferredTools(tool for tool in _flat([*at_start, *later]) if tool.name not in listed)


def _flat(declared: Sequence[shapes.AnyTool]) -> list[ClientTool]:
    return flatten(declared, set())
