"""A call's arguments as a tool_use block's `input`, which must be a JSON object whatever the model wrote.

The SDKs parse the streamed text after every piece and raise on a fault, so a piece goes out only once it is
known to continue an object. What has gone out cannot be taken back, but a key that comes again replaces its value.
"""

import json
import re

import orjson

from gateway.core.schemas import property_types
from gateway.core.turn import Json

_STRING_TEXT = re.compile(
    r'(?:[^"\\\x00-\x1f]+|\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}'
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})*+"
)
# A number or a literal is known only by what follows it.
_TOKEN = re.compile(
    r'[ \t\r\n]+|[{}\[\]:,"]|(?:true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)(?=[ \t\r\n,}\]])'
)
# Well within what the SDKs' parsers take.
_LONGEST_TOKEN = 1000
_DEEPEST = 100
# By what is expected next: the least that makes a whole member of it.
_FILLERS = {"key": '"":null', "colon": ":null", "value": "null"}


class ToolInput:
    def __init__(self, parameters: Json | None = None) -> None:
        self._parameters = parameters or {}
        self._pieces: list[str] = []
        self._sent: list[str] = []
        self._held = ""
        self._closers = ""  # of the open containers, the innermost first
        self._expected = "object"
        self._in_string = False
        self._stuck = False

    def feed(self, piece: str) -> str:
        """What can be sent now. The last brace waits for `finish`."""
        self._pieces.append(piece)
        if self._stuck:
            return ""
        text, at = self._held + piece, 0
        if self._expected == "object":
            text = text.lstrip()  # blanks alone do not parse
        while at < len(text):
            if self._in_string:
                match = _STRING_TEXT.match(text, at)
                at = match.end() if match else at
                if not text.startswith('"', at):
                    break
                self._in_string, at = False, at + 1
            elif (match := _TOKEN.match(text, at)) and len(match[0]) <= _LONGEST_TOKEN and self._step(match[0]):
                at = match.end()
            else:
                break
        self._held = text[at:]
        self._stuck = len(self._held) > _LONGEST_TOKEN
        self._sent.append(text[:at])
        return text[:at]

    def finish(self, *, complete: bool) -> str:
        """The rest. A cut or broken call has each of its values withdrawn, so that no client can run it."""
        if self._is_whole():
            return "}"
        if complete and not "".join(self._pieces).strip():
            return "{}"
        members = orjson.dumps(self._refusal()).decode()[1:]
        if self._expected == "object":
            return "{" + members
        if self._closers == "}" and self._expected in ("first_key", "key"):
            return members
        return self._member_ending() + "," + members

    def whole(self, text: str, *, complete: bool) -> bytes:
        """What a client makes of the stream, with no key twice."""
        streamed = self.feed(text) + self.finish(complete=complete)
        return streamed.encode() if self._is_whole() else orjson.dumps(_members(streamed))

    def _is_whole(self) -> bool:
        return self._held.strip() == "}" and self._closers == "}" and self._expected in ("first_key", "comma")

    def _member_ending(self) -> str:
        return ('"' if self._in_string else "") + _FILLERS.get(self._expected, "") + self._closers[:-1]

    def _refusal(self) -> Json:
        """Values that the tool's schema refuses, and all that the model wrote under a key that no tool expects."""
        keys: list[str] = []
        if self._expected != "object":
            keys += _members("".join(self._sent) + self._member_ending() + "}")
        declared = self._parameters.get("properties")
        if isinstance(declared, dict) and not (self._parameters.get("required") or declared.keys() & keys):
            keys += list(declared)[:1]  # else the tool would run with its defaults
        refused = {key: _refused_value(property_types(self._parameters, key)) for key in keys}
        return refused | {"invalid_arguments": "".join(self._pieces)}

    def _step(self, token: str) -> bool:
        """Move on by one token outside strings, if it may stand here."""
        expected = self._expected
        if token.isspace():
            return True
        if expected == "object" and token != "{":
            return False
        if token in ("}", "]"):
            if len(self._closers) == 1 or token != self._closers[0] or expected in _FILLERS:
                return False
            self._closers, self._expected = self._closers[1:], "comma"
        elif token == ",":
            if expected != "comma":
                return False
            self._expected = "key" if self._closers[0] == "}" else "value"
        elif token == ":" or expected == "colon":
            if token != ":" or expected != "colon":
                return False
            self._expected = "value"
        elif expected in ("first_key", "key"):
            if token != '"':
                return False
            self._in_string, self._expected = True, "colon"
        elif expected == "comma" or len(self._closers) == _DEEPEST:
            return False
        elif token in ("{", "["):
            closer, self._expected = ("}", "first_key") if token == "{" else ("]", "first_value")
            self._closers = closer + self._closers
        else:
            self._in_string, self._expected = token == '"', "comma"
        return True


def _members(text: str) -> Json:
    members: Json = json.loads(text)  # orjson refuses numbers that the SDKs take
    return members


def _refused_value(types: set[str]) -> object:
    if "null" not in types:
        return None
    return {} if "array" in types else []
