"""Chat templates, run in a sandbox and with the helpers that transformers gives them."""

from copy import copy, deepcopy
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.filters import do_indent
from jinja2.parser import Parser

from gateway.core.errors import InvalidRequest, SetupError
from gateway.core.json_text import LongDecimal, dumps
from gateway.core.turn import Json
from gateway.template.inspection import arguments_of, edits_of, may_change_values, separators_of
from gateway.template.limits import FILTERS, OverLimit, time_limit, with_checks
from gateway.template.sandbox import Sandbox

_MOST_TAGS = 10_000  # compiling so many takes seconds
_LONGEST_SOURCE = 2_000_000
_REQUEST_SECONDS, _ITEM_SECONDS = 2, 0.02  # of CPU: for a request, and for each message or tool in it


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
    if indent is None and separators is None and not (ensure_ascii or sort_keys):
        return dumps(value)
    return dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _indent(s: Any, *args: Any, **kwargs: Any) -> str:
    """Jinja's own adds to a list before it fails on it."""
    return do_indent(copy(s), *args, **kwargs)


class _Strict(Sandbox):
    def __init__(self, undefined: type[jinja2.Undefined] = jinja2.Undefined) -> None:
        extensions: list[Any] = [_GenerationTag, "jinja2.ext.loopcontrols"]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions, undefined=undefined)
        self.filters |= {"tojson": _to_json, "indent": _indent, **FILTERS}
        self.tests["float"] = lambda value: isinstance(value, float | LongDecimal)
        self.globals |= {
            "raise_exception": _raise_exception,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }


class _Relaxed(_Strict):
    """For templates that take it for granted that every tool has a description, or that a default is a string."""

    intercepted_binops = frozenset("+")

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, str) or isinstance(right, str):
            return _as_text(left) + _as_text(right)
        return left + right


def _as_text(value: Any) -> str:
    return str(value) if isinstance(value, str | jinja2.Undefined) else _to_json(value)


def completed(tool: Json) -> Json:
    """With the fields that a request may leave out, and templates count on."""
    function = tool["function"]
    parameters = {"type": "object", "properties": {}} | function.get("parameters", {})
    return tool | {"function": function | {"description": function.get("description", ""), "parameters": parameters}}


_STRICT, _RELAXED = _Strict(), _Relaxed(jinja2.ChainableUndefined)


class TemplateRefusal(InvalidRequest):
    def __init__(self, cause: Exception) -> None:
        message = f"The model's chat template refused the request: {str(cause)[:1000]}"
        super().__init__(message, param="messages", code="template_error")
        self.broken_limit = str(cause) if isinstance(cause, OverLimit) else None
        self.is_about_a_value = isinstance(cause, TypeError | jinja2.UndefinedError)


class InvalidTemplate(SetupError):
    """Not Jinja at all, as against over one of the gateway's limits."""


class ChatTemplate:
    def __init__(self, source: str) -> None:
        self.source = source
        if len(source) > _LONGEST_SOURCE or source.count("{%") + source.count("{{") > _MOST_TAGS:
            raise SetupError(
                f"the chat template is too large: the limits are {_LONGEST_SOURCE:,} characters and {_MOST_TAGS:,} tags"
            )
        try:
            tree = _STRICT.parse(source)
            self.edits = edits_of(tree)
            self.arguments = arguments_of(tree)
            self.separators = separators_of(tree)
            self._may_change_values = may_change_values(tree)
            self._template = _STRICT.from_string(with_checks(tree))
        except jinja2.TemplateSyntaxError as error:
            raise InvalidTemplate(
                f"the chat template is not valid Jinja, line {error.lineno}: {error.message}"
            ) from None
        except (RecursionError, SyntaxError):  # Python's own, about the code that Jinja makes of it
            raise SetupError("the chat template is nested too deeply") from None
        self._template.globals = dict(self._template.globals)  # a ChainMap, which Jinja copies slowly at each render

    def render(self, variables: Json, seconds: float | None = None) -> str:
        """`seconds` is the CPU time that it may take, if that is not a request's. Raises TemplateRefusal."""
        return self._run(self._template, variables, seconds)

    def render_relaxed(self, variables: Json, seconds: float | None = None) -> str:
        return self._run(self._relaxed, variables | {"tools": [*map(completed, variables.get("tools") or ())]}, seconds)

    def _run(self, template: jinja2.Template, variables: Json, seconds: float | None) -> str:
        items = len(variables.get("messages", ())) + len(variables.get("tools") or ())
        try:
            with time_limit(seconds or _REQUEST_SECONDS + _ITEM_SECONDS * items):
                # Requests share their messages and tools.
                return template.render(deepcopy(variables) if self._may_change_values else variables)
        except Exception as error:  # a template is a program, and fails on odd input in any way
            raise TemplateRefusal(error) from None

    @cached_property
    def _relaxed(self) -> jinja2.Template:
        return _RELAXED.from_string(with_checks(_RELAXED.parse(self.source)))
