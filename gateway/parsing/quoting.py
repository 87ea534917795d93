"""Code fences and spans. A call or a marker that one of them closes around is only shown, and has no effect."""

import re

from gateway.parsing.cursor import Cursor, Reader, Sink, first_characters

QUOTE_SIGNS = ("`", "~")
_RUNS = {sign: re.compile(f"{sign}*") for sign in QUOTE_SIGNS}
_SHORTEST_FENCE = 3
_ON_THE_LINE = re.compile("[^`\n]*")


class Quoting:
    def __init__(self, cursor: Cursor) -> None:
        self.opener = ""  # of the fence or span that is open
        self.shows_a_thought = False  # it holds a thought's opener
        self._cursor = cursor

    @property
    def in_span(self) -> bool:
        """A span ends with its line at the latest."""
        return 0 < len(self.opener) < _SHORTEST_FENCE

    def take(self, write: Sink) -> Reader[None]:
        """Write the next character, or all of a run of quote signs."""
        cursor = self._cursor
        character = yield from cursor.peek()
        if character not in QUOTE_SIGNS:
            if character == "\n" and self.in_span:
                self.opener = ""
            write(cursor.take())
            return
        run = yield from cursor.run(_RUNS[character])
        write(run)
        if self.opener and self._closes(run):
            self.opener = ""
        elif (len(run) >= _SHORTEST_FENCE and (self.in_span or not self.opener)) or (
            character == "`" and not self.opener
        ):
            self.opener, self.shows_a_thought = run, False

    def encloses_marker(self, markers: list[str]) -> Reader[bool]:
        """Whether the marker ahead is within the quote. A thought may well end in one that it left open."""
        cursor = self._cursor
        if not (yield from cursor.one_of(markers)):
            return False
        if not self.in_span:
            is_in_string = (yield from cursor.peek()) in ("'", '"')
            return (self.shows_a_thought or is_in_string) and (yield from self.find_closer([]))
        text = yield from cursor.run(_ON_THE_LINE)
        # After a blank or before a word, a backtick opens a span of the answer.
        if text.endswith((" ", "(")) or (yield from cursor.run(_RUNS["`"])) != self.opener:
            return False
        return not (yield from cursor.peek()).isalnum()

    def find_closer(self, limits: list[str]) -> Reader[bool]:
        """Read up to the closer, if it comes before any of the markers that end the text."""
        cursor, sign = self._cursor, self.opener[0]
        stops = first_characters([sign, *limits, *("\n" if self.in_span else "")])
        while (yield from cursor.scan(stops, len)):
            character = yield from cursor.peek()
            if character == sign:
                run = yield from cursor.run(_RUNS[sign])
                if self._closes(run):
                    # Before a word it opens the next piece of code, so the first was never closed.
                    is_closer = not (yield from cursor.peek()).isalnum()
                    cursor.give_back(len(run))
                    return is_closer
            elif (character == "\n" and self.in_span) or (yield from cursor.any_ahead(*[[m] for m in limits])):
                return False
            else:
                cursor.take()
        return False

    def _closes(self, run: str) -> bool:
        return run == self.opener if self.in_span else run.startswith(self.opener)
