from abc import ABC, abstractmethod

from gateway.core.markers import Markers
from gateway.core.turn import Json
from gateway.parsing.cursor import Cursor, Reader, Sink
from gateway.parsing.syntax import CallSyntax, Words


class ArgumentDecoder(ABC):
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
