"""Which recorded turns a history carries on from. No I/O.

Each assistant message has a key: a digest of all that was said up to and with it, in a form that clients' harmless
rewriting leaves as it is. A turn is filed under the key of its reply, so a history finds its turns by look-up. Thoughts
and arguments are no part of a key, and are compared for each turn that is found.

Stored rollouts hold these digests. A change to how they are made is a change of that format.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

from gateway import exact_json
from gateway.core.turn import Json, Message, Tool, ToolCall
from gateway.profiles.schema import Profile
from gateway.prompt.replayed import may_be_packed, signs_of_packing, unpack

_LEADING_CD = re.compile(r"\Acd [^&;|\n]+ && ")


def digest(value: Any) -> str:
    """Of bytes, or of a JSON value whatever the order of its keys."""
    if not isinstance(value, bytes):
        try:
            value = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
        except TypeError:  # an integer of more than 64 bits
            value = json.dumps(value, sort_keys=True, default=str).encode()
    return blake2b(value, digest_size=16).hexdigest()


class Said(NamedTuple):
    """An assistant message, in digests."""

    key: str
    thought: str  # empty for none
    arguments: str
    # These tell apart replies that say the same, such as those of a retry.
    call_ids: str
    letters: str
    # Only for a client that tidies values. For each call: its gist, and the same with no `cd` before its command.
    gists: Sequence[Sequence[str]] = ()


class Setting(NamedTuple):
    """What stands in a prompt besides the messages. Two are the same if either digest is."""

    asked: str  # tools and template arguments. A template's date may change while these stay.
    shown: str  # what the template makes of them. An argument may change while this stays.


@dataclass(frozen=True, slots=True)
class Link:
    """A recorded turn, with all that later turns need of it."""

    id: str
    parent: str | None
    setting: Setting
    said: Sequence[Said]  # the assistant messages that its prompt added as the client wrote them, and then its reply
    prompt: Sequence[str]  # the blocks of ids that it added
    output: str  # the block of its reply


class History:
    def __init__(
        self, root: str, messages: Sequence[Message], tools: Sequence[Tool], profile: Profile, is_tidied: bool
    ) -> None:
        """`root` is a digest of the model. `is_tidied` if the client tidies the values of calls, as `_gists` tells."""
        self._is_tidied = is_tidied
        self.places: list[int] = []  # of the assistant messages
        self.said: list[Said] = []
        self._profile = profile
        self._signs = signs_of_packing(profile)
        self._defaults = {tool.name: _defaults(tool) for tool in tools}
        self._key = root
        # A result is known by the call that it answers, whatever the id.
        calls: dict[str | None, tuple[int, int]] = {}
        for place, message in enumerate(messages):
            if message.role == "assistant":
                self.places.append(place)
                self.said.append(self.followed_by(message))
                self._key = self.said[-1].key
                calls |= {call.id: (place, n) for n, call in enumerate(message.tool_calls) if call.id}
            else:
                role = "system" if message.role == "developer" else message.role
                answered = calls.get(message.tool_call_id)
                name = None if answered else message.name
                self._key = digest([self._key, role, name, answered, message.text.strip()])

    def followed_by(self, reply: Message) -> Said:
        reply = self.unpacked(reply)
        calls, thought = reply.tool_calls, reply.reasoning.strip()
        values = [*map(self._arguments, calls)]
        return Said(
            key=digest([self._key, reply.text.strip(), [call.name for call in calls]]),
            thought=thought and digest(thought),
            arguments=digest(values),
            call_ids=digest([call.id for call in calls]) if calls else "",
            letters=digest([reply.text, [call.arguments for call in calls]]),
            gists=[*map(self._gists, calls, values)] if self._is_tidied else (),
        )

    def unpacked(self, reply: Message) -> Message:
        """Some clients send a thought back within the text."""
        if may_be_packed(reply, self._signs) and len(messages := unpack(reply, self._profile, set())) == 1:
            return messages[0]
        return reply

    def longest_match(self, links: Mapping[str, Iterable[Link]], setting: Setting) -> list[Link]:
        """From the first turn on. `links` are by key, the oldest first: of equals, a client has kept the latest."""
        # By id: a turn that fits with all its ancestors, how many assistant messages they cover, and how well.
        fitting: dict[str, tuple[Link, int, int]] = {}
        best: Link | None = None
        for covered, said in enumerate(self.said, 1):
            best_score = -1
            for link in links.get(said.key, ()):
                if link.parent and link.parent not in fitting:
                    continue
                _, before, score = fitting[link.parent] if link.parent else (None, 0, 0)
                if not _fits(link, self.said[before:covered], setting):
                    continue
                score += _likeness(link.said[-1], said)
                fitting[link.id] = link, covered, score
                if score >= best_score:
                    best, best_score = link, score
        chain = []
        while best:
            chain.append(best)
            best = fitting[best.parent][0] if best.parent else None
        return chain[::-1]

    def _arguments(self, call: ToolCall) -> list[Any]:
        """Clients that check a call against its schema fill in the defaults, and send it back with them."""
        try:
            value = _with_plain_numbers(exact_json.loads(call.arguments.strip() or "{}"))
        except (ValueError, RecursionError):
            return [call.arguments.strip(), "broken"]
        if isinstance(value, dict) and (defaults := self._defaults.get(call.name)):
            value = {key: item for key, item in value.items() if key not in defaults or digest(item) != defaults[key]}
        return [value]

    def _gists(self, call: ToolCall, arguments: list[Any]) -> list[str]:
        """Claude Code drops nulls, blanks at line ends and a `cd` to where it is, and reads "5" as 5."""
        value, defaults = arguments[0], self._defaults.get(call.name, {})
        if not isinstance(value, dict):
            return [digest(arguments)]
        gist = {key: _gist(item) for key, item in value.items() if item is not None}
        gist = {key: item for key, item in gist.items() if item != defaults.get(key)}
        if isinstance(command := value.get("command"), str):
            return [digest(gist), digest(gist | {"command": _gist(_LEADING_CD.sub("", command))})]
        return [digest(gist)]


def _gist(value: Any) -> str:
    """A text has that of the JSON value that it spells."""
    if isinstance(value, str):
        value = "\n".join([line.rstrip() for line in value.split("\n")]).encode(errors="surrogatepass")
    return digest(value)


def _fits(link: Link, history: Sequence[Said], setting: Setting) -> bool:
    """A client may drop a thought, but one that it has changed says something else."""
    if link.setting.asked != setting.asked and link.setting.shown != setting.shown:
        return False
    return len(link.said) == len(history) and all(
        sent.thought in ("", recorded.thought) and (sent.arguments == recorded.arguments or _is_tidied(recorded, sent))
        for recorded, sent in zip(link.said, history, strict=True)
    )


def _is_tidied(recorded: Said, sent: Said) -> bool:
    if not (sent.gists and recorded.gists and sent.call_ids == recorded.call_ids):
        return False
    return all(now[0] in before for before, now in zip(recorded.gists, sent.gists, strict=True))


def _likeness(recorded: Said, sent: Said) -> int:
    return (
        4 * (recorded.call_ids == sent.call_ids)
        + 2 * (recorded.thought == sent.thought)
        + (recorded.letters == sent.letters)
    )


def _defaults(tool: Tool) -> Json:
    """Their digests, in which `false` is not 0."""
    properties = (tool.parameters or {}).get("properties")
    return {
        key: digest(_with_plain_numbers(schema["default"]))
        for key, schema in (properties.items() if isinstance(properties, dict) else ())
        if isinstance(schema, dict) and "default" in schema
    }


def _with_plain_numbers(value: Any) -> Any:
    """JavaScript writes 1.0 as 1."""
    if isinstance(value, dict):
        return {key: _with_plain_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_with_plain_numbers, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value
