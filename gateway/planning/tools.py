"""Which of a request's tools the model may call, and who reads its calls."""

from dataclasses import replace

from gateway.core.errors import InvalidRequest
from gateway.core.turn import NamedTool, Tool, Turn
from gateway.models.served import ServedModel
from gateway.vllm.refusals import Cause


def check_tool_choice(turn: Turn) -> None:
    choice = turn.tool_choice
    if isinstance(choice, NamedTool) and all(tool.name != choice.name for tool in turn.tools):
        raise InvalidRequest(f"tool_choice names {choice.name[:200]!r}, which is not in `tools`.", param="tool_choice")
    if turn.must_call and not turn.tools:
        raise InvalidRequest("tool_choice asks for a call, but there are no `tools`.", param="tool_choice")


def able_to_call(served: ServedModel) -> ServedModel:
    """For a request with tools. The profile's syntax comes first, then vLLM's parser, and last the common syntax."""
    server = served.server
    if served.model.profile.calls or (server.parses_calls and Cause.NO_AUTO_TOOL_CHOICE not in server.refuses):
        return served
    return replace(served, model=served.model.with_common_calls)


def callable_tools(turn: Turn) -> dict[str, Tool]:
    return {} if turn.tool_choice == "none" else {tool.name: tool for tool in turn.tools}
