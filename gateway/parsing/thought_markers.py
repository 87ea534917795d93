"""A thought's markers where the profile has no place for them. At the edge of a block they are layout, not text."""

from gateway.core.markers import MARKER_CHARACTER, Markers
from gateway.parsing.cursor import Cursor, Reader
from gateway.profiles.schema import Profile

_LONGEST_WAIT = 2000  # characters, to see whether an opener is followed by a thought


class ThoughtMarkers:
    def __init__(self, profile: Profile, markers: Markers) -> None:
        states = profile.output.states
        thoughts = [name for name, state in states.items() if state.part == "reasoning"]
        exits = [
            (markers.mark(m).strip(), name, to) for name in states for m, to in states[name].exact_markers().items()
        ]
        openers = {marker for marker, _, to in exits if to in thoughts and _is_tag(marker)}
        labelled = {marker for marker in openers if MARKER_CHARACTER.match(marker) and marker[1:].isalpha()}
        self.state = thoughts[0] if thoughts else ""
        self.openers = sorted(openers | {marker[0] for marker in labelled}, key=len, reverse=True)
        self.closers = [marker for marker, name, _ in exits if name in thoughts and _is_tag(marker)]
        self.labels = [marker[1:] + "\n" for marker in labelled]  # what is left when the token is lost
        self.first_characters = {marker[0] for marker in (*self.openers, *self.closers, *self.labels)}

    def closes_soon(self, cursor: Cursor) -> Reader[bool | None]:
        """Whether a closer comes before the model ends its turn; None if that takes too long to see."""
        for _ in range(_LONGEST_WAIT):
            if not (yield from cursor.peek()):
                return None if cursor.cut else False
            if (yield from cursor.one_of(self.closers)):
                return True
            cursor.take()
        return None


def _is_tag(marker: str) -> bool:
    """A plain word that serves as a marker is too likely to be meant as a word."""
    return bool(MARKER_CHARACTER.search(marker)) or marker.endswith((">", "]", "▷"))
