"""Which of a request's tools the model may call."""

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest
from gateway.core.turn import NamedTool, Tool, Turn
from gateway.models.served import ServedModel
from gateway.profiles.schema import Profile


def calls_are_vllms(turn: Turn, served: ServedModel) -> bool:
    """Whether vLLM's tool parser serves this request, for a model whose call syntax the gateway does not know."""
    parses_calls = served.server.parses_calls
    # vLLM can force a call even where the prompt shows no tools.
    return not served.model.profile.calls and (turn.must_call if parses_calls is None else parses_calls)


def cannot_force_a_call(profile: Profile) -> InvalidRequest:
    return InvalidRequest(
        f"tool_choice asks for a call, but this model's profile, {profile.name}, has no tool syntax, "
        "and vLLM has no --tool-call-parser.",
        param="tool_choice",
    )


def callable_tools(turn: Turn, profile: Profile, serves_tools: bool) -> dict[str, Tool]:
    """Takes the tools out of the turn where nobody could parse a call."""
    tools = {tool.name: tool for tool in turn.tools}
    if isinstance(turn.tool_choice, NamedTool) and turn.tool_choice.name not in tools:
        name = turn.tool_choice.name[:200]
        raise InvalidRequest(f"tool_choice names {name!r}, which is not in `tools`.", param="tool_choice")
    if turn.must_call and not tools:
        raise InvalidRequest("tool_choice asks for a call, but there are no `tools`.", param="tool_choice")
    if tools and not serves_tools:
        if turn.must_call:
            raise cannot_force_a_call(profile)
        turn.tools = []
        turn.changes.add(Change.TOOLS_LEFT_OUT)
    return tools if turn.tools and turn.tool_choice != "none" else {}
