"""Which of a request's tools the model may call."""

from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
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


def with_served_tools(turn: Turn, profile: Profile, serves_tools: bool) -> Turn:
    """Takes the tools out where nobody could parse a call."""
    choice = turn.tool_choice
    if isinstance(choice, NamedTool) and all(tool.name != choice.name for tool in turn.tools):
        raise InvalidRequest(f"tool_choice names {choice.name[:200]!r}, which is not in `tools`.", param="tool_choice")
    if turn.must_call and not turn.tools:
        raise InvalidRequest("tool_choice asks for a call, but there are no `tools`.", param="tool_choice")
    if serves_tools or not turn.tools:
        return turn
    if turn.must_call:
        raise cannot_force_a_call(profile)
    return turn.changed(Change.TOOLS_LEFT_OUT, tools=())


def callable_tools(turn: Turn) -> dict[str, Tool]:
    return {} if turn.tool_choice == "none" else {tool.name: tool for tool in turn.tools}
