"""Chat templates, run in a sandbox and with the helpers that transformers gives them."""

import json
import re
from copy import copy, deepcopy
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.filters import do_indent
from jinja2.parser import Parser

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest, SetupError
from gateway.core.turn import Json
from gateway.prompting.inspection import arguments_of, may_change_values, separators_of
from gateway.prompting.limits import FILTERS, OverLimit, time_limit, with_checks
from gateway.prompting.sandbox import Sandbox
from gateway.prompting.shield import Edits, unshield

_PLAIN_JSON = json.JSONEncoder(ensure_ascii=False)  # json.dumps would make one at each call
_CASE_CHANGES = {"upper", "lower", "title", "capitalize"}
_READS_PARTS = re.compile(r"""[.'"]text\b""")
_SOUGHT = "probedtext"
_MOST_TAGS = 10_000  # compiling so many takes seconds
_LONGEST_SOURCE = 2_000_000
# CPU seconds: for a small conversation of the gateway's own, for a request, and for each message or tool in that.
_TRIAL_SECONDS, _REQUEST_SECONDS, _ITEM_SECONDS = 0.5, 2, 0.02
_LONGEST_TRIAL = 500_000  # characters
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
    if indent is None and separators is None and not (ensure_ascii or sort_keys):
        return _PLAIN_JSON.encode(value)
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _indent(s: Any, *args: Any, **kwargs: Any) -> str:
    """Jinja's own adds to a list before it fails on it."""
    return do_indent(copy(s), *args, **kwargs)


class _Strict(Sandbox):
    def __init__(self, undefined: type[jinja2.Undefined] = jinja2.Undefined) -> None:
        extensions: list[Any] = [_GenerationTag, "jinja2.ext.loopcontrols"]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions, undefined=undefined)
        self.filters |= {"tojson": _to_json, "indent": _indent, **FILTERS}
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


def _with_own_fields(tool: Json) -> Json:
    return dict(_complete(tool)["function"] | tool)


_STRICT, _RELAXED = _Strict(), _Relaxed(jinja2.ChainableUndefined)


class ChatTemplate:
    def __init__(self, source: str) -> None:
        self.source = source
        self._roles_that_need_parts: frozenset[str] | None = None  # found at the first rendering
        self._needs_reasoning = False  # and so is this
        self._reads_bare_tools: bool | None = None  # found at the first with tools
        # Why a trial broke a limit, by whether it had tools. No more such trials are made.
        self.overruns: dict[bool, str] = {}
        self._has_rendered = {False: False, True: False}
        self._hopeless: dict[bool, str] = {}  # the same for a single message, so that requests are refused at once
        if len(source) > _LONGEST_SOURCE or source.count("{%") + source.count("{{") > _MOST_TAGS:
            raise SetupError(
                f"the chat template is too large: the limits are {_LONGEST_SOURCE:,} characters and {_MOST_TAGS:,} tags"
            )
        try:
            tree = _STRICT.parse(source)
            self.edits = _edits(tree)
            self.arguments = arguments_of(tree)
            self.separators = separators_of(tree)
            self._may_change_values = may_change_values(tree)
            self._template = _STRICT.from_string(with_checks(tree))
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(f"the chat template is not valid Jinja, line {error.lineno}: {error.message}") from None
        except (RecursionError, SyntaxError):  # Python's own, about the code that Jinja makes of it
            raise SetupError("the chat template is nested too deeply") from None
        self._template.globals = dict(self._template.globals)  # a ChainMap, which Jinja copies slowly at each render

    def render(self, variables: Json, changes: set[str] | None = None) -> str:
        """With `changes`, a template that trips over a missing or mistyped value gets a second, relaxed try."""
        items = len(variables.get("messages", ())) + len(variables.get("tools") or ())
        try:
            with time_limit(_REQUEST_SECONDS + _ITEM_SECONDS * items):
                return self._render_fitted(variables, changes)
        except OverLimit as error:
            raise _refusal(error) from None

    def trial(self, variables: Json) -> str:
        """Render a small conversation of the gateway's own."""
        has_tools = bool(variables.get("tools"))
        if has_tools in self.overruns:
            raise _refusal(OverLimit(self.overruns[has_tools]))
        try:
            with time_limit(_TRIAL_SECONDS):
                text = self._render_fitted(variables, None)
            if len(text) > _LONGEST_TRIAL:
                raise OverLimit(f"it wrote {len(text):,} characters for a short conversation")
        except OverLimit as error:
            self.overruns[has_tools] = str(error)
            if len(variables["messages"]) == 1 and not self._has_rendered[has_tools]:
                self._hopeless[has_tools] = str(error)
            raise _refusal(error) from None
        self._has_rendered[has_tools] = True
        return text

    def _render_fitted(self, variables: Json, changes: set[str] | None) -> str:
        if self._hopeless and (cause := self._hopeless.get(bool(variables.get("tools")))):
            raise OverLimit(cause)
        if self._roles_that_need_parts is None:
            self._needs_reasoning = self._refuses_answers_without_reasoning(variables)
            self._roles_that_need_parts = self._find_roles_that_need_parts(variables)
        if self._needs_reasoning:
            variables = variables | {"messages": _with_reasoning(variables["messages"])}
        if self._roles_that_need_parts:
            variables = variables | {"messages": _with_parts(variables["messages"], self._roles_that_need_parts)}
        if variables.get("tools") and "messages" in variables and self._needs_bare_tools(variables):
            variables = variables | {"tools": [_with_own_fields(tool) for tool in variables["tools"]]}
        return self._render(variables, changes)

    def _needs_bare_tools(self, variables: Json) -> bool:
        """Some templates look for a tool's name and parameters outside its `function`."""
        if self._reads_bare_tools is None:
            tool = _complete({"type": "function", "function": {"name": _SOUGHT}})
            asked = variables | {"messages": [{"role": "user", "content": "?"}]}
            usual, bare = (self._shows(asked | {"tools": [each]}) for each in (tool, _with_own_fields(tool)))
            self._reads_bare_tools = bare and not usual
        return self._reads_bare_tools

    def _refuses_answers_without_reasoning(self, variables: Json) -> bool:
        """Some templates demand the field, if only as an empty text."""
        if "reasoning_content" not in self.source or "raise_exception" not in self.source:
            return False
        messages = [{"role": role, "content": _SOUGHT} for role in _PLACES["assistant"]]
        if self._shows(variables | {"messages": messages}):
            return False
        return self._shows(variables | {"messages": _with_reasoning(messages)})

    def _shows(self, variables: Json) -> bool:
        try:
            return _SOUGHT in self._render(variables, None)
        except InvalidRequest:
            return False

    def _find_roles_that_need_parts(self, variables: Json) -> frozenset[str]:
        """Some templates read content only as a list of parts, and write nothing of a string."""
        roles: frozenset[str] = frozenset()
        if not _READS_PARTS.search(self.source):
            return roles

        def shows(messages: list[Json]) -> bool:
            return self._shows(variables | {"messages": messages})

        for role, order in _PLACES.items():
            messages = [{"role": each, "content": "?"} for each in order]
            messages[order.index(role)]["content"] = _SOUGHT
            if not shows(_with_parts(messages, roles)) and shows(_with_parts(messages, roles | {role})):
                roles |= {role}
        return roles

    def _render(self, variables: Json, changes: set[str] | None) -> str:
        try:
            if self._may_change_values:  # which other requests share
                variables = deepcopy(variables)
            try:
                return self._template.render(variables)
            except (TypeError, jinja2.UndefinedError):
                if changes is None:
                    raise
                changes.add(Change.TEMPLATE_RELAXED)
                return self._relaxed.render(variables | {"tools": [*map(_complete, variables.get("tools") or ())]})
        except OverLimit:
            raise
        except Exception as error:  # a template is a program, and fails on odd input in any way
            raise _refusal(error) from None

    @cached_property
    def _relaxed(self) -> jinja2.Template:
        return _RELAXED.from_string(with_checks(_RELAXED.parse(self.source)))


def _refusal(error: Exception) -> InvalidRequest:
    message = f"The model's chat template refused the request: {unshield(str(error))[:1000]}"
    return InvalidRequest(message, param="messages", code="template_error")


def _with_reasoning(messages: list[Json]) -> list[Json]:
    return [{"reasoning_content": ""} | message if message["role"] == "assistant" else message for message in messages]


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
