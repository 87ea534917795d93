"""The argument syntaxes, by the name that a profile gives in `calls.arguments`."""

from gateway.parsing.arguments import bare_keys, json_syntax, nested_tags, python_call, tags

SYNTAXES = {
    "json": json_syntax.SYNTAX,
    "tags": tags.SYNTAX,
    "nested_tags": nested_tags.SYNTAX,
    "bare_keys": bare_keys.SYNTAX,
    "python": python_call.SYNTAX,
}
