"""Which tools of a Responses request are loaded on demand."""

from collections.abc import Mapping, Sequence

from gateway.apis.deferred import DeferredTools
from gateway.apis.responses import request as shapes
from gateway.apis.responses.tools import ClientTool, flatten
from gateway.core.turn import Json


def deferred_tools(
    declared: Sequence[shapes.AnyTool], tools_items: Mapping[int, shapes.ToolsItem], sent: Sequence[Json]
) -> DeferredTools:
    """`defer_loading` counts only beside a search that the client runs, or nothing could load the tool.

    `tools_items` are by their places among all the items that were `sent`.
    """
    at_start = list(declared)
    later: list[shapes.AnyTool] = []
    first_answer = _first_answer(sent) if tools_items else 0
    for n, item in tools_items.items():
        is_later = item.answers_client_search or (n > first_answer and item.type == "additional_tools")
        (later if is_later else at_start).extend(item.tools)
    can_search = any(isinstance(tool, shapes.SearchTool) and tool.execution == "client" for tool in at_start)
    if not (later or can_search):
        return DeferredTools()
    listed = {tool.name for tool in _flat(at_start) if not (can_search and tool.defers_loading)}
    return DeferredTools(tool for tool in _flat([*at_start, *later]) if tool.name not in listed)


def _first_answer(sent: Sequence[Json]) -> int:
    for n, item in enumerate(sent):
        kind = item.get("type") or "message"
        if kind not in shapes.TOOLS_ITEM_TYPES and (kind != "message" or item["role"] == "assistant"):
            return n
    return len(sent)


def _flat(declared: Sequence[shapes.AnyTool]) -> list[ClientTool]:
    return flatten(declared, set())
