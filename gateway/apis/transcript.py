"""Gathers a flat row of items into the messages that a chat client would have sent."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.core.turn import Media, Message, Role, ToolCall

Parts = Sequence[str | Media]


class Transcript:
    def __init__(self) -> None:
        self._messages: list[Message] = []
        # The assistant's open turn.
        self._thoughts: list[str] = []
        self._parts: list[list[str] | Media] = []  # each text in pieces
        self._calls: list[ToolCall] = []
        self._after_text = False

    def say(self, role: Role, parts: Parts) -> None:
        if role == "assistant":
            self._answer(parts)
            return
        self._end_turn()
        self._messages.append(Message(role, tuple(parts)))

    def think(self, thought: str) -> None:
        if thought:
            self._thoughts.append(f"\n\n{thought}" if self._thoughts and thought[0] != "\n" else thought)
        self._after_text = False

    def call(self, call: ToolCall) -> None:
        self._calls.append(call)
        self._after_text = False

    def result(self, call_id: str | None, parts: Parts) -> None:
        self._end_turn()
        marked = tuple(part if isinstance(part, str) else replace(part, follows_results=True) for part in parts)
        self._messages.append(Message("tool", marked, tool_call_id=call_id))

    def messages(self) -> list[Message]:
        self._end_turn()
        return self._messages

    def _answer(self, parts: Parts) -> None:
        if self._after_text and not self._calls:
            self._end_turn()
        for n, part in enumerate(parts or [""]):
            last = self._parts[-1] if self._parts else None
            # The gateway starts a turn's later text with the gap that it has in chat's one string.
            if n == 0 and isinstance(last, list) and isinstance(part, str) and part.startswith("\n"):
                last.append(part)
            else:
                self._parts.append([part] if isinstance(part, str) else part)
        self._after_text = True

    def _end_turn(self) -> None:
        if self._thoughts or self._parts or self._calls:
            parts = tuple("".join(part) if isinstance(part, list) else part for part in self._parts)
            self._messages.append(Message("assistant", parts, "".join(self._thoughts), tuple(self._calls)))
            self._thoughts, self._parts, self._calls = [], [], []
        self._after_text = False
