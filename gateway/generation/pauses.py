"""Having vLLM end a request itself, where the gateway would otherwise close it.

Only at the end of a request does vLLM tell which weights sampled it, and how much of the prompt it found in its cache.
So a request for which that matters is given stop strings, or a token limit, at the points where the gateway expects to
step in. If it did not mean to after all, the reply carries on with a further request.
"""

from gateway.planning.plan import Plan, TokenPlan
from gateway.vllm.chunks import Ask, Ending

# Markers take a few tokens that a budget does not count.
BUDGET_SLACK = 8
# These go by what one request has generated, as a seed does.
_STATEFUL_SAMPLING = ("presence_penalty", "frequency_penalty", "min_tokens")


def with_pauses(ask: Ask, plan: Plan, *, at_budget: bool) -> Ask:
    if ask.grammar or (not plan.grammar and plan.turn.structured_outputs):
        return ask  # a grammar cannot be taken up half way
    if not isinstance(plan, TokenPlan):
        is_all_answer = not (plan.may_think or plan.turn.tools)
        stops = [stop for stop in plan.turn.sampling.stop or () if stop.strip()] if is_all_answer else []
        return ask._replace(pause_at=stops) if stops else ask
    pause_at = () if plan.grammar else _stop_strings(plan)
    pause_after = _budget_limit(plan, ask) if at_budget else None
    return ask._replace(pause_at=pause_at, pause_after=pause_after) if pause_at or pause_after else ask


def is_pause(ending: Ending, ask: Ask) -> bool:
    if ending.reason == "length":
        return ask.pause_after is not None and ending.stop_reason is None
    return ending.stop_reason in ask.pause_at


def _stop_strings(plan: TokenPlan) -> list[str]:
    """A client's stop strings do not count within reasoning or a call, which vLLM cannot know."""
    own_stops, clients_stops = plan.served.model.stop_texts, list(plan.turn.sampling.stop or ())
    if not (own_stops or clients_stops):
        return []
    may_pause_in_vain = plan.may_think or bool(plan.tools)
    can_carry_on = _can_carry_on_unchanged(plan)
    if may_pause_in_vain and not can_carry_on:
        return []
    if plan.may_think or not can_carry_on:
        clients_stops = [stop for stop in clients_stops if stop.strip()]  # the blank lines after a marker don't count
    return [*clients_stops, *own_stops]


def _budget_limit(plan: TokenPlan, ask: Ask) -> int | None:
    budget = plan.turn.reasoning.budget
    if budget is None or ask.written or not (plan.may_think and _can_carry_on_unchanged(plan)):
        return None
    limit = budget + BUDGET_SLACK
    return limit if ask.max_tokens and limit < ask.max_tokens else None


def _can_carry_on_unchanged(plan: Plan) -> bool:
    sampling = plan.turn.sampling.fields
    return sampling.get("seed") is None and not any(sampling.get(name) for name in _STATEFUL_SAMPLING)
