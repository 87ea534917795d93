"""Whether the gateway's prompt is the one that vLLM's chat endpoint builds."""

from collections.abc import Sequence

from gateway.core.names import Change
from gateway.models.model import LoadedModel
from gateway.planning.defaults import skipped_thought
from gateway.planning.plan import Plan
from gateway.verify.findings import Check, first_difference, spell

# These cannot alter a prompt, so they are never offered as the reason for a difference.
_BESIDE_THE_PROMPT = {
    Change.SAMPLING_DEFAULTS,
    Change.REQUEST_DEFAULTS,
    Change.MAX_TOKENS_CLAMPED,
    Change.CHAT_ROUTE,
}


def check_prompt(plan: Plan, ours: list[int], as_sent: list[int], as_changed: list[int]) -> Check:
    """`as_sent` and `as_changed` are vLLM's prompts for the request before and after the gateway's changes.

    Either is empty when vLLM refused. A change explains a difference only if vLLM, given the changed request, arrives
    at the gateway's prompt: the mere presence of a change would excuse a wrong template too.
    """
    model = plan.served.model
    theirs = as_changed or as_sent
    difference = first_difference(model, ("gateway", ours), ("vLLM", theirs)) if theirs else None
    if begins_twice(model, ours):
        message = f"The gateway's prompt begins with {spell(model, ours[:1])} twice."
        remedy = "Take one of the two out of the chat template."
        return Check("fault", "second_bos", message, remedy, difference=difference)
    if not ours or not theirs:
        return Check("skipped", message="vLLM's chat endpoint gave no prompt to compare.")
    if ours == as_sent:
        return Check("ok", tokens=len(ours))
    changes = ", ".join(sorted(plan.changes - _BESIDE_THE_PROMPT))
    if as_changed and _is_same_but_for_own_edits(plan, ours, as_changed):
        difference = first_difference(model, ("gateway", ours), ("vLLM", as_sent)) if as_sent else None
        if changes or not difference:
            return Check("explained" if changes else "ok", changes or None, tokens=len(ours), difference=difference)
        message = "The templates agree, but vLLM reads this request otherwise, and no change names that."
        return Check("fault", "unnamed_change", message, "Report it with the output of --json.", difference=difference)
    if changes and not as_changed:
        return Check("skipped", message="vLLM's chat endpoint refuses the request as the gateway changed it.")
    if plan.served.server.frames_grammars and not model.takes_chat_route:
        return Check("explained", model.profile.vllm.renderer, tokens=len(ours), difference=difference)
    if begins_twice(model, theirs):
        message = f"vLLM's chat prompt begins with {spell(model, theirs[:1])} twice, and the gateway's once."
        remedy = "Have vLLM's template write it once, and leave add_special_tokens off in chat."
        return Check("fault", "second_bos", message, remedy, difference=difference)
    return Check(
        "fault",
        "other_template",
        f"vLLM renders another prompt than the gateway does with {_template_origin(model)}.",
        "Give `vllm serve` and the gateway the same --chat-template, and put vLLM's "
        "--default-chat-template-kwargs, if any, under defaults.chat_template_kwargs.",
        difference=difference,
    )


def begins_twice(model: LoadedModel, ids: Sequence[int]) -> bool:
    return len(ids) > 1 and ids[0] == ids[1] and (not model.vocabulary or ids[0] in model.vocabulary.controls.values())


def _is_same_but_for_own_edits(plan: Plan, ours: list[int], theirs: list[int]) -> bool:
    """No request can make vLLM spell a marker out, or close a thought that its template opens."""
    model, changes = plan.served.model, plan.changes
    if ours == theirs or not model.vocabulary:
        return ours == theirs
    if plan.turn.has_media:  # vLLM has expanded the placeholders in both
        decode = model.vocabulary.tokenizer.decode
        added = [skipped_thought(model, state) for state in model.syntax.states if Change.THINKING_SWITCHED in changes]
        is_edited = bool({Change.MARKERS_ESCAPED, Change.THINKING_SWITCHED} & changes)
        return is_edited and any(decode(ours) == decode(theirs) + text for text in ["", *added])
    encode, texts = model.vocabulary.tokenizer.encode, [plan.prompt.text]
    if Change.THINKING_SWITCHED in changes:
        texts += [plan.prompt.text.removesuffix(skipped_thought(model, state)) for state in model.syntax.states]
    is_spelled_as_usual = encode(plan.prompt.text) == ours
    return (is_spelled_as_usual or Change.MARKERS_ESCAPED in changes) and theirs in map(encode, texts)


def _template_origin(model: LoadedModel) -> str:
    return f"the template {model.template_name or f'from {model.checkpoint.source}'}"
