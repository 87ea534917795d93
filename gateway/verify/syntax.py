"""Whether the gateway can read what the model's chat template says that it writes."""

from gateway.models.model import LoadedModel
from gateway.planning.plan import Plan
from gateway.verify.findings import Check
from gateway.vllm.direct import Observed

_REMEDY = "Run `gateway profiles MODEL --yaml`, correct that profile, and pass its folder with --profile-dir."


def check_syntax(model: LoadedModel) -> Check:
    origin = model.origin
    if origin.template_has_tools and not model.profile.calls:
        causes = "".join(f" {gap}." for gap in origin.gaps[:1])
        message = f"The chat template has tools, but the profile {model.profile.name} cannot read calls.{causes}"
        return Check("fault", "unread_tools", message, _REMEDY)
    for name, how in origin.misread.items():
        message = f"The profile {model.profile.name} misreads {name} as the chat template writes it: {how}"
        return Check("fault", "misread_turn", message, _REMEDY)
    return Check("ok")


def leaked_marker(plan: Plan, reply: Observed, request_text: str) -> Check | None:
    """A control token in the reply's text. One that the request spells may well be quoted."""
    vocabulary = plan.served.model.vocabulary
    # Within a JSON string that a grammar holds, a marker is text.
    shown = reply.reasoning if (plan.grammar and plan.grammar.constrains_answer) else reply.reasoning + reply.content
    written = set(reply.ids)
    for text, token_id in vocabulary.controls.items() if vocabulary else ():
        if token_id in written and text in shown and text not in request_text:
            message = f"The model wrote the control token {text}, which the profile does not know, so clients see it."
            return Check("fault", "leaked_marker", message, _REMEDY)
    return None
