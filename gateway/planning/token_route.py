"""Planning a request whose prompt the gateway renders and tokenizes."""

from gateway.core.errors import InvalidRequest
from gateway.core.prompt import Prompt
from gateway.core.turn import Turn
from gateway.grammar.turn import check_schema_size, constrained_field
from gateway.models.model import LoadedModel, Vocabulary
from gateway.models.served import ServedModel
from gateway.parsing.machine import Start, start_after
from gateway.planning.context import refuse_far_too_long, token_limit, truncated
from gateway.planning.defaults import apply_sampling_defaults, skipped_thought, template_arguments
from gateway.planning.grammar import Grammar, Timing
from gateway.planning.plan import TokenPlan
from gateway.planning.tools import callable_tools
from gateway.prompt.shield import unshield


def plan_token_route(turn: Turn, served: ServedModel, vocabulary: Vocabulary, may_block: bool) -> TokenPlan:
    model = served.model
    check_schema_size(turn)
    tools = callable_tools(turn, model.profile, serves_tools=bool(model.profile.calls))
    text, tail = _render(turn, served)
    refuse_far_too_long(text, vocabulary.tokenizer, served.context_length)
    ids = vocabulary.encoder.encode(text, may_block=may_block)
    if not ids:
        raise InvalidRequest("The model's chat template made an empty prompt of these messages.", param="messages")
    if len(kept := truncated(ids, turn, served.context_length)) < len(ids):
        ids, text = kept, vocabulary.tokenizer.decode(kept)
        if turn.truncation_side == "right":
            tail = ""  # it ends in the middle of some message, so the model just writes on

    start = start_after(model.syntax, tail)
    apply_sampling_defaults(turn.sampling, served, start.state, turn.changes)
    return TokenPlan(
        turn=turn,
        served=served,
        prompt=Prompt(unshield(text), ids, tail),
        start=start,
        tools=tools,
        max_tokens=token_limit(turn, served.context_length, len(ids)),
        grammar=_grammar(turn, model, start),
        vocabulary=vocabulary,
    )


def _render(turn: Turn, served: ServedModel) -> tuple[str, str]:
    """The prompt, with request text shielded, and its tail."""
    model = served.model
    arguments = template_arguments(turn, served)
    text = model.renderer.render(turn, arguments.values)
    tail = model.renderer.tail(text)
    if arguments.thinking is False and not model.has_thinking_switch:
        skip = skipped_thought(model, start_after(model.syntax, tail).state)
        return text + skip, tail + model.syntax.markers.mark(skip)
    return text, tail


def _grammar(turn: Turn, model: LoadedModel, start: Start) -> Grammar | None:
    field = constrained_field(turn)
    if not field:
        return None
    if model.may_think(start.state):
        return Grammar(turn, model, field, Timing.AFTER_REASONING, "content")
    return Grammar(turn, model, field, Timing.NOW, start.state)
