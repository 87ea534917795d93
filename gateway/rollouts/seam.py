"""What a chat template writes between the model's reply and its next one. No I/O.

The template renders the whole history, with a secret mark in place of that reply's text. What follows the mark is the
end of the reply, and then all that is new. So it does not matter how the template rewrites earlier turns.
"""

import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.core.markers import any_of
from gateway.core.turn import Message, Turn
from gateway.models.model import LoadedModel, Vocabulary
from gateway.prompt.renderer import Rendered

_REPLY, _NEW = (f"{secrets.randbelow(10**24):024d}" for _ in range(2))
_CALL_ID = f"c{secrets.randbelow(10**8):08d}"  # of the form that the strictest templates ask for
_QUESTION = Message("user", ("?",))
_LEAD = 6  # characters before a call's id, by which it is found
_TAIL = 32  # tokens, in which a stop token that is spelled in several is looked for


class Seam(NamedTuple):
    text: str  # shielded
    after: str  # the control token before it, if there is one
    rendered: Rendered  # the history that it was cut from, which ends as it does

    def ids(self, vocabulary: Vocabulary) -> Sequence[int]:
        """After its control token, since a text's first word or line break is tokenized otherwise."""
        ids = vocabulary.encoder.encode(self.after + self.text)
        return ids[ids.index(vocabulary.controls[self.after]) + 1 :] if self.after else ids


class _End(NamedTuple):
    """How a template ends a past reply, after its last text."""

    closing: str  # such as the end of a call
    marker: str  # the token after that, if it ends a turn or stops the model
    own_stop: str  # the stop token that it writes there if nothing follows


class Seams:
    def __init__(self, model: LoadedModel, vocabulary: Vocabulary, render: Callable[[Turn], Rendered]) -> None:
        self._model = model
        self._vocabulary = vocabulary
        self._render = render
        self._stop_tokens = {token_id: vocabulary.tokenizer.token_name(token_id) for token_id in vocabulary.stop_ids}
        self._stops = re.compile(any_of([*self._stop_tokens.values(), *model.stop_texts]))

    def after(self, turn: Turn, place: int, sampled: Sequence[int]) -> Seam | None:
        """`sampled` is the message at `place`. None if the template writes later messages before it, or into it."""
        reply = self._stand_in(turn.messages[place])
        as_last = self._as_last(turn, reply)
        reply, *new = _with_ids([reply, *turn.messages[place + 1 :]], self._written_ids(as_last, sampled))
        earlier = (*turn.messages[:place], reply)
        rendered = self._render(replace(turn, messages=(*earlier, *new)))
        marked = self._render(replace(turn, messages=(*earlier, *[replace(each, parts=(_NEW,)) for each in new])))
        before, found, after = marked.text.rpartition(_REPLY)
        if not found or _NEW in before:  # as happens to a late result of an earlier call, which would be lost
            return None
        rest = rendered.text.rpartition(_REPLY)[2]
        end = self._end_of_reply(after.partition(_NEW)[0], as_last.rpartition(_REPLY)[2])
        if not (end and rest.startswith(end.closing + end.marker)):
            return None
        stop, overshoot = self._stop_of(sampled)
        text = self._missing(end, sampled, stop, bool(reply.tool_calls)) + rest.removeprefix(end.closing + end.marker)
        return Seam(text.removeprefix(overshoot), stop if stop in self._vocabulary.controls else "", rendered)

    def _stand_in(self, reply: Message) -> Message:
        """Calls keep their names and ids, which results refer to."""
        if not (calls := list(reply.tool_calls)):
            return Message("assistant", (_REPLY,))
        # Where each call gets a turn of its own, results stand between them.
        marked = -1 if self._model.profile.history.parallel_calls else 0
        calls[marked] = replace(calls[marked], arguments=f'{{"value": "{_REPLY}"}}')
        return Message("assistant", tool_calls=tuple(calls))

    def _as_last(self, turn: Turn, reply: Message) -> str:
        """With nothing after it, the template writes only what the model would."""
        calls = tuple(replace(call, id=_CALL_ID) for call in reply.tool_calls if _REPLY in call.arguments)
        closed = replace(turn.prompting, add_generation_prompt=False, continue_final_message=False)
        messages = (_QUESTION, replace(reply, tool_calls=calls))
        return self._render(replace(turn, messages=messages, prompting=closed)).text

    def _written_ids(self, as_last: str, sampled: Sequence[int]) -> list[str]:
        """Where calls have ids in the prompt, the model has made up its own, which no client gets."""
        before, found, _ = as_last.partition(_CALL_ID)
        if not found:
            return []
        lead = r"\s*".join(map(re.escape, before[-_LEAD:].split()))
        return re.findall(rf"{lead}\s*([\w-]+)", self._vocabulary.tokenizer.decode(sampled))

    def _end_of_reply(self, between: str, as_last: str) -> _End | None:
        """`between` stands between the mark and the first new text, and `as_last` after the mark in a last message."""
        own_stop = self._stops.search(as_last)
        if own_stop and own_stop[0] in between:
            return _End(between.partition(own_stop[0])[0], own_stop[0], own_stop[0])
        closing = (as_last[: own_stop.start()] if own_stop else as_last).rstrip()
        if not between.startswith(closing):
            return None
        at = len(between) - len(between.removeprefix(closing).lstrip())
        # Some templates end a past turn with another token than the one that stops the model.
        marker = (self._model.shield.pattern if own_stop else self._stops).match(between, at)
        if not marker:
            return None if own_stop else _End(closing, "", "")
        return _End(between[:at], marker[0], own_stop[0] if own_stop else "")

    def _missing(self, end: _End, sampled: Sequence[int], stop: str, has_calls: bool) -> str:
        """What the model has not written of the end of its turn."""
        # Where a template has no token that ends a turn, the model opens the next message, and may open the wrong one.
        only_ends_turn = end.own_stop and (not has_calls or end.own_stop == self._model.facts.turn_ending)
        if stop and (stop == end.marker or only_ends_turn):
            return ""
        tail = self._tail(sampled).removesuffix(stop).rstrip()
        return end.marker if has_calls or tail.endswith(end.closing.strip()) else end.closing + end.marker

    def _tail(self, sampled: Sequence[int]) -> str:
        return self._vocabulary.tokenizer.decode(sampled[-_TAIL:])

    def _stop_of(self, sampled: Sequence[int]) -> tuple[str, str]:
        """The stop token with which the model ended its turn, if it did, and the rest of the last token after that."""
        if sampled and sampled[-1] in self._stop_tokens:
            return self._stop_tokens[sampled[-1]], ""
        for stop in self._model.stop_texts if sampled else ():
            _, found, overshoot = self._tail(sampled).rpartition(stop)
            if found and len(overshoot) < len(self._vocabulary.tokenizer.token_bytes(sampled[-1])):
                return stop, overshoot
        return "", ""


def _with_ids(messages: list[Message], ids: list[str]) -> list[Message]:
    """The first message's calls get these ids, and so do their results."""
    reply, *later = messages
    if not ids or len(ids) != len(reply.tool_calls):
        return messages
    calls = tuple(replace(call, id=new) for call, new in zip(reply.tool_calls, ids, strict=True))
    renamed: dict[str | None, str] = {call.id: new for call, new in zip(reply.tool_calls, ids, strict=True)}
    if len(renamed) < len(ids):
        renamed = {}  # results are then paired by their order
    for n, message in enumerate(later):
        if message.role == "assistant":
            break
        if message.tool_call_id in renamed:
            later[n] = replace(message, tool_call_id=renamed[message.tool_call_id])
    return [replace(reply, tool_calls=calls), *later]
