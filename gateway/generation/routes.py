"""The back end and the steering for each kind of plan."""

from array import array

from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.generation.backends.base import Backend
from gateway.generation.backends.chat import ChatBackend
from gateway.generation.backends.completions import CompletionsBackend
from gateway.generation.backends.generate import GenerateBackend
from gateway.generation.chunks import Ask
from gateway.generation.steering.base import Steering
from gateway.generation.steering.chat_route import ChatSteering
from gateway.generation.steering.token_route import TokenSteering
from gateway.planning.grammar import Timing
from gateway.planning.plan import Plan, TokenPlan


def backend_for(plan: Plan, choice: int = 0) -> Backend:
    if not isinstance(plan, TokenPlan):
        return ChatBackend(plan, choice)
    return GenerateBackend(plan, choice) if plan.media else CompletionsBackend(plan, choice)


def steering_for(plan: Plan, choice: int, record: Record) -> Steering:
    return TokenSteering(plan, choice, record) if isinstance(plan, TokenPlan) else ChatSteering(plan, choice, record)


def planned_body(plan: Plan) -> Json:
    """What vLLM is asked for the plan as it stands, before any steering."""
    grammar = plan.grammar.as_planned if plan.grammar and plan.grammar.timing is Timing.NOW else None
    body = backend_for(plan).body(Ask(max_tokens=plan.max_tokens, grammar=grammar))
    return {key: list(value) if isinstance(value, array) else value for key, value in body.items()}
