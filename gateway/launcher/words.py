"""Splitting vLLM's arguments. Compose mounts this file in vLLM's container, so it needs only the standard library."""

import json
import re
import shlex

_QUOTED_OR_BRACKET = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<![^\s=])(?P<bracket>[{\[])""", re.S)


def split_arguments(text: str) -> list[str]:
    """As a shell would, but a JSON value needs no quotes around it and keeps those within. Raises ValueError."""
    pieces = []
    copied = searched = 0
    while match := _QUOTED_OR_BRACKET.search(text, searched):
        searched = match.end()
        if match["bracket"] and (end := _end_of_json(text, match.start())):
            pieces += [text[copied : match.start()], shlex.quote(text[match.start() : end])]
            copied = searched = end
    return shlex.split("".join(pieces) + text[copied:])


def _end_of_json(text: str, start: int) -> int | None:
    try:
        return json.JSONDecoder().raw_decode(text, start)[1]
    except ValueError:
        return None
