"""Reading text that is still arriving.

A reader is a generator that yields whenever it needs more text. What it finds therefore cannot depend on
where the text was cut into pieces.
"""

import re
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
Reader = Generator[None, None, T]
Sink = Callable[[str], object]

_BLANKS = re.compile(r"[ \t\r\n]*")
_NOT_BLANK = re.compile(r"[^ \t\r\n]")
NO_STOPS = re.compile(r"\A(?!)")
_WORDS = re.compile("[\ud800-\udfff]|[^\\s\ud800-\udfff]+")
_LONGEST_RUN = 256  # of a name or of blanks in a structure; more is not structure, and must not be held back
_MOST_READINGS = 16  # of each character, on average


def words_of(literal: str) -> tuple[str, ...]:
    """The pieces of a literal between which a model may write other blanks than its template does."""
    return tuple(_WORDS.findall(literal))


def first_characters(literals: Iterable[str]) -> re.Pattern[str]:
    characters = "".join(sorted({re.escape(literal[0]) for literal in literals}))
    return re.compile(f"[{characters}]") if characters else NO_STOPS


def start_unlike(literals: Iterable[str]) -> re.Pattern[str]:
    """Matches where none of the literals can follow, with or without blanks before it."""
    unlike = f"(?!{first_characters(literals).pattern})"
    return re.compile(rf"(?:{unlike}[ \t\r\n]){{0,{_LONGEST_RUN}}}+{unlike}\S")


class Cursor:
    def __init__(self) -> None:
        self.text = ""
        self.position = 0
        self.ended = False
        self.cut = False  # ended by a limit, not by the model
        self.ended_in_literal = False  # the output ended within a literal
        self._attempts = 0
        self._attempted_from = 0  # by the outermost
        self._commits = 0
        self._dropped = 0
        self._reread = 0
        self._furthest = 0
        self._scanning: tuple[re.Pattern[str], Sink] | None = None

    def feed(self, text: str) -> bool:
        """Whether the reader needs to go on. Most text only carries a scan on, and is spared the way there."""
        if self._attempts:
            # With no other reference to it, a string grows in place.
            held, self.text = self.text, ""
            held += text
            self.text = held
        elif self.carry_on(text):
            return False
        else:
            self._dropped += self.position
            self.text = self.text[self.position :] + text
            self.position = 0
        return True

    def carry_on(self, text: str) -> bool:
        """Take the text if all of it only carries a scan on. Else do nothing."""
        scanning = self._scanning
        if not scanning or self._attempts or scanning[0].search(text):
            return False
        if text:
            self._dropped += len(text)
            scanning[1](text)
        return True

    @property
    def rest(self) -> str:
        """The start of what is left: enough to compare with any marker."""
        return self.text[self.position : self.position + 2 * _LONGEST_RUN]

    @property
    def next_character(self) -> str:
        """For a caller that knows it to be there."""
        return self.text[self.position]

    @property
    def overworked(self) -> bool:
        """Whether so much has been read in vain that more attempts would take quadratic time."""
        return self._reread > _MOST_READINGS * (max(self._dropped + self.position, self._furthest) + _LONGEST_RUN * 4)

    @property
    def settled(self) -> bool:
        """Whether no text is waiting to be recognised."""
        return not self._attempts and self.position == len(self.text)

    @property
    def fed(self) -> int:
        """How many characters it has had."""
        return self._dropped + len(self.text)

    @property
    def settled_up_to(self) -> int:
        """How many of them no reader will go back to."""
        return self._dropped + (self._attempted_from if self._attempts else self.position)

    def take(self, count: int = 1) -> str:
        """The next characters, which the caller knows to be there."""
        self.position += count
        return self.text[self.position - count : self.position]

    def attempt(self, reader: Reader[T], *, consume: bool = True) -> Reader[T]:
        """Run a reader, and go back when it finds nothing."""
        start, commits = self.position, self._commits
        if not self._attempts:
            self._attempted_from = start
        self._attempts += 1
        found = yield from reader
        if commits == self._commits:
            self._attempts -= 1
            if not (found and consume):
                self.give_back(self.position - start)
        return found

    def ahead(self, reader: Reader[T]) -> Reader[T]:
        """Run a reader, and go back whatever it finds."""
        return self.attempt(reader, consume=False)

    def ahead_until(self, reader: Reader[T], gives_up: Callable[[], bool]) -> Reader[T | None]:
        """The same, but the wait for more text can be called off."""
        start, attempts = self.position, self._attempts
        looking = self.ahead(reader)
        try:
            next(looking)
            while not gives_up():
                yield
                next(looking)
        except StopIteration as end:
            found: T = end.value
            return found
        looking.close()
        self._attempts, self._scanning = attempts, None
        self.give_back(self.position - start)
        return None

    def give_back(self, count: int) -> None:
        """Unread characters of the last `run`, or of a running attempt."""
        if count:
            self._furthest = max(self._furthest, self._dropped + self.position)
            self._reread += count
            self.position -= count

    def commit(self) -> None:
        """No running attempt will go back, so what has been read can be let go."""
        self._attempts = 0
        self._commits += 1

    def peek(self) -> Reader[str]:
        """The next character; empty at the end."""
        while self.position == len(self.text) and not self.ended:
            yield
        return self.text[self.position : self.position + 1]

    def literal(self, wanted: str) -> Reader[bool]:
        while not self.text.startswith(wanted, self.position):
            if not wanted.startswith(self.text[self.position : self.position + len(wanted)]):
                return False
            if self.ended:
                self.ended_in_literal = True
                return False
            yield
        self.position += len(wanted)
        return True

    def run(self, characters: re.Pattern[str]) -> Reader[str]:
        """Read as far as a pattern of the form `[...]*` reaches."""
        while True:
            match = characters.match(self.text, self.position, self.position + _LONGEST_RUN)
            assert match
            if match.end() < len(self.text) or self.ended:
                self.position = match.end()
                return match[0]
            yield

    def blanks(self) -> Reader[str]:
        return self.run(_BLANKS)

    def all_blanks(self) -> Reader[str]:
        return self.text_before(_NOT_BLANK)

    def text_before(self, stops: re.Pattern[str]) -> Reader[str]:
        pieces: list[str] = []
        yield from self.scan(stops, pieces.append)
        return "".join(pieces)

    def one_of(self, literals: Iterable[str]) -> Reader[str]:
        for literal in literals:
            if (yield from self.literal(literal)):
                return literal
        return ""

    def any_ahead(self, *options: Sequence[str]) -> Reader[bool]:
        """Whether any of these rows of words comes next."""
        for words in options:
            if words and (yield from self.ahead(self.words(words))):
                return True
        return False

    def at_end(self) -> Reader[bool]:
        """Whether nothing but blanks is left. If so, they are read."""
        return self.attempt(self._blanks_to_the_end())

    def _blanks_to_the_end(self) -> Reader[bool]:
        yield from self.blanks()
        return not (yield from self.peek())

    def words(self, wanted: Sequence[str]) -> Reader[bool]:
        """Read the words, each after any blanks. Use it within `attempt`, or where failure is final."""
        for word in wanted:
            yield from self.blanks()
            if not (yield from self.literal(word)):
                return False
        return True

    def closing_words(self, wanted: Sequence[str]) -> Reader[None]:
        """Read those of the words that are there, and a last one that the end of the output cut short."""
        for word in wanted:
            self.ended_in_literal = False
            if not (yield from self.attempt(self.words([word]))) and self.ended_in_literal:
                self.position = len(self.text)

    def scan(self, stops: re.Pattern[str], sink: Sink) -> Reader[bool]:
        """Hand text to the sink up to one of the stop characters. False at the end of the output."""
        while True:
            start = self.position
            match = stops.search(self.text, start)
            self.position = end = match.start() if match else len(self.text)
            if end > start:
                sink(self.text[start:end])
            if match:
                return True
            if self.ended:
                return False
            self._scanning = stops, sink
            yield
            self._scanning = None
