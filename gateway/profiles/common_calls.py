"""The call syntax for a model that has none: the one that most models have met, in plain text."""

from gateway.profiles.schema import Calls, Profile

_CALLS = Calls(forms=["<tool_call>\n{object}\n</tool_call>"], separator="\n")
# Whatever the template makes of tools, calls and results is in a syntax that nobody here could read.
_ALL_AS_TEXT = {
    "lists_tools": False,
    "writes_calls": False,
    "writes_results": False,
    "inline_keywords": [],
    "text_with_calls": "together",
    "arguments": "mapping",
}


def with_common_calls(profile: Profile) -> Profile:
    states = {
        name: state.model_copy(update={"calls": state.part != "reasoning"})
        for name, state in profile.output.states.items()
    }
    output = profile.output.model_copy(update={"states": states})
    history = profile.history.model_copy(update=_ALL_AS_TEXT)
    return profile.model_copy(update={"calls": _CALLS, "output": output, "history": history})
