"""What an argument syntax must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from gateway.core.grammar import Literals
from gateway.core.markers import Markers
from gateway.core.turn import Json
from gateway.parsing.cursor import Cursor, Reader, Sink
from gateway.parsing.syntax import CallSyntax, Words
from gateway.profiles.schema import Calls


class ArgumentReader(ABC):
    """Turns arguments into JSON text as they arrive."""

    def __init__(self, cursor: Cursor, syntax: CallSyntax, markers: Markers) -> None:
        self.cursor = cursor
        self.syntax = syntax
        self.markers = markers

    def begins(self, closer: Words) -> Reader[bool]:
        """Whether arguments follow. Only then does the call count."""
        return self.cursor.words(["{"])

    @abstractmethod
    def read(self, sink: Sink, parameters: Json | None, closer: Words) -> Reader[bool]:
        """Hand the arguments to the sink, and say whether they were whole. `closer` is what ends the call."""

    def any_ahead(self, *options: Words) -> Reader[bool]:
        for words in options:
            if words and (yield from self.cursor.attempt(self.cursor.words(words), consume=False)):
                return True
        return False

    def at_end(self) -> Reader[bool]:
        yield from self.cursor.blanks()
        return not (yield from self.cursor.peek())


@dataclass(frozen=True, slots=True)
class ArgumentSyntax:
    reader: type[ArgumentReader]
    write: Callable[[Json, Calls], str]  # a past call's arguments, for a template that leaves calls out
    grammar: Callable[[Json | None, Calls, Literals], Json]  # for a tool's schema, or with None for any arguments
