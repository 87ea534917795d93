"""Chat templates, run in a sandbox and with the helpers that transformers gives them."""

import json
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.core.errors import InvalidRequest, SetupError
from gateway.core.turn import Json
from gateway.prompting.shield import unshield


class _GenerationTag(Extension):
    """`{% generation %}` marks assistant text for training, and does nothing here."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


_ENVIRONMENT = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, "jinja2.ext.loopcontrols"]
)
_ENVIRONMENT.filters["tojson"] = _to_json
_ENVIRONMENT.globals |= {
    "raise_exception": _raise_exception,
    "strftime_now": lambda form: datetime.now().strftime(form),
}


class ChatTemplate:
    def __init__(self, source: str) -> None:
        self.source = source
        try:
            self._template = _ENVIRONMENT.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(f"the chat template is not valid Jinja, line {error.lineno}: {error.message}") from None

    def render(self, variables: Json) -> str:
        try:
            return self._template.render(variables)
        except Exception as error:  # a template is a program, and fails on odd input in any way
            raise InvalidRequest(
                f"The model's chat template refused the request: {unshield(str(error))}",
                param="messages",
                code="template_error",
            ) from None
