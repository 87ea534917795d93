"""Finding where a replica starts a grammar in a reply that begins with a thought.

With --reasoning-parser, vLLM holds a grammar back until that parser sees the thought end. No route tells of the flag,
and the parser need not agree with the profile, so the gateway tries it.
"""

import asyncio

from gateway.core.errors import GatewayError
from gateway.core.turn import Message, Turn
from gateway.models.model import LoadedModel
from gateway.vllm.probes import Probes
from gateway.vllm.server import GrammarStart

_QUESTION = Turn(messages=(Message("user", ("Which city?",)),))
_THOUGHT = "Let me see."


async def find_grammar_start(model: LoadedModel, probes: Probes, vllms_prompt: list[int] | None) -> GrammarStart | None:
    """None where that cannot be relied on, or the model does not think. `vllms_prompt` is for one that vLLM renders."""
    vocabulary, thinking = model.vocabulary, model.profile.thinking
    if (model.takes_chat_route and not vllms_prompt) or not (vocabulary and thinking and model.thinks):
        return None
    if ids := vllms_prompt:
        text = vocabulary.tokenizer.decode(ids)
    else:
        try:
            text = model.renderer.render(_QUESTION, model.profile.chat_template_kwargs | thinking.enable).text
        except GatewayError:
            return None
        ids = list(await asyncio.to_thread(vocabulary.encoder.encode, text))
    states, encode = model.profile.output.states, vocabulary.tokenizer.encode
    state, opener = states[model.start_after(text).state], ""
    if state.part != "reasoning":
        if not (openers := model.profile.output.thought_openers()):
            return None
        state, opener = states[states["start"].markers[openers[0]]], openers[0]
    prompt = [*ids, *encode(opener + _THOUGHT)]

    before, within = await asyncio.gather(*map(probes.enforces_grammar_after, [ids, prompt]))
    if before and within:
        return GrammarStart()
    if before is None or within is not False:
        return None

    async def starts_right_after(closer: str) -> bool:
        ids = encode(closer)
        if not await probes.enforces_grammar_after([*prompt, *ids]):
            return False
        return len(ids) == 1 or await probes.enforces_grammar_after([*prompt, *ids[:-1]]) is False

    closers = [closer for closer in state.exact_markers() if await starts_right_after(closer)]
    if not closers and model.checkpoint.response_template:
        # In a prompt, vLLM's parser for those takes a closer that ends like the start of a turn for a new turn.
        turn_starts = tuple(model.profile.output.turn_starts)
        closers = [closer for closer in state.exact_markers() if closer.endswith(turn_starts)]
    if not closers:
        return None
    earlier_thought = encode(opener + _THOUGHT + closers[0])
    with_history = [[*earlier_thought, *each] for each in ([prompt] if before else [prompt, ids])]
    is_misled = set(await asyncio.gather(*map(probes.enforces_grammar_after, with_history))) != {False}
    return GrammarStart(frozenset(closers), is_misled_by_history=is_misled, awaits_opener=not before)
