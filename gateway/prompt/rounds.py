"""Past tool calls: each gets an id of the family's form, and is followed by exactly one result."""

import hashlib
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gateway.core.names import Change
from gateway.core.turn import Message, ToolCall
from gateway.profiles.schema import History

_NO_RESULT = Message("tool", ("The tool gave no result.",))
_NINE_CHARACTERS = re.compile("[a-zA-Z0-9]{9}")


@dataclass(slots=True)
class _Round:
    """A message with calls. Results are kept with their place in the request."""

    message: Message
    place: int
    results: dict[int, tuple[int, Message]] = field(default_factory=dict)  # by the call's number
    strays: list[tuple[int, Message]] = field(default_factory=list)  # that follow it, with an id of no open call


def pair_results(messages: list[Message], history: History, changes: set[Change], *, open_ended: bool) -> list[Message]:
    """With `open_ended`, calls in the last message need no results."""
    if _is_in_order(messages, history):
        return messages
    ids = _Ids(history)
    mended: list[Message] = []
    for item in _rounds(messages):
        if isinstance(item, Message):
            mended.append(_stray(item, changes) if item.role == "tool" else item)
            continue
        strays = _adopt_strays(item)
        calls = tuple(ids.settle(call, n) for n, call in enumerate(item.message.tool_calls))
        if calls != item.message.tool_calls:
            changes.add(Change.CALL_IDS_REWRITTEN)
            item.message = replace(item.message, tool_calls=calls)
        mended.append(item.message)
        if not (open_ended and item.place == len(messages) - 1):
            mended += _results(item, calls, history, changes)
        mended += [_stray(stray, changes) for stray in strays]
    return mended


def one_call_each(messages: list[Message], changes: set[Change]) -> list[Message]:
    """Turn parallel calls into a row of single calls, each followed by its result."""
    split: list[Message] = []
    waiting: deque[ToolCall] = deque()
    for message in messages:
        if len(message.tool_calls) > 1:
            changes.add(Change.CALLS_SPLIT)
            waiting.extend(message.tool_calls[1:])
            split.append(replace(message, tool_calls=message.tool_calls[:1]))
            continue
        split.append(message)
        if message.role == "tool" and waiting:
            split.append(Message("assistant", tool_calls=(waiting.popleft(),)))
    return split + [Message("assistant", tool_calls=(call,)) for call in waiting]


def result_as_user(result: Message) -> Message:
    return Message("user", ("Tool result:", *result.parts) if result.has_media else (f"Tool result:\n{result.text}",))


def _is_in_order(messages: list[Message], history: History) -> bool:
    """As most agents send it, and far quicker to see than to rebuild: results follow their calls, by distinct ids."""
    if history.call_ids != "any":
        return False
    awaited: list[str] = []  # the next one last
    for message in messages:
        if message.role == "tool":
            if not awaited or awaited.pop() != message.tool_call_id or message.tool_calls:
                return False
            if history.result_names and not message.name:
                return False
        elif awaited:
            return False
        elif message.tool_calls:
            awaited = [call.id for call in reversed(message.tool_calls)]
            if "" in awaited or len(set(awaited)) < len(awaited):
                return False
    return not awaited


def _stray(result: Message, changes: set[Change]) -> Message:
    changes.add(Change.RESULT_AS_USER)
    return result_as_user(result)


def _rounds(messages: list[Message]) -> list[Message | _Round]:
    items: list[Message | _Round] = []
    unanswered: dict[str | None, deque[tuple[_Round, int]]] = {}
    for place, message in enumerate(messages):
        if message.tool_calls:
            items.append(current := _Round(message, place))
            # Some clients use the same ids in every round, so the latest round's count.
            unanswered |= {call.id: deque() for call in message.tool_calls}
            for n, call in enumerate(message.tool_calls):
                if call.id:
                    unanswered[call.id].append((current, n))
        elif message.role != "tool":
            items.append(message)
        elif waiting := unanswered.get(message.tool_call_id):
            owner, n = waiting.popleft()
            owner.results[n] = (place, message)
        elif items and isinstance(items[-1], _Round):
            items[-1].strays.append((place, message))
        else:
            items.append(message)
    return items


def _adopt_strays(item: _Round) -> list[Message]:
    """Give unanswered calls the results of no known id, by name and then in order. Returns those left over."""
    if not item.strays:
        return []
    free = {n: call.name for n, call in enumerate(item.message.tool_calls) if n not in item.results}
    by_name: dict[str | None, deque[int]] = {}
    for n, name in free.items():
        by_name.setdefault(name, deque()).append(n)
    unnamed = []
    for stray in item.strays:
        if numbers := by_name.get(stray[1].name):
            item.results[numbers.popleft()] = stray
        else:
            unnamed.append(stray)
    rest = [n for n in free if n not in item.results]
    item.results.update(zip(rest, unnamed, strict=False))
    return [message for _, message in unnamed[len(rest) :]]


def _results(item: _Round, calls: tuple[ToolCall, ...], history: History, changes: set[Change]) -> Iterator[Message]:
    """In the order of the calls, since most templates show no ids."""
    expected = item.place + 1
    for n, call in enumerate(calls):
        if n in item.results:
            place, result = item.results[n]
            if place != expected:
                changes.add(Change.RESULTS_MOVED)
            if result.tool_call_id != call.id:
                changes.add(Change.CALL_IDS_REWRITTEN)
            expected += 1
        else:
            changes.add(Change.RESULT_INSERTED)
            result = _NO_RESULT
        if history.result_names and not result.name:
            changes.add(Change.RESULTS_NAMED)
            result = replace(result, name=call.name)
        yield result if result.tool_call_id == call.id else replace(result, tool_call_id=call.id)


class _Ids:
    """A new id depends only on what came before it, so a growing conversation keeps its cached prefix."""

    def __init__(self, history: History) -> None:
        self._form = history.call_ids
        self._counts_by_message = history.call_index == "message"
        self._count = 0
        self._seen: set[str] = set()

    def settle(self, call: ToolCall, number: int) -> ToolCall:
        if number == 0 and self._form != "nine_characters":
            self._seen.clear()
        if call.id in self._seen or not self._fits(call):
            call = replace(call, id=self._new(call, number))
        self._seen.add(call.id)
        self._count += 1
        return call

    def _fits(self, call: ToolCall) -> bool:
        if self._form == "any":
            return bool(call.id)
        if self._form == "nine_characters":
            return _NINE_CHARACTERS.fullmatch(call.id) is not None
        before, _, after = self._form.replace("{name}", call.name).rpartition("{index}")
        index = call.id[len(before) : len(call.id) - len(after)]
        return not self._counts_by_message and index.isdecimal() and call.id == before + index + after

    def _new(self, call: ToolCall, number: int) -> str:
        if "{index}" in self._form:
            index = number if self._counts_by_message else self._count
            return self._form.replace("{index}", str(index)).replace("{name}", call.name)
        return hashlib.sha256(f"{self._count} {call.id}".encode()).hexdigest()[:9]
