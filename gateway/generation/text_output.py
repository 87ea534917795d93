"""A choice's output on the chat route, where it comes as text."""

from collections.abc import Sequence

from gateway.core.events import Logprob
from gateway.generation.output import Output
from gateway.parsing.machine import Start
from gateway.planning.plan import Plan
from gateway.vllm.chunks import Parsed


class TextOutput(Output):
    """Takes over what vLLM's parsers have split off, and parses the rest as text. Tokens are only counted."""

    def __init__(self, plan: Plan, choice: int, start: Start) -> None:
        model = plan.served.model
        super().__init__(plan, choice, start, model.text_syntax, model.profile.stop_tokens)
        self._texts: list[str] = []
        self._had_content = False
        self._call_index: int | None = None

    @property
    def text(self) -> str:
        """As vLLM sent it."""
        return "".join(self._texts)

    def add(self, parsed: Parsed, ids: Sequence[int] = (), logprobs: Sequence[Logprob] = ()) -> None:
        """One chunk, which counts as one token if it has no ids."""
        writer = self._writer
        self._texts.append(parsed.reasoning + parsed.content + "".join(c.name + c.arguments for c in parsed.calls))
        if parsed.reasoning:
            if not self._had_content and "reasoning" not in writer.written:
                self._machine = self._new_machine(Start("content"))  # the text that follows begins with the answer
            writer.reasoning(parsed.reasoning)
        if parsed.content:
            if not self._had_content and writer.open_kind == "reasoning":
                writer.boundary()
            self._had_content = True
            self._feed(parsed.content)
        for call in parsed.calls:
            if call.name and call.index != self._call_index:
                self._call_index = call.index
                writer.start_call(call.name)
            if writer.is_in_call:
                writer.arguments(call.arguments)
        self._ids += ids
        self._logprobs += logprobs
        self._uncounted -= not ids
        if writer.open_kind == "reasoning":
            self._reasoning_tokens += len(ids) or 1
        self._is_looping = bool(self._guard and any(map(self._guard.feed, ids)))

    def _end_text(self, *, cut: bool) -> None:
        self._machine.finish(cut)
        self._writer.end_call("cut" if cut else None)
