"""Calls that a template never writes, but shows the model in its instructions."""

import re

from gateway.deriving.sampler import NAME, Sampler
from gateway.profiles.schema import Calls

_EXAMPLE = r'(\[\s*)?\{\s*"name"\s*:[^\n{}]*"(arguments|parameters)"\s*:[^\n]*?\}'
_NEAR = 200  # characters after the example, within which its closing marker stands


def described_calls(sampler: Sampler) -> Calls | None:
    prompt, marker = sampler.whole_prompt({}, with_tools=True), sampler.units.marker.pattern
    for match in re.finditer(rf"({marker}|```(?:json)?)(\s*){_EXAMPLE}", prompt):
        opener, blanks, in_array, key = match.groups()
        if NAME in prompt[match.start() : match.end() + len(NAME)]:
            continue  # the list of tools
        closers = ["```"] if opener.startswith("```") else sampler.units.markers(prompt[match.end() :][:_NEAR])[:1]
        closer = next((blanks + c for c in closers if c.replace("/", "") in opener), "")
        slot = "{objects}" if in_array else "{object}"
        return Calls(forms=[opener + blanks + slot + closer], separator="\n", arguments_key=key)
    if announced := re.search(rf"({marker}) followed by a JSON (list|array)", prompt):
        return Calls(forms=[announced[1] + "{objects}"])
    return None
