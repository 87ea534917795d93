"""Writing a grammar as JSON, within a limit."""

import json
from collections.abc import Callable, Hashable
from typing import cast

import orjson

from gateway import exact_json
from gateway.core.turn import Json, Turn
from gateway.grammar import elements as el
from gateway.grammar.demands import check_size

_LARGEST_GRAMMAR = 16 * 2**20


class Parts:
    """Of one turn's grammars."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._parts: dict[Hashable, Json] = {}
        self._written_bytes = 0

    def once(self, key: Hashable, build: Callable[[], Json]) -> Json:
        """An element that may be large, built and written as JSON only once."""
        if key not in self._parts:
            element = build()
            if element != el.NOTHING:
                written = json.dumps(element, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
                self._written_bytes += len(written)
                check_size(self._turn, "The grammar for the schemas", self._written_bytes, _LARGEST_GRAMMAR)
                element = cast(Json, orjson.Fragment(written))
            self._parts[key] = element
        return self._parts[key]

    def structural_tag(self, element: Json) -> Json:
        written = exact_json.dumps({"type": "structural_tag", "format": element})
        check_size(self._turn, "The grammar for the schemas", len(written), _LARGEST_GRAMMAR)
        return {"structural_tag": written.decode()}
