"""Reading what stands before a tagged value. Where that is damaged, the schema's keys show the way."""

import re

from gateway.parsing.arguments.literals import PLAIN_KEY
from gateway.parsing.cursor import Cursor, Reader
from gateway.parsing.loose import Spell, loose_words, stump
from gateway.parsing.syntax import CallSyntax, Words
from gateway.profiles.forms import is_punctuation

_KEY = re.compile('[^<>"\n\ud800-\udfff]*')
_TYPE = re.compile(r"[\w.-]*")
_BEFORE_KEY = re.compile("[ =\"']*")
_SPACES = re.compile(" *")
_QUOTE = re.compile("[\"']?")

Head = dict[str, str]  # the key, perhaps the type, and any word of its markup that it `lacks`


class TagHeads:
    """Of one call."""

    def __init__(self, cursor: Cursor, syntax: CallSyntax, spell: Spell, declared_keys: set[str]) -> None:
        self.keys_to_come = set(declared_keys)
        self._cursor = cursor
        self._syntax = syntax
        self._spell = spell

    def exact(self) -> Reader[Head]:
        if not (yield from self._cursor.words(self._syntax.before_key)):
            return {}
        head = {}
        for slot, words in self._syntax.head_slots:
            head[slot] = (yield from self._cursor.run(_KEY if slot == "key" else _TYPE)).strip()
            if not (yield from self._cursor.words(words)):
                return {}
        has_attribute = "=" in head["key"] and head["key"].partition(" ")[0] in self.keys_to_come
        return head if head["key"] and not has_attribute else {}

    def again(self, head: Head) -> Reader[bool]:
        """The whole head once more, or its last word where no value would begin like that."""
        cursor, last = self._cursor, self._syntax.head_slots[-1][1][-1:]
        if (yield from cursor.attempt(self.is_of(head["key"]))):
            return True
        if not (last and (yield from cursor.literal(last[0]))):
            return False
        return not is_punctuation(last[0]) or (self._syntax.newline_before_value and (yield from cursor.peek()) == "\n")

    def is_of(self, key: str) -> Reader[bool]:
        return (yield from self.exact()).get("key") == key

    def damaged(self) -> Reader[Head]:
        if not self.keys_to_come:
            return {}
        head = yield from self._cursor.attempt(self._loose_head(allows_stumps=False))
        return head or (yield from self._loose_head(allows_stumps=True))

    def _loose_head(self, allows_stumps: bool) -> Reader[Head]:
        """It needs a declared key, and some of the markup around that."""
        cursor, syntax = self._cursor, self._syntax
        spell = self._spell if allows_stumps else None
        if allows_stumps and not (yield from cursor.ahead(stump(cursor, self._spell(syntax.before_key[0])))):
            yield from cursor.attempt(cursor.words([self._spell(syntax.before_key[0])[0]]))
        before = yield from loose_words(cursor, syntax.before_key, spell)
        yield from cursor.blanks()
        is_marked = bool(before.whole or before.stumps)
        is_replaced = not is_marked and (yield from cursor.one_of(syntax.opening_tags))
        yield from cursor.attempt(cursor.words(["name", "="]))
        yield from cursor.run(_BEFORE_KEY)
        head = {"key": (yield from cursor.run(PLAIN_KEY))}
        if head["key"] not in self.keys_to_come:
            return {}
        if is_replaced:
            head["lacks"] = syntax.before_key[0]
        for slot, words in syntax.head_slots:
            if slot != "key":
                head[slot] = yield from cursor.run(_TYPE)
            elif not (words and words[0].startswith('"')):
                yield from cursor.attempt(cursor.literal('"'))
            if len(syntax.head_slots) == 1 and (typed := (yield from cursor.attempt(self._type_attribute(words)))):
                return head | typed if is_marked else {}
            after = yield from loose_words(cursor, words[:-1], spell)
            if (yield from cursor.attempt(cursor.words(words[-1:]))):
                is_marked = True
            elif not (yield from self._does_without(words[-1])):
                return {}
            elif (yield from cursor.peek()) != "\n":
                head["lacks"] = words[-1]
            is_marked = is_marked or bool(after.whole)
        return head if is_marked else {}

    def _type_attribute(self, words: Words) -> Reader[Head]:
        """As other families write one after the key, and then the rest of the head. Any other may hold the value."""
        cursor = self._cursor
        yield from cursor.run(_QUOTE)
        yield from cursor.run(_SPACES)
        if not (attribute := (yield from cursor.one_of(["string=", "type="]))):
            return {}
        yield from cursor.run(_QUOTE)
        is_string = attribute + (yield from cursor.run(_TYPE)) in ("string=true", "type=string")
        yield from cursor.run(_QUOTE)
        if not (words and (yield from cursor.words([words[0].lstrip('"'), *words[1:]]))):
            return {}
        return {"type": self._syntax.spec.type_name("string") if is_string else ""}

    def _does_without(self, word: str) -> Reader[bool]:
        """Whether the value's beginning is clear, though the word before it is missing or lacks its last letter."""
        cursor, spelled = self._cursor, self._spell(word)
        stem = cursor.literal(spelled[:-1]) if is_punctuation(word) else cursor.words([spelled[:-1]])
        if len(spelled) > 1 and (yield from cursor.attempt(stem)):
            return (yield from cursor.peek()) != spelled[-1]
        if is_punctuation(word):
            return self._syntax.newline_before_value and (yield from cursor.peek()) == "\n"
        if self._syntax.newline_after_key:
            yield from cursor.literal("\n")
        return (yield from cursor.peek()) not in (spelled[0], "\n")
