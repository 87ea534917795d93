"""What a reply is checked for, and how a spoilt call or answer may be drawn again."""

from dataclasses import dataclass

from gateway.checking.checker import Checker
from gateway.core.json_text import loads
from gateway.core.turn import Json, Turn
from gateway.grammar.demands import begun_json
from gateway.grammar.planned import Grammar
from gateway.models.served import ServedModel

_DEFAULT_REDRAWS = 2
_GREEDY_BELOW = 1e-5  # vLLM's bound for the temperature


@dataclass(frozen=True, slots=True)
class Checks:
    checker: Checker  # for all the choices
    redraws: int  # 0 where another draw would be the same
    # For a call that is drawn again. Strict tools alone put none on the first draw, so that its keys keep their order.
    grammar: Grammar | None
    answer_schema: Json | None
    answer_prefill: str


def plan_checks(turn: Turn, served: ServedModel, grammar: Grammar | None) -> Checks | None:
    """`turn` has its sampling defaults."""
    schema = None if turn.must_call else _answer_schema(turn)
    if schema is None and (not turn.tools or turn.tool_choice == "none"):
        return None
    asked = (turn.sampling.redraws, served.default("redraws"), _DEFAULT_REDRAWS)
    redraws = next(count for count in asked if count is not None)
    # A client's own structural tag cannot be taken up half way.
    if _is_greedy(turn, served) or turn.structured_outputs.get("structural_tag"):
        redraws = 0
    return Checks(Checker(), redraws, grammar, schema, begun_json(turn))


def _answer_schema(turn: Turn) -> Json | None:
    if turn.format.schema is not None:
        return turn.format.schema
    asked = turn.structured_outputs
    schema = loads(asked["json"]) if isinstance(asked.get("json"), str) else asked.get("json")
    if schema and isinstance(schema, dict):
        return schema
    return {"type": "object"} if asked.get("json_object") else None


def _is_greedy(turn: Turn, served: ServedModel) -> bool:
    sampling = {**served.default_sampling, **turn.sampling.fields}
    return bool(sampling.get("temperature", 1) < _GREEDY_BELOW or sampling.get("top_k") == 1)
