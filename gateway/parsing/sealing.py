"""Ending a spoilt call's arguments so that a client which completes broken JSON cannot run them either."""

import re
from collections.abc import Sequence

from gateway.core.json_text import quoted

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+(?P<end>"|\\?\Z)|[\[\]{}]', re.DOTALL)
_CLOSERS = {"{": "}", "[": "]"}


def seal_for(text: str, keys: Sequence[str]) -> str:
    """A bracket that closes nothing, at which LangChain's parser gives up.

    Before it each key comes again with null, for a parser that would pass over the bracket.
    """
    closers: list[str] = []
    end_of_string = ""
    for token in _TOKEN.finditer(text):
        if token["end"] is not None:
            end_of_string = "" if token["end"] == '"' else token["end"] + '"'
        elif token[0] in _CLOSERS:
            closers.append(_CLOSERS[token[0]])
        elif closers:
            closers.pop()
    nulls = "".join(f", {quoted(key)}: null" for key in dict.fromkeys(keys))
    return end_of_string + "".join(reversed(closers[1:])) + nulls + ("}" if closers[:1] == ["]"] else "]")
