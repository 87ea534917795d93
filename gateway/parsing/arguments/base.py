"""What an argument syntax must provide."""

from abc import ABC, abstractmethod

from gateway.core.markers import Markers
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.writer import ArgumentWriter
from gateway.parsing.cursor import Cursor, Reader
from gateway.parsing.loose import loose_words, stray_closers
from gateway.parsing.syntax import CallSyntax, Words
from gateway.profiles.forms import is_punctuation


class ArgumentReader(ABC):
    """Tells the writer of arguments what they hold, as they arrive."""

    brackets = "{}"  # around the arguments
    escapes_text = False  # if not, a value that shows a call's markup can seem to end there

    def __init__(self, cursor: Cursor, syntax: CallSyntax, markers: Markers, out: ArgumentWriter) -> None:
        self.cursor = cursor
        self.syntax = syntax
        self.markers = markers
        self.out = out
        # For syntaxes with braces: how many `read` left open, and whether one brace more or less would move a member.
        self.open_braces = 0
        self.nesting_in_doubt = False

    def begins(self, expected: Expected, closer: Words) -> Reader[bool]:
        """Whether arguments follow. Only then does the call count."""
        return self.cursor.words(["{"])

    @abstractmethod
    def read(self, expected: Expected, closer: Words) -> Reader[bool]:
        """Whether the arguments were whole. `closer` is what ends the call."""

    def endings(self, closer: Words) -> list[Words]:
        """What the arguments that were just read end with. It has no business after the call."""
        return [(self.brackets[1], *(closer or self.syntax.end))]

    def arguments_end(self, closer: Words) -> Reader[bool]:
        """For syntaxes whose arguments have no closer of their own."""
        cursor = self.cursor
        if (yield from cursor.any_ahead(*self.syntax.tags_in(closer))) or (yield from self.closer_follows(closer)):
            return True
        return (yield from cursor.at_end()) and not cursor.cut

    def closer_follows(self, closer: Words) -> Reader[bool]:
        """Whether the call ends here though its closer is damaged or missing, or its form has none."""
        if not closer:
            separator = self.syntax.separator
            return not is_punctuation("".join(separator)) and (yield from self.cursor.any_ahead(separator))
        return (yield from self.cursor.any_ahead(*self.syntax.followers)) or (
            yield from self.cursor.ahead(self._damaged_call_closer(closer))
        )

    def nothing_but_calls_follow(self) -> Reader[bool]:
        cursor = self.cursor
        return (yield from cursor.any_ahead(*self.syntax.followers)) or (
            (yield from cursor.at_end()) and not cursor.cut
        )

    def _damaged_call_closer(self, closer: Words) -> Reader[bool]:
        known = [self.syntax.after_value, *self.syntax.tags_in(closer), *self.syntax.followers]
        yield from stray_closers(self.cursor, known)
        fit = yield from loose_words(self.cursor, closer, self.markers.spell)
        if fit.whole:
            return (yield from self.nothing_but_calls_follow())
        # At the very end, the stump of a closer may as well be that of another key's tag.
        return fit.stumps > 0 and (yield from self.cursor.any_ahead(*self.syntax.followers))
