"""Checks a Turn, fills in its defaults, and chooses its route."""

from dataclasses import replace

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest, WouldBlock
from gateway.core.turn import Turn
from gateway.grammar.turn import constrained_field
from gateway.models.served import ServedModel
from gateway.open_webui import tame_background_task
from gateway.planning.chat_route import plan_chat_route
from gateway.planning.defaults import apply_request_defaults
from gateway.planning.media import settle_media
from gateway.planning.media_parts import content_part, has_a_place_for_each, media_for_token_route
from gateway.planning.plan import Plan, TokenPlan
from gateway.planning.token_route import plan_token_route
from gateway.planning.tools import calls_are_vllms
from gateway.settings import Settings


def make_plan(turn: Turn, served: ServedModel, settings: Settings, *, may_block: bool = True) -> Plan:
    """Changes the turn in place, and names each change in `turn.changes`.

    Without `may_block` it raises WouldBlock rather than do slow one-time work. It can then be called again.
    """
    if served.model.facts.broken_limit and not may_block:
        raise WouldBlock
    if too_old := served.server.too_old:
        raise InvalidRequest(too_old, code="upstream_too_old")
    _refuse_conflicts(turn)
    if settings.background_tasks:
        tame_background_task(turn)
    apply_request_defaults(turn, served)
    settle_media(turn, {})
    _settle_continuation(turn)
    return _plan_with_token_ids(turn, served, may_block) or plan_chat_route(turn, served)


def _plan_with_token_ids(turn: Turn, served: ServedModel, may_block: bool) -> TokenPlan | None:
    """None where vLLM knows more than the gateway."""
    model = served.model
    # A request's own template, where the operator allows one, is vLLM's to render.
    if model.takes_chat_route or not model.vocabulary or turn.needs_chat_route or "chat_template" in turn.sampling:
        return None
    if turn.tools and calls_are_vllms(turn, served):
        return None
    if not turn.has_media:
        return plan_token_route(turn, served, model.vocabulary, may_block)
    if (media := media_for_token_route(turn, served)) is None:
        return None
    plan = plan_token_route(turn, served, model.vocabulary, may_block)
    if not has_a_place_for_each(plan, media):
        turn.changes.discard(Change.MARKERS_ESCAPED)
        return None
    return replace(plan, media=[content_part(item) for item in media])


def _refuse_conflicts(turn: Turn) -> None:
    if not turn.messages:
        raise InvalidRequest("At least one message is needed.", param="messages")
    structured = turn.sampling.get("structured_outputs", {})
    if structured and turn.answer_schema is not None:
        raise InvalidRequest("response_format and structured_outputs cannot both be set.", param="structured_outputs")
    if structured.get("structural_tag") and (field := constrained_field(turn)):
        raise InvalidRequest(f"A structural_tag leaves no way to enforce `{field}`.", param="structured_outputs")
    if turn.continue_final_message and turn.add_generation_prompt:
        raise InvalidRequest(
            "continue_final_message and add_generation_prompt cannot both be true.", param="continue_final_message"
        )


def _settle_continuation(turn: Turn) -> None:
    last = turn.messages[-1]
    unsaid = turn.continue_final_message is None and turn.add_generation_prompt is None
    if unsaid and last.role == "assistant" and last.text and not last.tool_calls:
        turn.continue_final_message = True
        turn.changes.add(Change.FINAL_MESSAGE_CONTINUED)
