"""The pieces of a structural tag."""

from collections.abc import Iterable

from gateway.core.markers import MARKER_CHARACTER, Markers
from gateway.core.turn import Json

NOTHING: Json = {"type": "const_string", "value": ""}


def text(value: str) -> Json:
    return {"type": "const_string", "value": value}


def regex(pattern: str) -> Json:
    return {"type": "regex", "pattern": pattern}


def json_value(schema: Json | bool) -> Json:
    return {"type": "json_schema", "json_schema": schema}


def token(token_id: int) -> Json:
    """xgrammar 0.2.8 caches masks by a rule's shape, without its token ids, so the plain `token` element gets
    another token's mask and vLLM fails the request. A branch that nothing can take puts the id into the shape.
    """
    rules = f'root ::= Token({token_id}) | never "{token_id}"\nnever ::= [^\\u0000-\\U0010ffff] never'
    return {"type": "grammar", "grammar": rules}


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

    def anything_but(self, *literals: str) -> Json:
        """Free text in which none of the literals begins."""
        marked = [self._markers.mark(literal.strip()) for literal in literals if literal.strip()]
        starts = {
            item[0] if MARKER_CHARACTER.match(item) else MARKER_CHARACTER.split(item)[0].strip() for item in marked
        }
        return {"type": "any_text", "excludes": sorted(map(self._markers.spell, starts))}
