"""Checks a Turn, fills in its defaults, and chooses its route."""

from dataclasses import replace

from gateway.checking.checker import load_validator
from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
from gateway.core.turn import Turn
from gateway.grammar.demands import check_schema_size, constrained_field, constrains_answer
from gateway.models.served import ServedModel
from gateway.open_webui import tame_background_task
from gateway.planning.chat_route import plan_chat_route
from gateway.planning.defaults import with_request_defaults
from gateway.planning.media import with_media_settled
from gateway.planning.plan import Plan
from gateway.planning.token_route import plan_token_route
from gateway.planning.tools import able_to_call, check_tool_choice
from gateway.profiles.schema import Profile
from gateway.prompt.history import ends_with_result
from gateway.settings import Settings


def make_plan(turn: Turn, served: ServedModel, settings: Settings, *, may_block: bool = True) -> Plan:
    """A pure function, so a plan that is not used leaves nothing behind.

    Raises Unrendered if only vLLM can give the prompt's ids, and without `may_block` WouldBlock for slow one-time work.
    """
    turn, served = settled(turn, served, settings, may_block)
    return plan_token_route(turn, served, may_block) or plan_chat_route(turn, served)


def settled(turn: Turn, served: ServedModel, settings: Settings, may_block: bool) -> tuple[Turn, ServedModel]:
    if too_old := served.server.too_old:
        raise InvalidRequest(too_old, code="upstream_too_old")
    _refuse_conflicts(turn)
    check_tool_choice(turn)
    if turn.tools:
        served = able_to_call(served)
    if settings.background_tasks:
        turn = tame_background_task(turn)
    turn = with_request_defaults(turn, served)
    if turn.tools or constrains_answer(turn):
        check_schema_size(turn)
        load_validator(may_block=may_block)
    turn = with_media_settled(turn, served.server)
    return _with_continuation_settled(turn, served.model.profile), served


def _refuse_conflicts(turn: Turn) -> None:
    if not turn.messages:
        raise InvalidRequest("At least one message is needed.", param="messages")
    structured = turn.structured_outputs
    if structured and turn.format.schema is not None:
        raise InvalidRequest("response_format and structured_outputs cannot both be set.", param="structured_outputs")
    if structured.get("structural_tag") and (field := constrained_field(turn)):
        raise InvalidRequest(f"A structural_tag leaves no way to enforce `{field}`.", param="structured_outputs")
    if turn.prompting.continue_final_message and turn.prompting.add_generation_prompt:
        raise InvalidRequest(
            "continue_final_message and add_generation_prompt cannot both be true.", param="continue_final_message"
        )


def _with_continuation_settled(turn: Turn, profile: Profile) -> Turn:
    last, prompting = turn.messages[-1], turn.prompting
    if last.role != "assistant":
        return turn
    if ends_with_result(last, profile):
        return replace(turn, prompting=replace(prompting, continue_final_message=False))
    unsaid = prompting.continue_final_message is None and prompting.add_generation_prompt is None
    if unsaid and last.text and not last.tool_calls:
        return turn.changed(Change.FINAL_MESSAGE_CONTINUED, prompting=replace(prompting, continue_final_message=True))
    return turn
