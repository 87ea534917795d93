"""The pieces of a structural tag."""

from collections.abc import Iterable
from typing import Any

from gateway.core.markers import MARKER_CHARACTER, Markers
from gateway.core.schemas import map_subschemas
from gateway.core.turn import Json

NOTHING: Json = {"type": "const_string", "value": ""}
ANY_TOKEN: Json = {"type": "exclude_token", "exclude_tokens": []}
NEVER = "never ::= [^\\u0000-\\U0010ffff] never"
# In a row, between the parts of JSON. A model that is barred from what it wanted would write them without end.
MOST_BLANKS = 32


def text(value: str) -> Json:
    return {"type": "const_string", "value": value}


def regex(pattern: str) -> Json:
    return {"type": "regex", "pattern": pattern}


def json_value(schema: Json | bool) -> Json:
    return {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": _blanks_for(schema)}


def _blanks_for(schema: Any, blanks: int = 8) -> int:
    """Enough to indent each level by four."""
    if not isinstance(schema, dict) or "$ref" in schema or blanks >= MOST_BLANKS:
        return MOST_BLANKS
    inner: list[Any] = []
    map_subschemas(schema, inner.append)
    inner = [each for each in inner if each is not False]
    if inner:
        return max(_blanks_for(each, blanks + 4) for each in inner)
    is_scalar = "const" in schema or "enum" in schema or schema.get("type") not in (None, "object", "array")
    return blanks if is_scalar else MOST_BLANKS


def part_of_schema(schema: Json) -> Json:
    """JSON for a schema that may refer to the rest of its root. It must go through `compact`."""
    return {"type": "part_of_schema", "schema": schema}


def token(token_id: int) -> Json:
    return {"type": "grammar", "grammar": f"root ::= {token_rule(token_id)}\n{NEVER}"}


def token_rule(token_id: int) -> str:
    """xgrammar 0.2.8 caches masks by a rule's shape, without its token ids, so the plain `token` element gets
    another token's mask and vLLM fails the request. A branch that nothing can take puts the id into the shape.
    """
    return f'Token({token_id}) | never "{token_id}"'


def sequence(*elements: Json) -> Json:
    kept = [element for element in elements if element != NOTHING]
    return {"type": "sequence", "elements": kept} if len(kept) > 1 else kept[0] if kept else NOTHING


def either(elements: Iterable[Json]) -> Json:
    options = list(elements)
    return options[0] if len(options) == 1 else {"type": "or", "elements": options}


def optional(element: Json) -> Json:
    return element if element == NOTHING else {"type": "optional", "content": element}


def any_number(element: Json) -> Json:
    return {"type": "star", "content": element}


def repeat(element: Json, least: int, most: int | None) -> Json:
    if most == 0:
        return NOTHING
    return {"type": "repeat", "min": least, "max": -1 if most is None else most, "content": element}


def one_or_more(element: Json, separator: Json) -> Json:
    return sequence(element, any_number(sequence(separator, element)))


def in_order(members: list[tuple[Json, bool]], separator: Json) -> Json:
    """Members with separators between them. Each comes with whether it is required."""
    first_needed = next((n for n, (_, needed) in enumerate(members) if needed), None)
    if first_needed is None:
        return optional(one_or_more(either(member for member, _ in members), separator)) if members else NOTHING
    before = [optional(sequence(member, separator)) for member, _ in members[:first_needed]]
    after = [(sequence(separator, member), needed) for member, needed in members[first_needed + 1 :]]
    return sequence(*before, members[first_needed][0], *(m if needed else optional(m) for m, needed in after))


def any_order(members: list[tuple[Json, bool]], separator: Json) -> Json:
    """The same with the optional ones anywhere, so that none is lost for coming late.

    A grammar of this size cannot remember what it has had: required ones keep their order, and the others may repeat.
    """
    required, others = ([member for member, needed in members if needed is kind] for kind in (True, False))
    if not others:
        return in_order(members, separator)
    other, most = either(others), len(others)
    if not required:
        return optional(sequence(other, repeat(sequence(separator, other), 0, most - 1)))
    before, after = repeat(sequence(other, separator), 0, most), repeat(sequence(separator, other), 0, most)
    return sequence(before, required[0], after, *(sequence(separator, member, after) for member in required[1:]))


class Literals:
    """A profile's literals. A marker must be named by id, or vLLM lets the model spell it in ordinary tokens."""

    def __init__(self, markers: Markers) -> None:
        self._markers = markers

    def exactly(self, literal: str) -> Json:
        elements, done = [], 0
        marked = self._markers.mark(literal)
        for match in MARKER_CHARACTER.finditer(marked):
            elements += [text(marked[done : match.start()]), token(self._markers.ids[match[0]])]
            done = match.end()
        return sequence(*elements, text(marked[done:]))

    def any_tokens_but(self, *literals: str) -> Json:
        """As `anything_but`. Where all begin with a control token, though, the model may spell them in others."""
        firsts = {self._markers.mark(literal)[:1] for literal in literals}
        if not (firsts and firsts <= self._markers.ids.keys()):
            return self.anything_but(*literals)
        ids = ", ".join(sorted(str(self._markers.ids[first]) for first in firsts))
        # See `token_rule` for the second branch.
        return {"type": "grammar", "grammar": f'root ::= one*\none ::= ExcludeToken({ids}) | never "{ids}"\n{NEVER}'}

    def anything_but(self, *literals: str) -> Json:
        """Free text in which none of the literals begins."""
        marked = [self._markers.mark(literal.strip()) for literal in literals if literal.strip()]
        starts = {
            item[0] if MARKER_CHARACTER.match(item) else MARKER_CHARACTER.split(item)[0].strip() for item in marked
        }
        return {"type": "any_text", "excludes": sorted(map(self._markers.spell, starts))}
