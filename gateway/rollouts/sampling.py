"""A rollout's samples are the model's own, under the values that the trainer forces."""

from dataclasses import replace
from typing import Annotated

from pydantic import ConfigDict, Field

from gateway.apis.fields import Count, Positive, RequestPart, SamplingFields
from gateway.core.turn import MOST_REDRAWS, Json, Strictness, Turn
from gateway.planning.plan import Plan
from gateway.vllm.sampling import sampling_of


class Forced(SamplingFields):
    model_config = ConfigDict(extra="forbid")

    max_tokens: Positive | None = None
    thinking_token_budget: Count | None = None
    loop_guard: bool | None = None
    redraws: Annotated[int, Field(ge=0, le=MOST_REDRAWS)] | None = None
    strict_tools: Strictness | None = None


class RolloutRequest(RequestPart):
    model_config = ConfigDict(extra="forbid")

    sampling: Forced = Field(default_factory=Forced)


def as_sampled_in_rollout(turn: Turn, forced: Json) -> Turn:
    """The gateway steps in only where the trainer or the request says so, whatever the operator's defaults."""
    fields, asked = dict(forced), turn.sampling
    reasoning = replace(turn.reasoning, budget=fields.pop("thinking_token_budget", turn.reasoning.budget))
    strict_tools = fields.pop("strict_tools", turn.strict_tools or False)
    sampling = replace(
        asked,
        max_tokens=fields.pop("max_tokens", asked.max_tokens),
        loop_guard=fields.pop("loop_guard", asked.loop_guard or False),
        redraws=fields.pop("redraws", asked.redraws or 0),
        is_models_own=True,
        fields={**asked.fields, **fields},  # the rest
    )
    # Agent SDKs mark every tool as strict, and a strict call that fails its schema would be drawn again.
    if not (strict_tools or sampling.redraws) and any(tool.strict for tool in turn.tools):
        turn = replace(turn.ignoring("tools.strict"), waives_strict=True)
    return replace(turn, sampling=sampling, reasoning=reasoning, strict_tools=strict_tools)


def sampling_in_force(plan: Plan) -> Json:
    """With vLLM's own defaults, as far as they are known."""
    sampling = plan.turn.sampling
    limits = {"max_tokens": plan.max_tokens, "stop": sampling.stop, "thinking_token_budget": plan.turn.reasoning.budget}
    guards = {"loop_guard": sampling.loop_guard, "redraws": sampling.redraws}
    grammar = {"grammar": bool(plan.grammar or plan.turn.structured_outputs)}
    return sampling_of({**plan.served.default_sampling, **sampling.fields, **limits}) | guards | grammar
