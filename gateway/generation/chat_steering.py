"""Steering on the chat route. vLLM renders the prompt, so a reply cannot be carried on: it is one request."""

from collections.abc import Sequence

from gateway.core.prompt import Prompt, packed
from gateway.core.turn import Json
from gateway.generation.output import Mark
from gateway.generation.steering import Redrawable, Verdict
from gateway.generation.text_output import TextOutput
from gateway.generation.token_output import TokenOutput
from gateway.grammar.planned import Grammar
from gateway.parsing.machine import Start
from gateway.parsing.written import Place
from gateway.planning.plan import ChatPlan
from gateway.profiles.library import FALLBACK
from gateway.vllm.chunks import Ask, Chunk, Parsed, ReportedUsage

_TAIL_TOKENS = 64
_NOTHING = Parsed("", "", [])


class ChatSteering(Redrawable):
    """Parses token ids where it can, and else the text. That is settled at the first token."""

    output: TokenOutput | TextOutput

    def __init__(self, plan: ChatPlan, choice: int, grammar: Json | None = None) -> None:
        super().__init__()
        self.output = TextOutput(plan, choice, plan.start)
        self._plan = plan
        self._choice = choice
        self._grammar = grammar or (plan.grammar.of_first_request if plan.grammar else None)
        self._model = plan.served.model
        self._start = plan.start
        self._prompt_ids: Sequence[int] = ()
        self._has_begun = False

    def next_ask(self) -> Ask | None:
        if self.output.is_finished:
            return None
        return Ask(self._choice, max_tokens=self._plan.max_tokens, grammar=self._grammar)

    def take(self, chunk: Chunk) -> Verdict:
        parsed = chunk.parsed or _NOTHING
        if not self._has_begun:
            if chunk.prompt:
                self._take_prompt(chunk.prompt)
            if not (chunk.ids or chunk.ending or parsed != _NOTHING):
                return Verdict.GO_ON
            self.output, self._has_begun = self._new_output(has_ids=bool(chunk.ids)), True
        output = self.output
        if isinstance(output, TextOutput):
            output.add(parsed, chunk.ids, chunk.logprobs)
            if chunk.ending and chunk.ending.is_foreseen:
                chunk.ending = None
        else:
            _add_tokens(output, chunk)
        if output.is_looping:
            self._note_loop()
            return self._finish("length", "repetition")
        if output.is_stopped:
            return self._finish("stop")
        return self._finish(chunk.ending.reason, chunk.ending.stop_reason) if chunk.ending else Verdict.GO_ON

    def can_recover(self) -> bool:
        return not self.output.has_sent_anything

    def recover(self) -> None:
        self.output, self._has_begun = TextOutput(self._plan, self._choice, self._start), False

    def unsent_from(self, place: Place | None) -> Mark | None:
        return None if self.output.has_sent_anything else Mark()

    def redrawn(self, place: Place | None, grammar: Grammar | None, *, orders_keys: bool) -> "ChatSteering":
        return ChatSteering(self._plan, self._choice, grammar.with_ordered_keys if grammar and orders_keys else None)

    def take_usage(self, usage: ReportedUsage) -> None:
        if usage.completion_tokens:
            self.output.count_as(usage.completion_tokens)

    def _take_prompt(self, prompt: Prompt) -> None:
        """vLLM's own prompt says best where the model starts."""
        self._prompt_ids = packed(prompt.token_ids)
        text, vocabulary = prompt.text, self._model.vocabulary
        if not text and vocabulary and not self._plan.turn.prompting.continue_final_message:
            text = vocabulary.tokenizer.decode(prompt.token_ids[-_TAIL_TOKENS:])
        if text:
            self._start = self._model.start_after(text)

    def _new_output(self, has_ids: bool) -> TokenOutput | TextOutput:
        model, plan = self._model, self._plan
        # Under a grammar, either vLLM's parser splits the reasoning off or the model never gets to write any.
        if plan.grammar and model.syntax.states[self._start.state].part == "reasoning":
            return TextOutput(plan, self._choice, Start("content"), self._prompt_ids)
        calls_are_vllms = bool(plan.backend.prompt.tools) and not model.profile.calls
        knows_no_markers = model.profile.name == FALLBACK and not model.checkpoint.template
        if has_ids and model.vocabulary and not (calls_are_vllms or knows_no_markers):
            return TokenOutput(plan, self._choice, self._start, model.vocabulary, self._prompt_ids)
        return TextOutput(plan, self._choice, self._start, self._prompt_ids)


def _add_tokens(output: TokenOutput, chunk: Chunk) -> None:
    has_stop_token, logprobs = chunk.ending and chunk.ending.by_stop_token, iter(chunk.logprobs)
    for token_id in chunk.ids[:-1] if has_stop_token else chunk.ids:
        output.add(token_id, next(logprobs, None))
        if output.is_stopped or output.is_looping:
            return
    if has_stop_token:
        output.add_stop_token(chunk.ids[-1], [*logprobs])
