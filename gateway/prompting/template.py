"""Chat templates, run in a sandbox and with the helpers that transformers gives them."""

import json
import re
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest, SetupError
from gateway.core.turn import Json
from gateway.prompting.shield import Edits, unshield

_CASE_CHANGES = {"upper", "lower", "title", "capitalize"}
_READS_PARTS = re.compile(r"""[.'"]text\b""")
_SOUGHT = "probedtext"
# The shortest conversation in which each role can stand.
_PLACES = {
    "user": ["user"],
    "assistant": ["user", "assistant", "user"],
    "system": ["system", "user"],
    "tool": ["user", "assistant", "tool"],
}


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


class _Strict(ImmutableSandboxedEnvironment):
    def __init__(self, undefined: type[jinja2.Undefined] = jinja2.Undefined) -> None:
        extensions: list[Any] = [_GenerationTag, "jinja2.ext.loopcontrols"]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions, undefined=undefined)
        self.filters["tojson"] = _to_json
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


def _complete(tool: Json) -> Json:
    function = tool["function"]
    parameters = {"type": "object", "properties": {}} | function.get("parameters", {})
    return tool | {"function": function | {"description": function.get("description", ""), "parameters": parameters}}


_STRICT, _RELAXED = _Strict(), _Relaxed(jinja2.ChainableUndefined)


class ChatTemplate:
    def __init__(self, source: str) -> None:
        self.source = source
        self._roles_that_need_parts: frozenset[str] | None = None  # found at the first rendering
        try:
            tree = _STRICT.parse(source)
            self.edits = _edits(tree)
            self._template = _STRICT.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(f"the chat template is not valid Jinja, line {error.lineno}: {error.message}") from None

    def render(self, variables: Json, changes: set[str] | None = None) -> str:
        """With `changes`, a template that trips over a missing or mistyped value gets a second, relaxed try."""
        if self._roles_that_need_parts is None:
            self._roles_that_need_parts = self._find_roles_that_need_parts(variables)
        if self._roles_that_need_parts:
            variables = variables | {"messages": _with_parts(variables["messages"], self._roles_that_need_parts)}
        return self._render(variables, changes)

    def _find_roles_that_need_parts(self, variables: Json) -> frozenset[str]:
        """Some templates read content only as a list of parts, and write nothing of a string."""
        roles: frozenset[str] = frozenset()
        if not _READS_PARTS.search(self.source):
            return roles

        def shows(messages: list[Json]) -> bool:
            try:
                return _SOUGHT in self._render(variables | {"messages": messages}, None)
            except InvalidRequest:
                return False

        for role, order in _PLACES.items():
            messages = [{"role": each, "content": "?"} for each in order]
            messages[order.index(role)]["content"] = _SOUGHT
            if not shows(_with_parts(messages, roles)) and shows(_with_parts(messages, roles | {role})):
                roles |= {role}
        return roles

    def _render(self, variables: Json, changes: set[str] | None) -> str:
        try:
            try:
                return self._template.render(variables)
            except (TypeError, jinja2.UndefinedError):
                if changes is None:
                    raise
                changes.add(Change.TEMPLATE_RELAXED)
                return self._relaxed.render(variables | {"tools": [*map(_complete, variables.get("tools") or ())]})
        except Exception as error:  # a template is a program, and fails on odd input in any way
            raise InvalidRequest(
                f"The model's chat template refused the request: {unshield(str(error))[:1000]}",
                param="messages",
                code="template_error",
            ) from None

    @cached_property
    def _relaxed(self) -> jinja2.Template:
        return _RELAXED.from_string(self.source)


def _with_parts(messages: list[Json], roles: frozenset[str]) -> list[Json]:
    return [
        message | {"content": [{"type": "text", "text": message["content"]}]}
        if message["role"] in roles and isinstance(message.get("content"), str)
        else message
        for message in messages
    ]


def _edits(tree: nodes.Template) -> Edits:
    literals, removed, changes_case = set(), set(), False
    for node in tree.find_all(nodes.Expr):
        if isinstance(node, nodes.TemplateData):
            literals.add(node.data)
        elif isinstance(node, nodes.Const) and isinstance(node.value, str):
            literals.add(node.value)
        elif isinstance(node, nodes.Filter | nodes.Call):
            name = node.name if isinstance(node, nodes.Filter) else getattr(node.node, "attr", None)
            changes_case |= name in _CASE_CHANGES
            texts = [argument.value for argument in node.args if isinstance(argument, nodes.Const)]
            if name == "replace" and texts[1:] == [""]:
                removed.add(str(texts[0]))
    return Edits(frozenset(literals), frozenset(filter(None, removed)), changes_case)
