"""Models know only a flat list of functions, so custom tools and namespaces are shown to them as that."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import orjson

from gateway.apis.decoding import Offer
from gateway.apis.deferred import DeferredTools
from gateway.apis.responses import request as shapes
from gateway.apis.responses.request import (
    AllowedTools,
    AnyTool,
    ChosenTool,
    CustomTool,
    FunctionTool,
    Namespace,
    SearchTool,
)
from gateway.apis.typed import Other, not_served
from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
from gateway.core.turn import Json, NamedTool, Tool

SEARCH_NAME = "tool_search"
_SHARED_DESCRIPTION = 1024  # characters, as each of a namespace's tools may repeat it


@dataclass(frozen=True, slots=True)
class ClientTool(Tool):
    """A function for the model, and what the client knows it as."""

    own_name: str = ""
    namespace: str | None = None
    is_custom: bool = False
    is_search: bool = False  # for other tools
    defers_loading: bool = False


def is_served(tool: Json) -> bool:
    if tool["type"] == "tool_search":
        return tool.get("execution") == "client"
    return tool["type"] in ("function", "custom", "namespace")


def echoed_tool(tool: Json) -> Json:
    """With what a request may leave out, and a response must have."""
    return {"description": None, "parameters": None, "strict": None} | tool if tool["type"] == "function" else tool


def flat_name(name: str, namespace: str | None) -> str:
    # A deferred function is called with its own name as the namespace.
    return f"{namespace.removesuffix('__')}__{name}" if namespace and namespace != name else name


def custom_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def custom_input(arguments: str) -> str | None:
    """The one string of a custom tool's arguments, whatever the model named it."""
    try:
        members = orjson.loads(arguments)
    except ValueError:
        return None
    texts = list(members.values()) if isinstance(members, dict) else []
    return texts[0] if len(texts) == 1 and isinstance(texts[0], str) else None


def flatten(declared: Sequence[AnyTool], changes: set[Change]) -> list[ClientTool]:
    tools: dict[str, ClientTool] = {}
    for tool in _functions(declared, None, changes):
        earlier = tools.get(tool.name, tool)
        if (earlier.namespace, earlier.is_custom, earlier.is_search) != (
            tool.namespace,
            tool.is_custom,
            tool.is_search,
        ):
            raise InvalidRequest(f"Two of the `tools` would both be named {tool.name[:100]!r}.", param="tools")
        tools[tool.name] = tool
    return list(tools.values())


def chosen(offer: Offer, choice: Literal["none", "auto", "required"] | ChosenTool | AllowedTools | Other) -> Offer:
    if isinstance(choice, str):
        return offer._replace(choice=choice)
    if isinstance(choice, ChosenTool):
        name = flat_name(choice.name, choice.namespace)
        # The API's own shape for a choice has no namespace.
        within = [tool.name for tool in offer.tools if isinstance(tool, ClientTool) and tool.own_name == name]
        return offer._replace(choice=NamedTool(within[0] if len(within) == 1 else name))
    if isinstance(choice, AllowedTools):
        if choice.mode == "none":
            return offer._replace(choice="none")
        names = {flat_name(tool.name, tool.namespace) for tool in choice.tools}
        namespaces = {tool.name for tool in choice.tools if tool.type == "namespace"}
        allowed = [tool for tool in offer.tools if tool.name in names or getattr(tool, "namespace", None) in namespaces]
        return offer.allowing_only(allowed, choice.mode)
    raise not_served("A choice", choice.type, "tool_choice", "Only function and custom tools can be called.")


def _functions(declared: Sequence[AnyTool], group: Namespace | None, changes: set[Change]) -> Iterator[ClientTool]:
    namespace, general = (
        (group.name, (group.description or "")[:_SHARED_DESCRIPTION] or None) if group else (None, None)
    )
    for tool in declared:
        if isinstance(tool, FunctionTool):
            name, description = flat_name(tool.name, namespace), tool.description
            yield ClientTool(
                name,
                general if description is None else description,
                tool.parameters,
                tool.strict,
                own_name=tool.name,
                namespace=namespace,
                defers_loading=bool(tool.defer_loading),
            )
        elif isinstance(tool, CustomTool):
            changes.add(Change.CUSTOM_TOOLS_AS_FUNCTIONS)
            text = {"type": "string", "description": "The tool's whole input, as plain text."}
            if (form := tool.format) and form.definition:
                text["description"] += f" It must fit this {form.syntax} grammar:\n{form.definition}"
            yield ClientTool(
                flat_name(tool.name, namespace),
                tool.description or general,
                {"type": "object", "properties": {"input": text}, "required": ["input"]},
                own_name=tool.name,
                namespace=namespace,
                defers_loading=bool(tool.defer_loading),
                is_custom=True,
            )
        elif isinstance(tool, SearchTool) and tool.execution == "client":
            yield ClientTool(SEARCH_NAME, tool.description, tool.parameters, own_name=SEARCH_NAME, is_search=True)
        elif isinstance(tool, Namespace):
            yield from _functions(tool.tools, tool, changes)
        else:
            changes.add(Change.TOOL_TYPES_LEFT_OUT)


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
