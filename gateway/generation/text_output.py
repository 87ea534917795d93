"""A choice's output on the chat route, where it comes as text."""

from collections.abc import Sequence

from gateway.core.events import Logprob
from gateway.generation.output import Output
from gateway.parsing.call_output import CallOutput
from gateway.parsing.cursor import Cursor
from gateway.parsing.json_arguments import JsonArguments
from gateway.parsing.machine import Start
from gateway.planning.plan import Plan
from gateway.vllm.chunks import CallPiece, Parsed


class TextOutput(Output):
    """Takes over what vLLM's parsers have split off, and parses the rest as text. Tokens are only counted."""

    def __init__(self, plan: Plan, choice: int, start: Start, prompt_ids: Sequence[int] = ()) -> None:
        model = plan.served.model
        super().__init__(plan, choice, start, model.text_syntax, model.profile.stop_tokens, prompt_ids)
        self._texts: list[str] = []
        self._had_content = False
        self._calls = CallOutput(Cursor(), self._writer, plan.tools, retypes=False)
        self._call_index: int | None = None
        self._arguments: JsonArguments | None = None  # of the open call
        self._has_arguments = False

    @property
    def text(self) -> str:
        return "".join(self._texts)

    def add(self, parsed: Parsed, ids: Sequence[int] = (), logprobs: Sequence[Logprob] = ()) -> None:
        """One chunk, which counts as one token if it has no ids."""
        writer = self._writer
        self._texts.append(parsed.reasoning + parsed.content + "".join(c.name + c.arguments for c in parsed.calls))
        if (parsed.reasoning + parsed.content).strip():
            self._end_call(cut=False)
        if parsed.reasoning:
            if not self._had_content and "reasoning" not in writer.written:
                self._machine = self._new_machine(Start("content"))  # the text that follows begins with the answer
            writer.reasoning(parsed.reasoning)
        if parsed.content:
            if not self._had_content and writer.open_kind == "reasoning":
                writer.boundary()
            self._had_content = True
            self._feed(parsed.content)
        for piece in parsed.calls:
            self._add_to_call(piece)
        self._ids += ids
        self._logprobs += logprobs
        self._uncounted -= not ids
        if writer.open_kind == "reasoning":
            self._reasoning_tokens += len(ids) or 1
        self._is_looping = bool(self._guard and any(map(self._guard.feed, ids)))

    def _add_to_call(self, piece: CallPiece) -> None:
        if piece.name and piece.index != self._call_index:
            self._end_call(cut=False)  # vLLM's parser ends a call only by starting the next
            self._calls.start(piece.name)
            self._arguments = JsonArguments(self._calls.arguments, self._calls.expected(piece.name))
            self._call_index, self._has_arguments = piece.index, False
        if self._arguments:
            self._arguments.feed(piece.arguments)
            self._has_arguments = self._has_arguments or bool(piece.arguments.strip())

    def _end_call(self, *, cut: bool) -> None:
        arguments, self._arguments = self._arguments, None
        if not arguments:
            return
        if not (self._has_arguments or cut):
            arguments.feed("{}")
        if (rest := arguments.finish()) is None:
            self._calls.end()
        else:
            self._calls.spoil("cut" if cut else "invalid_json", rest)

    def _end_text(self, *, cut: bool) -> None:
        self._end_call(cut=cut)
        self._machine.finish(cut)
