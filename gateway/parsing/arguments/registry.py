"""The argument syntaxes, by the name that a profile gives in `calls.arguments`."""

from gateway.parsing.arguments import bare_keys, json_text, tags

SYNTAXES = {"json": json_text.SYNTAX, "tags": tags.SYNTAX, "bare_keys": bare_keys.SYNTAX}
