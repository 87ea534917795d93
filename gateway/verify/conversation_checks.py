"""One conversation: through the gateway, through /v1/completions and through vLLM's own chat endpoint."""

from dataclasses import replace

from gateway.apis.chat.decode import decode_chat
from gateway.core.errors import GatewayError
from gateway.core.turn import Json
from gateway.models.served import ServedModel
from gateway.planning.chat_route import chat_prompt_of
from gateway.planning.plan import Plan, TokenPlan
from gateway.planning.planner import make_plan
from gateway.verify import departures
from gateway.verify.clients import Gateway
from gateway.verify.conversations import BUILT_IN, SampleConversation
from gateway.verify.departures import reshaping_behind
from gateway.verify.findings import Check, ConversationReport, ModelAnswer
from gateway.verify.outputs import NextLogprobs, check_output, check_stream
from gateway.verify.prompts import check_prompt
from gateway.verify.syntax import leaked_marker
from gateway.verify.vocabulary import check_tokenizer
from gateway.vllm.direct import Direct, Observed, is_refusal
from gateway.vllm.refusals import Cause
from gateway.vllm.sampling import sampling_part

_PROMPT_FIELDS = (
    "messages",
    "tools",
    "tool_choice",
    "chat_template_kwargs",
    "continue_final_message",
    "add_generation_prompt",
    "return_prompt_text",
)
_NOT_FOR_COMPLETIONS = (*_PROMPT_FIELDS, "logprobs", "top_logprobs")
# vLLM ignores the first, and refuses the second unless it has a reasoning parser.
_GATEWAY_FIELDS = ("loop_guard", "thinking_token_budget")


async def check_conversation(
    conversation: SampleConversation, max_tokens: int, served: ServedModel, gateway: Gateway, direct: Direct
) -> ConversationReport:
    report, request = ConversationReport(conversation.name), conversation.greedy(served.name, max_tokens)
    try:
        await _check(report, request, served, gateway, direct)
    except GatewayError as error:
        # A template may well rule out a kind of conversation, such as one without thinking.
        if conversation in BUILT_IN and error.status == 400 and await _is_refused(direct, request):
            skipped = Check("skipped", message=f"vLLM's chat endpoint refuses this too. {error.message}")
            report.checks = dict.fromkeys(("prompt", "output", "stream"), skipped)
        else:
            report.error = error.message
    return report


async def _check(
    report: ConversationReport, request: Json, served: ServedModel, gateway: Gateway, direct: Direct
) -> None:
    settings, model = gateway.pipeline.settings, served.model
    turn = decode_chat(request, settings).turn
    # Where only vLLM can render the model, its chat endpoint is asked directly for the prompt.
    plan = make_plan(turn, served.knowing(replace(served.server, gives_prompt_ids=False)), settings)
    ours, record = await gateway.chat(request, stream=False)
    plan = replace(plan, turn=plan.turn.changed(*record.changes))
    report.changes = sorted(plan.changes)
    calls = [f"{name}({arguments})" for name, arguments in ours.calls]
    report.answer = ModelAnswer(turn.messages[-1].text, ours.reasoning, ours.content, calls, ours.finish_reason)

    plain_request = {key: value for key, value in request.items() if key not in _GATEWAY_FIELDS}
    as_sent, refusal = await _own_chat(direct, plain_request)
    as_changed = as_sent
    if as_sent.prompt_ids != ours.prompt_ids:
        as_changed, _ = await _own_chat(direct, _with_changes(plain_request, plan))
    vllms_prompts = as_sent.prompt_ids, as_changed.prompt_ids
    prompt = check_prompt(plan, ours.prompt_ids, *vllms_prompts)
    if prompt.verdict == "fault" and isinstance(plan, TokenPlan):
        # Before the template is blamed: the tokenizers may differ on just this text, or vLLM may feed it otherwise.
        tokenizer = await check_tokenizer(model, plan.vocabulary, direct, plan.prompt.text)
        if tokenizer.verdict == "fault":
            prompt = tokenizer
        elif prompt.cause != "second_bos" and (cause := reshaping_behind(plan, vllms_prompts)):
            prompt = Check("explained", cause.cause, tokens=len(ours.prompt_ids), difference=prompt.difference)
            report.departures.append(cause)
    report.checks["prompt"] = prompt
    report.departures += [departures.refusal(model, refusal)] if refusal else []
    report.departures += departures.prompt_departures(model, ours, as_sent)

    likeliest: NextLogprobs = direct.next_logprobs
    if plan.turn.has_media:
        reference = _with_same_sampling(_with_changes(plain_request, plan), plan)

        async def likeliest(ids: list[int]) -> dict[int, float]:
            return await direct.chat_logprobs(reference, len(ids) - len(ours.prompt_ids))

        theirs, _ = await _own_chat(direct, reference)
        if theirs.prompt_ids != ours.prompt_ids or plan.grammar:
            message = "vLLM's chat endpoint cannot be given this very prompt and grammar."
            report.checks["output"] = Check("skipped", message=message)
        else:
            theirs.content = f"{theirs.reasoning}\n{theirs.content}"
            report.checks["output"] = await check_output(plan, ours, record, theirs, likeliest)
    elif not ours.prompt_ids:
        report.checks["output"] = Check("skipped", message="/v1/completions cannot be given this prompt.")
    else:
        completion = await direct.complete(_completion_body(plan, ours))
        report.checks["output"] = await check_output(plan, ours, record, completion, likeliest)
        # A stop string would end the two at different places.
        if as_changed.prompt_ids == ours.prompt_ids and not request.get("stop"):
            report.departures += departures.output_departures(model, ours, completion, as_changed)

    if report.checks["output"].verdict != "fault" and (leak := leaked_marker(plan, ours, str(request))):
        report.checks["output"] = leak

    streamed, _ = await gateway.chat(request, stream=True)
    report.checks["stream"] = await check_stream(plan, ours, streamed, likeliest)


async def _own_chat(direct: Direct, request: Json) -> tuple[Observed, GatewayError | None]:
    """vLLM's reply, which is empty if it gives none, and its refusal of the request as it stands."""
    try:
        return await direct.chat(request), None
    except GatewayError as error:
        if not is_refusal(error):
            raise
        if Cause.NO_TOOL_PARSER.explains(error) and request.get("tool_choice") != "none":
            reply, _ = await _own_chat(direct, request | {"tool_choice": "none"})  # the tools are still rendered
            return reply, error
        return Observed(), error


async def _is_refused(direct: Direct, request: Json) -> bool:
    try:
        reply, _ = await _own_chat(direct, request)
    except GatewayError:
        return False
    return not reply.finish_reason


def _with_changes(request: Json, plan: Plan) -> Json:
    """The request with the conversation and template arguments that the gateway made of it."""
    changed = plan.first_body()
    if isinstance(plan, TokenPlan):
        prompt = chat_prompt_of(plan)
        changed = prompt.fields() | {"return_prompt_text": True}
        if prompt.tools:
            changed["tool_choice"] = "auto" if plan.turn.tool_choice == "auto" else "none"
    dropped = (*_PROMPT_FIELDS, "reasoning_effort", "documents", "add_special_tokens", "truncate_prompt_tokens")
    kept = {key: value for key, value in request.items() if key not in dropped}
    return kept | {key: changed[key] for key in _PROMPT_FIELDS if key in changed}


def _with_same_sampling(request: Json, plan: Plan) -> Json:
    sent = sampling_part(plan.first_body())
    stops: Json = {key: sent[key] for key in ("stop_token_ids", "ignore_eos", "skip_special_tokens") if key in sent}
    return {**request, **plan.turn.sampling.fields, **stops}


def _completion_body(plan: Plan, ours: Observed) -> Json:
    body = {key: value for key, value in plan.first_body().items() if key not in _NOT_FOR_COMPLETIONS}
    return body | {"prompt": ours.prompt_ids}
