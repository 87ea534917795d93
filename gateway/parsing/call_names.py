"""Finding the declared tool in a name that has bits of its call's markup stuck to it."""

import re
from collections.abc import Mapping

from gateway.core.turn import Tool
from gateway.parsing.syntax import CallSyntax

_INDEX = re.compile(r"[:_.-]\d+$")


def declared_name(written: str, tools: Mapping[str, Tool], syntax: CallSyntax) -> str:
    """Empty unless exactly one tool fits. `functions_stock_1` is an id that a client has rewritten."""
    if written in tools:
        return written
    names = {written.strip(":./")}
    if syntax.has_index:
        names |= {_INDEX.sub("", name) for name in names}
    separators = ".:/_-" if syntax.has_index else ".:/"
    names |= {name.removeprefix(word + sign) for name in names for word in syntax.name_prefixes for sign in separators}
    names |= {name.removesuffix(word) for name in names for word in syntax.name_suffixes}
    declared = names & tools.keys()
    return declared.pop() if len(declared) == 1 else ""
