"""Whether the model writes the same through the gateway as through /v1/completions, streamed or not."""

from collections.abc import Awaitable, Callable

from gateway.core.record import Record
from gateway.grammar.planned import Timing
from gateway.planning.plan import Plan
from gateway.verify.findings import Check, Difference, first_difference
from gateway.vllm.direct import Observed

# Batching changes the order of a GPU's sums. This is two steps of a bfloat16 logit between 16 and 32.
_NEAR_TIE = 0.25
_REPORT_IT = "Run it again while the server is idle. If it stays, report it with the output of --json."

NextLogprobs = Callable[[list[int]], Awaitable[dict[int, float]]]  # the likeliest tokens after a prompt and a reply


async def check_output(plan: Plan, ours: Observed, record: Record, theirs: Observed, likeliest: NextLogprobs) -> Check:
    difference = _difference(plan, ("gateway", ours), ("chat" if plan.turn.has_media else "completions", theirs))
    if not difference:
        if line := _line_not_in(theirs.content, ours, plan):
            message = f"The tokens agree, but the gateway spelled {line!r}, which is not in vLLM's text."
            return Check("fault", "other_text", message, "Check that --tokenizer names the files that vLLM uses.")
        return Check("ok", tokens=len(ours.ids))
    if cause := _intervention(plan, ours, record, difference.position):
        return Check("explained", cause, tokens=difference.position, difference=difference)
    if tie := await _near_tie(ours, difference, likeliest):
        return tie
    reference = "vLLM's chat endpoint" if plan.turn.has_media else "/v1/completions"
    message = f"With the same prompt, the model wrote other tokens through the gateway than through {reference}."
    return Check("fault", "other_output", message, _REPORT_IT, difference=difference)


async def check_stream(plan: Plan, whole: Observed, streamed: Observed, likeliest: NextLogprobs) -> Check:
    if difference := _difference(plan, ("unstreamed", whole), ("streamed", streamed)):
        if tie := await _near_tie(whole, difference, likeliest):
            return tie
        message = "The model wrote other tokens for the streamed request."
        return Check("fault", "other_stream", message, _REPORT_IT, difference=difference)
    for name in ("reasoning", "content", "calls", "finish_reason", "stop_reason", "completion_tokens"):
        if (left := getattr(whole, name)) != (right := getattr(streamed, name)):
            message = f"The same tokens gave the {name} {left!r} unstreamed, and {right!r} streamed."
            return Check("fault", "other_stream", message, _REPORT_IT)
    return Check("ok", tokens=len(whole.ids))


def _difference(plan: Plan, *named_replies: tuple[str, Observed]) -> Difference | None:
    return first_difference(plan.served.model, *((name, reply.ids) for name, reply in named_replies))


def _line_not_in(text: str, ours: Observed, plan: Plan) -> str | None:
    """The gateway turns ids into text by itself. vLLM has its own ways with added tokens and broken characters."""
    vocabulary, written = plan.served.model.vocabulary, f"{ours.reasoning}\n{ours.content}"
    if not vocabulary or plan.turn.sampling.skip_special_tokens or "\ufffd" in written:
        return None
    missing = (line for line in map(str.strip, written.split("\n")) if line not in text)
    return next((line for line in missing if not any(added in line for added in vocabulary.tokenizer.added)), None)


def _intervention(plan: Plan, ours: Observed, record: Record, at: int) -> str | None:
    """What made the gateway end or steer the output, if it did so no later than this position."""
    if at == len(ours.ids):
        if ours.stop_reason == "repetition":
            return "loop_guard"
        if ours.finish_reason != "length" and (plan.turn.sampling.stop or plan.served.model.stop_texts):
            return "stop_string"
        if ours.calls and not plan.turn.parallel_tool_calls:
            return "parallel_tool_calls"
    if at >= record.usage.reasoning_tokens:
        if record.budgets_spent:
            return "thinking_budget"
        if record.loops:
            return "loop_guard"
        if plan.grammar and plan.grammar.timing is not Timing.NOW:
            return "grammar_after_thought"
    return None


async def _near_tie(reply: Observed, difference: Difference, likeliest: NextLogprobs) -> Check | None:
    left, right = (side.token_id for side in difference.sides)
    logprobs = await likeliest(reply.prompt_ids + reply.ids[: difference.position])
    if left is None or right is None or not {left, right} <= logprobs.keys():
        return None
    if (gap := abs(logprobs[left] - logprobs[right])) > _NEAR_TIE:
        return None
    message = f"Two tokens are {gap:.3f} apart in log probability, so batching can decide between them."
    return Check("near_tie", "near_tie", message, tokens=difference.position, difference=difference)
