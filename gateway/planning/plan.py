"""What the model will be asked."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from gateway.core.errors import GatewayError, InvalidRequest, UpstreamError
from gateway.core.names import Change
from gateway.core.prompt import LONG_PROMPT, Prompt
from gateway.core.turn import Json, Tool, Turn
from gateway.grammar.planned import Grammar
from gateway.models.model import Vocabulary
from gateway.models.served import ServedModel
from gateway.parsing.machine import Start
from gateway.planning.checks import Checks
from gateway.vllm.chat import ChatBackend
from gateway.vllm.chunks import Ask
from gateway.vllm.completions import CompletionsBackend
from gateway.vllm.refusals import Cause


@dataclass(frozen=True, slots=True)
class _Plan:
    turn: Turn  # as it takes effect: with its defaults filled in, and every change named
    served: ServedModel
    prompt: Prompt  # on the chat route an estimate, with no ids
    start: Start
    tools: Mapping[str, Tool]  # that the model may call
    max_tokens: int | None  # for each choice
    grammar: Grammar | None
    checks: Checks | None  # where there can be calls, or the answer has a schema
    backend: CompletionsBackend | ChatBackend

    @property
    def changes(self) -> frozenset[Change]:
        return self.turn.changes

    @property
    def may_think(self) -> bool:
        return self.served.model.may_think(self.start.state)

    @property
    def guards_loops(self) -> bool:
        sampling = self.turn.sampling
        if sampling.loop_guard is not None:
            return sampling.loop_guard
        # With ignore_eos a client asks for text past the end, which is bound to repeat.
        return self.served.default("loop_guard") is not False and not sampling.fields.get("ignore_eos")

    @property
    def repairs_valid_output(self) -> bool:
        return self.served.default("repair_valid_output") is not False

    def is_clients_stop(self, stop_reason: str | int | None) -> bool:
        """Whether a stop string or token of the request has ended the reply, where the model would have gone on."""
        sampling, vocabulary = self.turn.sampling, self.served.model.vocabulary
        if vocabulary and stop_reason in vocabulary.stop_ids:
            return False
        return stop_reason in (sampling.stop or ()) or stop_reason in sampling.fields.get("stop_token_ids", ())

    def without_history(self) -> Self:
        """All that the reply needs, which may take minutes."""
        if 0 < len(self.prompt.token_ids) <= LONG_PROMPT:
            return self
        return replace(self, turn=replace(self.turn, messages=()), prompt=Prompt("", self.prompt.token_ids))

    def first_body(self) -> Json:
        """What vLLM is asked for the plan as it stands, before any steering."""
        grammar = self.grammar.of_first_request if self.grammar else None
        body = self.backend.body(Ask(max_tokens=self.max_tokens, grammar=grammar))
        if not self.max_tokens and "max_tokens" in body:
            body["max_tokens"] = None  # it takes a server to know the context
        return {key: list(value) if isinstance(value, array) else value for key, value in body.items()}

    def in_clients_terms(self, refusal: UpstreamError) -> GatewayError:
        """vLLM refuses some things in terms that the client never used."""
        grammar = self.checks.grammar if self.checks else self.grammar
        if refusal.status == 400 and grammar and Cause.GRAMMAR_BACKEND.explains(refusal):
            message = f"`{grammar.field}` needs xgrammar. Start vLLM with no backend in --structured-outputs-config."
            return InvalidRequest(message, param=grammar.field, code="unsupported_parameter")
        if refusal.status == 400 and grammar and Cause.GRAMMAR.explains(refusal):
            message = f"vLLM cannot enforce `{grammar.field}`: a schema or pattern is invalid or not supported."
            return InvalidRequest(message, param=grammar.field, code="invalid_schema")
        return refusal


@dataclass(frozen=True, slots=True)
class TokenPlan(_Plan):
    """The token route: the gateway renders the prompt, and vLLM gets its ids."""

    backend: CompletionsBackend
    vocabulary: Vocabulary


@dataclass(frozen=True, slots=True)
class ChatPlan(_Plan):
    """The chat route: vLLM gets messages, and renders the prompt itself."""

    backend: ChatBackend


Plan = TokenPlan | ChatPlan
