"""Planning a request that is sent as token ids. The gateway renders them, or for some models has vLLM do it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
from gateway.core.prompt import LONG_PROMPT, Prompt, packed
from gateway.core.turn import Json, Media, Turn
from gateway.grammar.demands import constrained_field
from gateway.grammar.planned import Grammar, Timing
from gateway.models.model import LoadedModel, Vocabulary
from gateway.models.served import ServedModel
from gateway.parsing.machine import Start
from gateway.planning.chat_route import rendering_request
from gateway.planning.checks import plan_checks
from gateway.planning.defaults import skipped_thought, template_arguments, with_sampling_defaults, with_token_limits
from gateway.planning.plan import TokenPlan
from gateway.planning.tools import callable_tools
from gateway.prompt.renderer import Rendered
from gateway.prompt.shield import unshield
from gateway.vllm.completions import CompletionsBackend
from gateway.vllm.generate import GenerateBackend
from gateway.vllm.server import GrammarStart
from gateway.vllm.weight_versions import VersionedBackend

# Tokens per chunk when no client is watching. vLLM and the gateway both pay mostly by the chunk.
_UNSTREAMED_INTERVAL = 8
_LEAST_PROBE = 1_000_000  # characters


@dataclass(eq=False)
class Unrendered(Exception):
    """Planning waits for vLLM's render route to answer `body` with the prompt's ids, and goes on with `plan`."""

    turn: Turn
    served: ServedModel
    vocabulary: Vocabulary
    body: Json
    skips_thought: bool

    def plan(self, ids: list[int]) -> TokenPlan:
        model, tokenizer = self.served.model, self.vocabulary.tokenizer
        text = tokenizer.decode(ids)
        if self.skips_thought and (skipped := skipped_thought(model, model.start_after(text).state)):
            text, ids = text + skipped, ids + tokenizer.encode(skipped)
        return plan_with_ids(self.turn, self.served, self.vocabulary, Rendered(text, (), set()), ids)


def plan_token_route(turn: Turn, served: ServedModel, may_block: bool) -> TokenPlan | None:
    """None where vLLM knows more than the gateway."""
    model, vocabulary = served.model, served.model.vocabulary
    if vocabulary and served.server.gives_prompt_ids and _may_have_vllms_ids(turn, model):
        raise _unrendered(turn, served, vocabulary)
    if not vocabulary or needs_chat_route(turn, served):
        return None
    if model.cannot_chat:
        raise InvalidRequest(model.cannot_chat, param="model", code="no_chat_template")
    text, media, _ = rendered = render(turn, served)
    refuse_far_too_long(text, vocabulary.tokenizer, served.context_length)
    ids = vocabulary.encoder.encode(text, may_block=may_block)
    if not ids:
        raise InvalidRequest("The model's chat template made an empty prompt of these messages.", param="messages")
    if turn.has_media and not (len(media) == len(turn.media) and _has_a_place_for_each(media, ids, model, vocabulary)):
        return None
    return plan_with_ids(turn, served, vocabulary, rendered, ids)


def plan_with_ids(
    turn: Turn, served: ServedModel, vocabulary: Vocabulary, rendered: Rendered, ids: Sequence[int]
) -> TokenPlan:
    model, (text, media, changes) = served.model, rendered
    start = model.start_after(text)
    if len(kept := truncated(ids, turn, served.context_length)) < len(ids):
        ids, text = kept, vocabulary.tokenizer.decode(kept)
        if turn.prompting.truncation_side == "right":
            start = model.start_after("")  # it ends in the middle of some message, so the model just writes on
    prompt = Prompt(unshield(text), packed(ids) if len(ids) > LONG_PROMPT else ids)
    turn = with_token_limits(turn, served, len(ids))
    max_tokens = token_limit(turn, served.context_length, len(ids))
    if (turn.sampling.max_tokens or max_tokens) != max_tokens:
        changes = changes | {Change.MAX_TOKENS_CLAMPED}
    turn = with_sampling_defaults(turn, served, start.state, changes)
    if media and turn.reporting.weight_versions:
        turn = turn.ignoring("return_weight_versions")
    grammar = _grammar(turn, served, start, prompt.text, vocabulary) if constrained_field(turn) else None
    checks = plan_checks(turn, served, grammar) if grammar or turn.tools else None
    if grammar and grammar.field == "tools":
        grammar = None  # strict calls are checked, and only one that fails is drawn under it
    return TokenPlan(
        turn=turn,
        served=served,
        prompt=prompt,
        start=start,
        tools=callable_tools(turn),
        max_tokens=max_tokens,
        grammar=grammar,
        checks=checks,
        backend=_backend(turn, served, vocabulary, prompt.token_ids, media, has_grammar=grammar is not None),
        vocabulary=vocabulary,
    )


def _asks_for_vllm(turn: Turn, model: LoadedModel) -> bool:
    """For its chat fields, for a template of the request's own where the operator allows one, or for its parser."""
    has_unknown_calls = turn.tools and not model.profile.calls
    has_chat_fields = turn.prompting.chat_fields and not turn.has_media  # beside media, the back end knows best
    return bool(has_chat_fields or "chat_template" in turn.sampling.fields or has_unknown_calls)


def _may_have_vllms_ids(turn: Turn, model: LoadedModel) -> bool:
    """Not with media, whose placeholders would come back expanded, and not for a prompt that vLLM has to cut."""
    return not (turn.has_media or turn.prompting.truncate_to is not None or _asks_for_vllm(turn, model))


def _unrendered(turn: Turn, served: ServedModel, vocabulary: Vocabulary) -> Unrendered:
    arguments = template_arguments(turn, served)
    turn, body = rendering_request(turn.changed(*arguments.changes), served, arguments.values)
    skips_thought = arguments.thinking is False and not served.model.has_thinking_switch
    return Unrendered(turn, served, vocabulary, body, skips_thought)


def needs_chat_route(turn: Turn, served: ServedModel) -> bool:
    model = served.model
    if model.takes_chat_route or _asks_for_vllm(turn, model):
        return True
    if not turn.has_media:
        return False
    has_placeholders = all(item.kind in model.facts.placeholders for item in turn.media)
    return not (has_placeholders and served.server.takes_media and GenerateBackend.takes(turn, served.server.version))


def render(turn: Turn, served: ServedModel) -> Rendered:
    model, arguments = served.model, template_arguments(turn, served)
    text, media, changes = model.renderer.render(turn, arguments.values)
    if arguments.thinking is False and not model.has_thinking_switch:
        text += skipped_thought(model, model.start_after(text).state)
    return Rendered(text, media, changes | arguments.changes)


def _has_a_place_for_each(
    media: Sequence[Media], ids: Sequence[int], model: LoadedModel, vocabulary: Vocabulary
) -> bool:
    """If not, vLLM would decode the prompt to look for them, and so make control tokens of request text."""
    expected = sum((model.facts.placeholders[item.kind] for item in media), Counter[str]())
    return all(ids.count(vocabulary.controls[token]) == count for token, count in expected.items())


def _grammar(turn: Turn, served: ServedModel, start: Start, prompt: str, vocabulary: Vocabulary) -> Grammar:
    model, fields = served.model, turn.sampling.fields
    # The generate endpoint can be told not to wait for its reasoning parser.
    known = GrammarStart() if turn.has_media else served.server.grammar_start
    is_open = model.syntax.states[start.state].part == "reasoning"
    closers = known.after if known and (is_open or known.awaits_opener) else frozenset()
    if not model.may_think(start.state):
        timing = Timing.NOW
    elif constrained_field(turn) == "tools":
        timing = Timing.SECOND_REQUEST  # only a call that is drawn again gets it
    elif not known or (known.is_misled_by_history and any(closer in prompt for closer in closers)):
        timing = Timing.SECOND_REQUEST
    elif closers:
        timing = Timing.HELD_BY_VLLM
    elif vocabulary.overrides_eos or fields.get("ignore_eos") or fields.get("min_tokens"):
        timing = Timing.SECOND_REQUEST  # vLLM would end the grammar at a token that does not end the request
    else:
        timing = Timing.AROUND_THOUGHT
    markers = model.syntax.markers
    return Grammar(turn, model.profile, markers, timing, start.state, vllms_closers=closers, can_redraw=True)


def _backend(
    turn: Turn,
    served: ServedModel,
    vocabulary: Vocabulary,
    ids: Sequence[int],
    media: Sequence[Media],
    has_grammar: bool,
) -> CompletionsBackend:
    is_steered = has_grammar or turn.reasoning.budget is not None
    needs_each_token = turn.stream or is_steered or turn.reporting.top_logprobs is not None
    interval = turn.sampling.fields.get("stream_interval", 1 if needs_each_token else _UNSTREAMED_INTERVAL)
    name, common = served.upstream_name, (vocabulary, turn.sampling, turn.reporting, has_grammar, ids, interval)
    if not media:
        return (VersionedBackend if turn.reporting.weight_versions else CompletionsBackend)(name, *common)
    # Only vLLM's chat endpoint picks the adapter for a kind of media by itself, and only where just one fits.
    if len(adapters := served.server.media_adapters & {item.kind for item in media}) == 1:
        [name] = adapters
    return GenerateBackend(name, *common, media, served.default_sampling, turn.prompting.chat_fields)


def token_limit(turn: Turn, context_length: int | None, prompt_tokens: int) -> int | None:
    asked, least_room = turn.sampling.max_tokens, turn.prompting.least_room
    if not context_length:
        return asked
    room = context_length - prompt_tokens
    # In a small context, reserving more than half would refuse conversations that cannot be made shorter.
    reserved = max(min(least_room, asked or least_room, context_length // 2), 1)
    if room < reserved:
        raise _over_the_context(context_length, str(prompt_tokens), reserved)
    return min(asked or room, room)


def truncated(ids: Sequence[int], turn: Turn, context_length: int | None) -> Sequence[int]:
    keep = turn.prompting.truncate_to
    if keep == -1:
        keep = max(context_length - (turn.sampling.max_tokens or 1), 1) if context_length else None
    if keep is None or keep >= len(ids):
        return ids
    if keep == 0:
        raise InvalidRequest("`truncate_prompt_tokens` leaves no prompt.", param="truncate_prompt_tokens")
    return ids[-keep:] if turn.prompting.truncation_side == "left" else ids[:keep]


def refuse_far_too_long(text: str, tokenizer: Tokenizer, context_length: int | None) -> None:
    """Tokenizing megabytes only to refuse them would take seconds and gigabytes, so their start is tried first."""
    if not context_length:
        return
    probe_length = max(16 * context_length, _LEAST_PROBE)
    if len(text) < 2 * probe_length:
        return
    # What follows a text changes only its last few tokens, so the whole has far more than half of these.
    least_tokens = len(tokenizer.encode(unshield(text[:probe_length]))) // 2
    if least_tokens > context_length:
        raise _over_the_context(context_length, f"more than {least_tokens}")


def _over_the_context(context_length: int, tokens: str, reserved: int = 1) -> InvalidRequest:
    """Clients know this error by Anthropic's wording or by OpenAI's, and Claude Code reads the first two numbers."""
    return InvalidRequest(
        f"prompt is too long: {tokens} tokens > {context_length - reserved} maximum. "
        f"This model's maximum context length is {context_length} tokens, the answer included. Shorten the messages.",
        param="messages",
        code="context_length_exceeded",
    )
