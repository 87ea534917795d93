"""Arguments that are JSON already."""

from gateway.core.grammar import Literals, json_value
from gateway.core.turn import Json
from gateway.parsing.arguments.base import ArgumentSyntax
from gateway.parsing.arguments.json_text import quoted
from gateway.parsing.arguments.notation import NotationReader
from gateway.profiles.schema import Calls


def _write(arguments: Json, calls: Calls) -> str:
    return quoted(arguments)


def _grammar(schema: Json | None, calls: Calls, literals: Literals) -> Json:
    return json_value(schema or {"type": "object"})


SYNTAX = ArgumentSyntax(NotationReader, _write, _grammar)
