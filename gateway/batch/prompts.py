"""A prompt that a template makes of a row."""

import json
from collections import Counter
from collections.abc import Collection
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.batch.columns import PLAIN_COLUMNS, ColumnPrompt, user_message
from gateway.batch.rows import find_column, listed
from gateway.core.errors import InvalidRequest, SetupError
from gateway.core.turn import Json


def _printable(value: Any) -> Any:
    if value is None:
        raise jinja2.TemplateError("a value that it prints is null; allow that with {{ name or '' }}")
    return value


def _to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


class TemplatePrompt:
    def __init__(self, source: str) -> None:
        environment = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined, finalize=_printable)
        environment.filters["tojson"] = _to_json  # Jinja's own is for HTML, and escapes all but ASCII
        try:
            tree = environment.parse(source)
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(f"the prompt is not valid Jinja, line {error.lineno}: {error.message}") from None
        self._variables = sorted(meta.find_undeclared_variables(tree))
        self._required = _names_used(tree, self._variables) - _names_allowed_missing(tree, self._variables)
        self._used = _names_used(tree, self._variables)
        self.wanted: Collection[str] = self._used or PLAIN_COLUMNS
        # For the readers: one row may hold a list or an object in these columns.
        self.paths: Collection[str] = {f"{name}.*" for name in self._used - _names_only_printed(tree, self._variables)}

    def check(self, columns: Collection[str]) -> str:
        """Says which of the input's columns make the prompt."""
        if not self._variables:
            raise SetupError(
                f"the prompt uses no column, so every row would get the same. Write one as {{{{ name }}}}; "
                f"the columns are {listed(columns)}."
            )
        if missing := sorted(name for name in self._required if find_column(name, columns) is None):
            raise SetupError(f"the prompt uses {listed(missing)}, but the input's columns are {listed(columns)}.")
        return f"the template, with {listed(sorted(self._used)) if self._used else 'the whole row'}"

    def request(self, fields: Json) -> Json:
        used = {name: fields[column] for name in self.wanted if (column := find_column(name, fields)) is not None}
        if used and all(isinstance(value, str) and not value.strip() for value in used.values()):
            raise InvalidRequest(f"{listed(used)} is empty.", code="invalid_row")
        try:
            text = self._template.render({"row": fields | used} | fields | used)
        except Exception as error:  # a template is a program, and fails on odd input in any way
            raise InvalidRequest(f"The prompt cannot be filled in: {error}.", code="invalid_row") from None
        return user_message(text, "The prompt")


def _column_of(node: nodes.Node | None, variables: Collection[str]) -> str | None:
    """The column that `name` or `row["name"]` stands for."""
    if isinstance(node, nodes.Name) and node.name in variables and node.name != "row":
        return node.name
    if isinstance(node, nodes.Getitem | nodes.Getattr) and getattr(node.node, "name", None) == "row":
        key = node.attr if isinstance(node, nodes.Getattr) else getattr(node.arg, "value", None)
        is_method = isinstance(node, nodes.Getattr) and hasattr(dict, node.attr)
        return key if "row" in variables and isinstance(key, str) and not is_method else None
    return None


def _names_used(tree: nodes.Template, variables: Collection[str]) -> set[str]:
    uses = tree.find_all((nodes.Name, nodes.Getitem, nodes.Getattr))
    return {name for node in uses if (name := _column_of(node, variables))}


def _names_only_printed(tree: nodes.Template, variables: Collection[str]) -> set[str]:
    """The template may take any other for a list or an object."""
    uses = Counter(_column_of(node, variables) for node in tree.find_all((nodes.Name, nodes.Getitem, nodes.Getattr)))
    printed = Counter(_column_of(node, variables) for output in tree.find_all(nodes.Output) for node in output.nodes)
    return {name for name, count in printed.items() if name and count == uses[name]}


def _names_allowed_missing(tree: nodes.Template, variables: Collection[str]) -> set[str]:
    """Those that the template tests for, gives a default, or sets in a branch."""
    guards = [node for node in tree.find_all(nodes.Test) if node.name in ("defined", "undefined")]
    defaults = [node for node in tree.find_all(nodes.Filter) if node.name in ("default", "d")]
    assigned = {node.name for node in tree.find_all(nodes.Name) if node.ctx == "store"}
    guarded = [node.node for node in guards] + [node.node for node in defaults]
    return assigned | {name for node in guarded if (name := _column_of(node, variables))}


Prompter = ColumnPrompt | TemplatePrompt
