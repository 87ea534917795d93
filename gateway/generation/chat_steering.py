"""Steering on the chat route. vLLM renders the prompt, so a reply cannot be carried on from its tokens.

It is one request, unless the model ends its turn with its reasoning.
"""

from collections.abc import Sequence

from gateway.core.events import PartDelta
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
from gateway.prompt.defusing import defuse
from gateway.vllm.chunks import Ask, Chunk, Ending, Parsed, ReportedUsage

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
        self._has_begun = False  # the latest request's output
        self._thought: list[str] = []
        self._empty_ending: Ending | None = None  # of a first request that brought only reasoning
        self._earlier_tokens = 0  # than the latest request's

    def next_ask(self) -> Ask | None:
        limit = self._plan.max_tokens
        if self.output.is_finished:
            return None
        if not self._empty_ending:
            return Ask(self._choice, max_tokens=limit, grammar=self._grammar)
        self._earlier_tokens = self.output.token_count
        if limit and self._earlier_tokens >= limit:
            self._finish("length")
            return None
        return Ask(self._choice, max_tokens=limit and limit - self._earlier_tokens, after_thought=self._as_message())

    def take(self, chunk: Chunk) -> Verdict:
        parsed = chunk.parsed or _NOTHING
        if not self._has_begun:
            if chunk.prompt:
                self._take_prompt(chunk.prompt)
            if not (chunk.ids or chunk.ending or parsed != _NOTHING):
                return Verdict.GO_ON
            self._has_begun = True
            if self._empty_ending:
                self.output.begin_answer(self._start)
            else:
                self.output = self._new_output(has_ids=bool(chunk.ids))
        output = self.output
        seen = len(output.unsent_events)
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
        if output.is_empty:
            self._thought += [event.text for event in output.unsent_events[seen:] if isinstance(event, PartDelta)]
        return self._end(chunk.ending) if chunk.ending else Verdict.GO_ON

    def can_recover(self) -> bool:
        return not self.output.has_sent_anything

    def recover(self) -> None:
        self._start, self._thought, self._empty_ending, self._earlier_tokens = self._plan.start, [], None, 0
        self.output, self._has_begun = TextOutput(self._plan, self._choice, self._start), False

    def fall_back(self) -> bool:
        """Not every template lets vLLM go on from a thought."""
        if not self._empty_ending or self._has_begun:
            return False
        self._finish("stop", self._empty_ending.stop_reason)
        return True

    def unsent_from(self, place: Place | None) -> Mark | None:
        return None if self.output.has_sent_anything else Mark()

    def redrawn(self, place: Place | None, grammar: Grammar | None, *, orders_keys: bool) -> "ChatSteering":
        return ChatSteering(self._plan, self._choice, grammar.with_ordered_keys if grammar and orders_keys else None)

    def take_usage(self, usage: ReportedUsage) -> None:
        if usage.completion_tokens:
            self.output.count_as(self._earlier_tokens + usage.completion_tokens)

    def _end(self, ending: Ending) -> Verdict:
        output = self.output
        if self._owes_answer(ending):
            output.end_request()
            if output.is_empty and not output.is_stopped:
                self._empty_ending, self._has_begun, self._start = ending, False, Start("content")
                return Verdict.LEAVE
        return self._finish(ending.reason, ending.stop_reason)

    def _owes_answer(self, ending: Ending) -> bool:
        """Whether the model has ended its turn of its own accord, in or after reasoning, and for the first time."""
        plan, turn = self._plan, self._plan.turn
        if ending.reason != "stop" or self._empty_ending or plan.is_clients_stop(ending.stop_reason):
            return False
        is_constrained = self._grammar or turn.structured_outputs or turn.must_call
        return bool(self._thought) and self.output.is_empty and turn.prompting.opens_a_turn and not is_constrained

    def _as_message(self) -> Json:
        """The template closes the thought. One that drops it lets the model begin anew, as vLLM's prompt will show."""
        shield = self._model.shield
        shielded = shield.text("".join(self._thought))
        thought, _ = defuse(shielded, shield, shielded)
        fields = dict.fromkeys(self._model.profile.history.reasoning_fields, thought)
        return {"role": "assistant", "content": ""} | fields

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
