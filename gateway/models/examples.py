"""Running a profile's examples. It needs neither a tokenizer nor a template."""

from collections.abc import Sequence

from gateway.core.markers import Markers
from gateway.core.turn import Json
from gateway.parsing.syntax import Syntax
from gateway.parsing.whole import before_stop, differences, message_of, read_whole, tools_for
from gateway.profiles.library import ProfileLibrary
from gateway.profiles.schema import Example, Profile

# Offered in every example, besides the tools that it is expected to call.
_USUAL_CALLS = [("forecast", {"city": "Lima", "days": 2, "hourly": True, "fields": ["wind"]}), ("clock", {})]


def wrong_examples(profile: Profile) -> list[str]:
    """One line for each example that is not read as it says, with what was expected and what came."""
    found = []
    for number, example in enumerate(profile.examples, start=1):
        if wrong := differences(example, _message(profile, example)):
            found.append(f"example {number} is read otherwise: {'; '.join(wrong)}")
    return found


def wrong_operator_examples(library: ProfileLibrary) -> list[str]:
    """The same for all of the operator's profiles, each line with its file."""
    own = [profile for name, profile in library.profiles.items() if not library.is_built_in(name)]
    return [f"{library.file(profile.name)}: {line}" for profile in own for line in wrong_examples(profile)]


def as_read(profile: Profile, example: Example, end_tokens: Sequence[str]) -> Example:
    """An example from a round trip, which passes over blanks and knows the checkpoint's end tokens, made exact."""
    cut = example.model_copy(update={"output": before_stop(example.output, end_tokens)})
    message = _message(profile, cut)
    return cut.model_copy(update={"reasoning": message["reasoning"], "content": message["content"]})


def _message(profile: Profile, example: Example) -> Json:
    tools = tools_for([*_USUAL_CALLS, *example.calls])
    tail = profile.output.tail_of(example.prompt_ends or "")
    output = before_stop(example.output, profile.stop_tokens)
    return message_of(read_whole(Syntax(profile, Markers({})), tail, output, tools)[0])
