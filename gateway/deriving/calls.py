"""The form of a call, and what stands around one call and between two."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from gateway.core.turn import Json
from gateway.deriving.arguments import Guess, guess_arguments
from gateway.deriving.frame import Frame
from gateway.deriving.sampler import CALL, NAME, OTHER_CALL, OTHER_NAME, Said
from gateway.deriving.units import Units, after, before
from gateway.profiles.forms import object_keys

_SLOT = re.compile(r"\{(?:name|arguments|object|id|index)\}")
_COUNT = re.compile(r"(?<![^\W_])[012](?![^\W_])")


@dataclass(frozen=True, slots=True)
class Written:
    """A turn with calls, in pieces."""

    head: str
    core: str  # of one call, from its first slot to its last
    between: str | None  # two cores
    rest: str
    layout: str = ""  # of the JSON object that is the core


class CallForm:
    """One guess at how the template writes calls."""

    def __init__(self, frame: Frame, mode: Json, guess: Guess, end_tokens: Collection[str]) -> None:
        self._frame = frame
        self._guess = guess
        two = frame.turn(Said(calls=[CALL, OTHER_CALL]), mode) or ""
        self._counts = self._has_counter(two)
        self.one = self.pieces(Said(calls=[CALL]), mode)
        found = self.pieces(Said(calls=[CALL, OTHER_CALL]), mode)
        between = found.between if found else None
        # A template that gives each call a turn of its own was made for a model that stops after one.
        self.between = None if between is None or any(token in between for token in end_tokens) else between
        if self.one and found and self.between is not None and after(self.one.rest, found.rest):
            self.one = replace(self.one, rest=found.rest)  # some templates close only a row of several

    def pieces(self, said: Said, mode: Json) -> Written | None:
        text, count = self._guess.pattern.subn("{arguments}", self._slotted(self._frame.turn(said, mode) or ""))
        if count != len(said.calls):
            return None
        if self._counts:
            text = self._with_index_slots(text)
        text, layout = _with_object_slots(text)
        slots = list(_SLOT.finditer(text))
        last = slots[len(slots) // count - 1]
        between = text[last.end() : slots[len(slots) // count].start()] if count > 1 else None
        return Written(
            text[: slots[0].start()], text[slots[0].start() : last.end()], between, text[slots[-1].end() :], layout
        )

    def spec(self, one: Written, opener: str, closer: str) -> Json:
        """The profile's `calls`, given all that stands before the first core and after the last."""
        spec: Json = self._guess.spec | _object_spec(one.layout) | {"parallel": self.between is not None}
        in_array = one.core == "{object}" and opener.rstrip().endswith("[") and closer.lstrip().startswith("]")
        if in_array and (self.between is None or self.between.strip() == ","):
            return spec | {"forms": [opener.rstrip()[:-1] + "{objects}" + closer.lstrip()[1:]]}
        if self.between is None:
            return spec | {"forms": [opener + one.core + closer]}
        units = self._frame.units
        own_closer = _own_closer(self.between, closer, units)
        rest = self.between[len(own_closer) :]
        own_opener = units.common_end(rest, opener)
        begin, end = before(own_opener, opener) or "", after(own_closer, closer) or ""
        if not begin.strip():
            begin, own_opener = "", opener
        separator = before(own_opener, rest) or ""
        return spec | {
            "begin": begin,
            "forms": [own_opener + one.core + own_closer],
            "separator": separator,
            "end": end,
        }

    def _slotted(self, text: str) -> str:
        shape = self._frame.sampler.shape
        for index, name in enumerate([NAME, OTHER_NAME]):
            slots = shape.ids if "{name}" in shape.ids else "{id}"
            text = text.replace(shape.call_id(name, index), slots).replace(name, "{name}")
        return text

    def _has_counter(self, two_calls: str) -> bool:
        digits = _COUNT.findall(self._frame.units.marker.sub(" ", self._slotted(two_calls)))
        return len(set(digits)) == 2 and digits == sorted(digits)

    def _with_index_slots(self, text: str) -> str:
        pattern = f"{self._frame.units.marker.pattern}|({_COUNT.pattern})"
        return re.sub(pattern, lambda match: "{index}" if match[1] else match[0], text)


def guess_forms(frame: Frame, mode: Json, end_tokens: Collection[str]) -> Iterator[CallForm]:
    def write(arguments: Json) -> str:
        return frame.turn(Said(calls=[(NAME, arguments)]), mode) or ""

    for guess in guess_arguments(write, frame.units):
        yield CallForm(frame, mode, guess, end_tokens)


def _own_closer(between: str, closer: str, units: Units) -> str:
    own = units.common_start(between, closer)
    while units.reaches_into_tag(own):
        own = own[: units.spans(own)[-1].start()].rstrip()
    return own


def _with_object_slots(text: str) -> tuple[str, str]:
    """With {object} for each flat JSON object that holds a name and arguments; and their layout."""
    for match in re.finditer(rf"\{{(?:[^{{}}]|{_SLOT.pattern})*\}}", text):
        is_member = re.search(r'":\s*$', text[: match.start()])
        try:
            object_keys(match[0])
        except ValueError:
            continue
        if not is_member:
            return text.replace(match[0], "{object}"), match[0]
    return text, ""


def _object_spec(layout: str) -> Json:
    if not layout:
        return {}
    key = object_keys(layout).arguments
    if "".join(layout.split()) == f'{{"name":"{{name}}",{json.dumps(key)}:{{arguments}}}}':
        return {"arguments_key": key}
    return {"object": re.sub(r"\s*\n\s*", "", re.sub(r",\s*\n\s*", ", ", layout))}
