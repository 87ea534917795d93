"""The grammar for a row of calls."""

import json
from collections.abc import Container, Sequence
from typing import NamedTuple

from gateway.core.turn import Json, NamedTool, Tool, Turn
from gateway.grammar import elements as el
from gateway.grammar.arguments import arguments_grammar
from gateway.grammar.combining import enforceable
from gateway.grammar.parts import Parts
from gateway.profiles.forms import Slot, is_punctuation, object_keys, split_form
from gateway.profiles.schema import Calls

_BLANKS = el.regex(r"[ \n]{0,2}")
# With no opener to mark a call, the grammar must know each way in which the parser lets one begin.
_BEFORE_NAME = el.regex(r'\{(\n {0,4})?("type": ?"function",\n? {0,4})?"name": ?')
NO_ARGUMENTS: Json = {"type": "object", "properties": {}, "additionalProperties": False}


class _Held(NamedTuple):
    tool: Tool
    has_schema: bool  # else any arguments will do
    any_order: bool  # of its optional keys


class CallGrammar:
    """Where the first call is drawn again, `redrawn_unordered` names the tools whose keys may have any order there."""

    def __init__(
        self,
        turn: Turn,
        calls: Calls,
        literals: el.Literals,
        parts: Parts,
        loose_tools: frozenset[str],
        unordered_tools: frozenset[str],
    ) -> None:
        self._turn = turn
        self._calls = calls
        self._literals = literals
        self._parts = parts
        self._loose_tools = loose_tools
        self._unordered_tools = unordered_tools

    def openers(self) -> tuple[list[str], list[str]]:
        """The texts that begin a call with no marker, and those that are one."""
        calls = self._calls
        forms = [calls.begin + form for form in calls.forms]
        if calls.begin_optional:
            forms += calls.forms
        marked, unmarked = [], []
        for form in forms:
            first = split_form(form)[0]
            opener = first if isinstance(first, str) else ""
            if is_punctuation(opener):
                unmarked += [start for tool in self._turn.tools for start in _beginnings(calls, form, tool.name)]
            else:
                marked.append(calls.begin if calls.begin.strip() and form.startswith(calls.begin) else opener)
        return unmarked, marked

    def section(
        self, lead: Sequence[Json], redrawn_unordered: Container[str] | None = None, *, follows_call: bool = False
    ) -> Json:
        """With `follows_call`, only what is left of it after a call, and so without the `lead` that comes before it."""
        calls, exactly, steps = self._calls, self._literals.exactly, split_form(self._calls.forms[0])
        opening, separator, closing = el.NOTHING, calls.separator, el.NOTHING
        if Slot.OBJECTS in steps:
            before, _, after = calls.forms[0].partition("{objects}")
            opening, closing = el.sequence(exactly(before), el.text("[")), el.sequence(el.text("]"), exactly(after))
            separator, steps = ", ", [Slot.OBJECT]
        rest = el.sequence(self._row(steps, exactly(separator), redrawn_unordered), closing, exactly(calls.end))
        if follows_call:
            return el.sequence(_BLANKS, *([exactly(separator.strip()), _BLANKS] if separator.strip() else []), rest)
        return el.sequence(*lead, exactly(calls.begin), opening, rest)

    def _row(self, steps: Sequence[Slot | str], separator: Json, redrawn_unordered: Container[str] | None) -> Json:
        turn = self._turn
        named = turn.tool_choice.name if isinstance(turn.tool_choice, NamedTool) else None
        tools = [tool for tool in turn.tools if named in (None, tool.name)]

        def call(loose: Container[str], unordered: Container[str]) -> Json:
            held = [
                _Held(tool, self._has_schema(tool) and tool.name not in loose, tool.name in unordered) for tool in tools
            ]
            return el.either(el.sequence(*(self._step(step, each) for step in steps)) for each in held)

        later = call(self._loose_tools, self._unordered_tools)
        first = later if redrawn_unordered is None else call((), redrawn_unordered)
        several = self._calls.parallel and turn.parallel_tool_calls and not named
        return el.sequence(first, el.any_number(el.sequence(separator, later))) if several else first

    def _step(self, step: Slot | str, held: _Held) -> Json:
        match step:
            case str():
                return self._literals.exactly(step)
            case Slot.NAME:
                return el.text(held.tool.name)
            case Slot.ARGUMENTS:
                return self._arguments_of(held, self._calls.arguments)
            case Slot.ID:
                return el.regex("[A-Za-z0-9]{9}")
            case Slot.INDEX:
                return el.regex("[0-9]{1,4}")
            case _:
                return self._object(held)

    def _object(self, held: _Held) -> Json:
        if self._calls.object:
            return el.sequence(*(self._member_step(step, held) for step in split_form(self._calls.object)))
        is_unmarked = not self._calls.begin and self._calls.forms[0].startswith("{object}")
        before_name = _BEFORE_NAME if is_unmarked else el.text('{"name": ')
        name = el.text(f'{json.dumps(held.tool.name, ensure_ascii=False)}, "{self._calls.arguments_key}": ')
        arguments = self._arguments_of(held, "json")
        return el.sequence(before_name, name, arguments, el.text("}"))

    def _member_step(self, step: Slot | str, held: _Held) -> Json:
        if step is Slot.NAME:
            return el.text(json.dumps(held.tool.name, ensure_ascii=False)[1:-1])
        return self._step(step, held)

    def _arguments_of(self, held: _Held, syntax: str) -> Json:
        tool, has_schema, any_order = held
        return self._parts.once(
            (tool.name, has_schema, any_order, syntax),
            lambda: arguments_grammar(
                syntax, _schema_of(tool) if has_schema else None, self._calls, self._literals, any_order
            ),
        )

    def _has_schema(self, tool: Tool) -> bool:
        return self._turn.is_strict(tool) or self._turn.must_call


def _schema_of(tool: Tool) -> Json:
    if not tool.parameters:
        return NO_ARGUMENTS
    schema: Json = enforceable(tool.parameters)
    return {"type": "object"} | schema


def _beginnings(calls: Calls, form: str, name: str) -> list[str]:
    """With no marker before it, a call is known by the tool's name and what stands beside that."""
    if "{name}" in form:
        before, _, after = form.partition("{name}")
        opening = {"python": "(", "json": "{", "bare_keys": "{"}.get(calls.arguments, "")
        return [before + name + after.partition("{arguments}")[0] + opening]
    key = object_keys(calls.object_layout()).name
    return [f'"{key}":{gap}"{name}"' for gap in ("", " ")] if key else [f'{{"{name}":']
