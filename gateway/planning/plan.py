"""What the model will be asked, in no wire format's terms."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.core.prompt import Prompt
from gateway.core.turn import Json, Tool, Turn
from gateway.models.model import Vocabulary
from gateway.models.served import ServedModel
from gateway.parsing.machine import Start
from gateway.planning.grammar import Grammar
from gateway.prompt.conversation import Conversation


@dataclass(frozen=True, slots=True)
class _Plan:
    turn: Turn  # with its defaults filled in
    served: ServedModel
    prompt: Prompt  # on the chat route an estimate, with no ids
    start: Start
    tools: dict[str, Tool]  # that the model may call
    max_tokens: int | None  # for each choice
    grammar: Grammar | None

    @property
    def may_think(self) -> bool:
        return self.served.model.may_think(self.start.state)

    @property
    def has_answer_grammar(self) -> bool:
        return self.grammar is not None and self.grammar.constrains_answer


@dataclass(frozen=True, slots=True)
class TokenPlan(_Plan):
    """The token route: the gateway renders the prompt, and vLLM gets its ids."""

    vocabulary: Vocabulary
    media: Sequence[Json] = ()  # one for each placeholder in the prompt


@dataclass(frozen=True, slots=True)
class ChatPlan(_Plan):
    """The chat route: vLLM gets messages, and renders the prompt itself."""

    conversation: Conversation
    template_arguments: Json


Plan = TokenPlan | ChatPlan
