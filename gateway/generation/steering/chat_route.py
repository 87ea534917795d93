"""Steering on the chat route. vLLM renders the prompt, so a reply cannot be carried on: it is one request."""

from gateway.core.prompt import Prompt, packed
from gateway.core.record import Record
from gateway.generation.output import ChoiceOutput
from gateway.generation.steering.base import Steering, Verdict
from gateway.parsing.machine import Start, start_after
from gateway.planning.plan import ChatPlan
from gateway.profiles.library import FALLBACK
from gateway.vllm.chunks import Ask, Chunk, Parsed, ReportedUsage

_TAIL_TOKENS = 64


class ChatSteering(Steering):
    """Parses token ids where it can. Else it takes over what vLLM's parsers split off, and parses the rest as text."""

    def __init__(self, plan: ChatPlan, choice: int, record: Record) -> None:
        super().__init__(ChoiceOutput(plan, choice, plan.start), record)
        self._plan = plan
        self._choice = choice
        self._model = plan.served.model
        self._start = plan.start
        self._by_ids: bool | None = None  # known at the first token
        self._call_index: int | None = None
        self._had_text = False

    def next_ask(self) -> Ask | None:
        if self.finished:
            return None
        grammar = self._plan.grammar
        return Ask(self._choice, max_tokens=self._plan.max_tokens, grammar=grammar.as_planned if grammar else None)

    def take(self, chunk: Chunk) -> Verdict:
        parsed = chunk.parsed or Parsed("", "", [])
        if self._by_ids is None:
            if chunk.prompt:
                self._take_prompt(chunk.prompt)
            if not (chunk.ids or chunk.ending or parsed.reasoning or parsed.content or parsed.calls):
                return Verdict.GO_ON
            self._begin(has_ids=bool(chunk.ids))
        output = self.output
        output.logprobs += chunk.logprobs
        if self._by_ids:
            self._take_ids(chunk)
        else:
            self._take_text(parsed)
            output.count(chunk.ids)
        if output.looping:
            self._note_loop()
            return self._finish("length", "repetition")
        if output.writer.stopped:
            return self._finish("stop")
        if chunk.ending:
            return self._finish(chunk.ending.reason, chunk.ending.stop_reason)
        return Verdict.GO_ON

    def recover(self) -> bool:
        if self.output.has_sent_anything:
            return False
        self.output = ChoiceOutput(self._plan, self._choice, self._start)
        self._by_ids = self._call_index = None
        self._had_text = False
        return True

    def take_usage(self, usage: ReportedUsage) -> None:
        if usage.prompt_tokens:
            self._record.usage.prompt_tokens = usage.prompt_tokens
        if usage.completion_tokens:
            self.output.usage_correction = usage.completion_tokens - len(self.output.ids)

    def _take_prompt(self, prompt: Prompt) -> None:
        """vLLM's own prompt says best where the model starts."""
        model, text = self._model, prompt.text
        if text and self._plan.turn.reporting.prompt_text:
            self._record.prompt_text = text
        if prompt.token_ids:
            self._record.note_prompt(packed(prompt.token_ids))
            if not text and model.vocabulary and not self._plan.turn.prompting.continue_final_message:
                text = model.vocabulary.tokenizer.decode(prompt.token_ids[-_TAIL_TOKENS:])
        if text:
            self._start = start_after(model.syntax, model.renderer.tail(text))

    def _begin(self, has_ids: bool) -> None:
        model, plan = self._model, self._plan
        # Under a grammar, either vLLM's parser splits the reasoning off or the model never gets to write any.
        reasoning_is_vllms = bool(plan.grammar) and model.syntax.states[self._start.state].part == "reasoning"
        calls_are_vllms = bool(plan.backend.prompt.tools) and not model.profile.calls
        knows_no_markers = model.profile.name == FALLBACK and not model.checkpoint.template
        is_vllms = reasoning_is_vllms or calls_are_vllms or knows_no_markers
        self._by_ids = has_ids and model.vocabulary is not None and not is_vllms
        start = Start("content") if reasoning_is_vllms else self._start
        self.output = ChoiceOutput(plan, self._choice, start, as_text=not self._by_ids)

    def _take_ids(self, chunk: Chunk) -> None:
        output = self.output
        has_stop_token = chunk.ending is not None and chunk.ending.by_stop_token
        for token_id in chunk.ids[:-1] if has_stop_token else chunk.ids:
            output.add(token_id)
            if output.writer.stopped or output.looping:
                return
        if has_stop_token:
            output.ids.append(chunk.ids[-1])

    def _take_text(self, parsed: Parsed) -> None:
        output, writer = self.output, self.output.writer
        output.texts.append(parsed.reasoning + parsed.content + "".join(c.name + c.arguments for c in parsed.calls))
        if parsed.reasoning:
            if not self._had_text and "reasoning" not in writer.written:
                output.skip_reasoning()
            writer.reasoning(parsed.reasoning)
        if parsed.content:
            if not self._had_text and writer.open_kind == "reasoning":
                writer.boundary()
            self._had_text = True
            output.feed(parsed.content)
        for call in parsed.calls:
            if call.name and call.index != self._call_index:
                self._call_index = call.index
                writer.start_call(call.name)
            if writer.is_in_call:
                writer.arguments(call.arguments)
