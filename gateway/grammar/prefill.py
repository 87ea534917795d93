"""The grammar for the rest of a JSON answer that the request has begun. vLLM can only start one at its beginning."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gateway.core.turn import Json
from gateway.grammar import elements as el
from gateway.grammar.compacting import compact
from gateway.grammar.value_grammar import ANY_VALUE, BLANKS, STRING_REST, ValueGrammar
from gateway.profiles.schema import Calls

_DECODER = json.JSONDecoder()
_BLANKS = re.compile(r"\s*")
_OUTSIDE_STRINGS = re.compile(r'(?:[^"]|"(?:[^"\\]|\\.)*+")*+')
_OPEN_STRING = re.compile(r'"(?:[^"\\]|\\[^u]|\\u[0-9a-fA-F]{4})*')


def rest_of_answer(schema: Json, begun: str, literals: el.Literals) -> Json | None:
    """None if no value that fits the schema begins like that."""
    walker = _RestGrammar(Calls(forms=["{object}"]), literals, schema)
    rest = walker.rest(schema, begun.lstrip())
    return rest and compact(rest, walker)


def may_end_within_number(begun: str) -> bool:
    return begun[-1:].isdigit() and _OUTSIDE_STRINGS.fullmatch(begun) is not None


class _RestGrammar(ValueGrammar):
    def value(self, schema: Any) -> Json:
        return el.part_of_schema(schema if isinstance(schema, dict) else {})

    def rest(self, schema: Any, text: str) -> Json | None:
        """Of a value that begins with the text."""
        if not text:
            return el.sequence(BLANKS, self.value(schema))
        options = self.options(schema)
        rests = [self._rest_of(option, text) for option in (ANY_VALUE if {} in options else options)]
        return el.either(filter(None, rests)) if any(rests) else None

    def _rest_of(self, schema: Json, text: str) -> Json | None:
        if "const" in schema:
            return _rest_of_word([json.dumps(schema["const"], ensure_ascii=False)], text)
        match schema["type"], text[0]:
            case "object", "{":
                return self._rest_of_object(schema, text)
            case "array", "[":
                return self._rest_of_array(schema, text)
            case "string", '"':
                return STRING_REST if _OPEN_STRING.fullmatch(text) else None
            case "integer" | "number", _:
                return el.regex("[0-9]*") if re.fullmatch(r"-?[1-9][0-9]*", text) else None
            case "boolean", _:
                return _rest_of_word(["true", "false"], text)
            case "null", _:
                return _rest_of_word(["null"], text)
        return None

    def _rest_of_object(self, schema: Json, text: str) -> Json | None:
        due = {key: (value, needed) for key, value, needed in self.properties(schema)}
        at = _skip(text, 1)
        if text[at:].rstrip() == "}":
            return None if any(needed for _, needed in due.values()) else BLANKS
        while key := _whole_value(text, at):
            name, at = key
            if not isinstance(name, str) or not (name in due or self._takes_further_keys(schema)):
                return None
            own, _ = due.pop(name, (schema.get("additionalProperties"), False))
            if at == len(text):
                return el.sequence(el.text(":"), BLANKS, self.value(own), self._after_member(schema, due))
            if text[at] != ":":
                return None
            at = _skip(text, at + 1)
            if not (value := _whole_value(text, at)):
                rest = self.rest(own, text[at:])
                return rest and el.sequence(rest, self._after_member(schema, due))
            if value[1] == len(text):
                return self._after_member(schema, due)
            if text[value[1]] != ",":
                return BLANKS if text[value[1] :].strip() == "}" else None
            at = _skip(text, value[1] + 1)
        return self._next_member(schema, due, text[at:], may_close=text.strip() == "{")

    def _next_member(self, schema: Json, due: dict[str, tuple[Any, bool]], begun: str, may_close: bool) -> Json | None:
        """`begun` is what there is of its key."""
        lead = el.NOTHING if begun else BLANKS
        options = [el.sequence(lead, option) for option in self._members_beginning(schema, due, begun)]
        is_any_needed = any(needed for _, needed in due.values())
        if self._takes_further_keys(schema) and not is_any_needed and (not begun or _OPEN_STRING.fullmatch(begun)):
            key = STRING_REST if begun else self.any_key()
            value = self.value(schema.get("additionalProperties"))
            options.append(el.sequence(lead, key, self.sign(":"), value, self._after_member(schema, due)))
        if may_close and not is_any_needed:
            options.append(el.sequence(BLANKS, el.text("}")))
        return el.either(options) if options else None

    def _members_beginning(self, schema: Json, due: dict[str, tuple[Any, bool]], begun: str) -> Iterator[Json]:
        """Each with the rest of its object. Optional ones share that, or the size would be quadratic."""
        optional = []
        for name, (own, needed) in due.items():
            if key_rest := _rest_of_word([json.dumps(name, ensure_ascii=False)], begun):
                member = el.sequence(key_rest, self.sign(":"), self.value(own))
                if needed:
                    others = {other: each for other, each in due.items() if other != name}
                    yield el.sequence(member, self._after_member(schema, others))
                    break
                optional.append((name, member))
        if optional:
            others = {other: each for other, each in due.items() if other != optional[0][0]}
            yield el.sequence(el.either(member for _, member in optional), self._after_member(schema, others))

    def _after_member(self, schema: Json, due: dict[str, tuple[Any, bool]]) -> Json:
        comma = self.sign(",")
        members = [(el.sequence(comma, self._member(key, own)), needed) for key, (own, needed) in due.items()]
        further = [member if needed else el.optional(member) for member, needed in members]
        if self._takes_further_keys(schema):
            value = self.value(schema.get("additionalProperties"))
            further.append(el.any_number(el.sequence(comma, self.any_key(), self.sign(":"), value)))
        return el.sequence(*further, BLANKS, el.text("}"))

    def _takes_further_keys(self, schema: Json) -> bool:
        has_others = schema.get("additionalProperties", False) is not False or "patternProperties" in schema
        return has_others or self.is_open(schema)

    def _member(self, key: str, schema: Any) -> Json:
        return el.sequence(self.key(key), self.sign(":"), self.value(schema))

    def _rest_of_array(self, schema: Json, text: str) -> Json | None:
        items, count, at = schema.get("items"), 1, _skip(text, 1)
        least, most = self.item_counts(schema)
        if text[at:].rstrip() == "]":
            return None if least else BLANKS
        rest: Json | None = None
        while not rest and (item := _whole_value(text, at)):
            if item[1] == len(text):
                rest = el.NOTHING
            elif text[item[1]] == ",":
                count, at = count + 1, _skip(text, item[1] + 1)
            else:
                return BLANKS if text[item[1] :].strip() == "]" else None
        if not (rest := rest or self.rest(items, text[at:])):
            return None
        further = el.repeat(
            el.sequence(self.sign(","), self.value(items)), max(least - count, 0), most and max(most - count, 0)
        )
        rest = el.sequence(rest, further)
        return el.sequence(el.optional(rest) if text.strip() == "[" and not least else rest, BLANKS, el.text("]"))


def _skip(text: str, at: int) -> int:
    blanks = _BLANKS.match(text, at)
    return blanks.end() if blanks else at


def _whole_value(text: str, at: int) -> tuple[Any, int] | None:
    """The value that stands here, and where the next thing after it begins. Digits at the very end may go on."""
    try:
        value, end = _DECODER.raw_decode(text, at)
    except ValueError:
        return None
    return None if end == len(text) and type(value) is int and value else (value, _skip(text, end))


def _rest_of_word(words: list[str], begun: str) -> Json | None:
    return next((el.text(word.removeprefix(begun)) for word in words if word.startswith(begun)), None)
