"""Planning a request whose prompt vLLM renders."""

from dataclasses import replace

from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
from gateway.core.prompt import Prompt
from gateway.core.turn import Json, ToolChoice, Turn
from gateway.grammar.demands import constrained_field
from gateway.grammar.planned import Grammar, Timing
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.planning.checks import plan_checks
from gateway.planning.defaults import template_arguments, with_sampling_defaults
from gateway.planning.plan import ChatPlan, Plan
from gateway.planning.tools import callable_tools
from gateway.profiles.schema import Calls, Profile
from gateway.prompt.conversation import build_conversation
from gateway.prompt.defusing import defuse
from gateway.prompt.shield import Shield, unshield
from gateway.template.facts import EFFORT_ARGUMENT
from gateway.vllm.chat import ChatBackend, ChatPrompt, with_arguments_as_text
from gateway.vllm.refusals import Cause

_NO_SHIELD = Shield(())
# Keeps calls in the history as calls, for a model whose call syntax only vLLM knows.
_SOME_CALL_SYNTAX = Calls(forms=["{object}"])
_THINKING_ARGUMENTS = {"enable_thinking", "reasoning_effort"}
_CANNOT_FORCE = "To force a call of this model on the chat route, vLLM needs --enable-auto-tool-choice and its parser."


def plan_chat_route(turn: Turn, served: ServedModel) -> ChatPlan:
    if turn.reporting.weight_versions:
        turn = turn.ignoring("return_weight_versions")
    model = served.model
    if turn.must_call and not served.server.forces_calls:
        raise InvalidRequest(_CANNOT_FORCE, param="tool_choice")
    is_strict = turn.strict_tools is True or (turn.must_call and served.server.frames_grammars)
    if is_strict and _vllm_enforces_tools(served):  # its parser goes by each tool's own field
        turn = replace(turn, tools=tuple(replace(tool, strict=True) for tool in turn.tools))
    turn, is_constrained = _with_grammar_settled(turn, served)

    arguments = template_arguments(turn, served)
    estimate = _estimate_prompt(turn, model, arguments.values)
    start = model.start_after(estimate)
    profile = _profile_for_vllms_template(served)
    prompt, repairs = _chat_prompt(turn, profile, arguments.values, model.shield, estimate)
    if served.server.lacks_template and "chat_template" not in turn.sampling.fields:
        own = model.checkpoint
        prompt = replace(prompt, template=own.tool_template if prompt.tools and own.tool_template else own.template)
    turn = with_sampling_defaults(turn, served, start.state, {Change.CHAT_ROUTE, *arguments.changes, *repairs})

    grammar = None
    if is_constrained:
        state = "content" if model.syntax.states[start.state].part else start.state
        grammar = Grammar(_gateways_part(turn, model), model.profile, model.syntax.markers, Timing.NOW, state)
    turn, backend = _without_refused(turn, _backend(turn, served, prompt, is_constrained), served)
    max_tokens = turn.sampling.max_tokens
    limits = served.server.token_limits
    most = min(filter(None, [served.context_length, limits.most if limits else None]), default=None)
    if max_tokens and most and max_tokens > most:
        turn, max_tokens = turn.changed(Change.MAX_TOKENS_CLAMPED), most
    return ChatPlan(
        turn=turn,
        served=served,
        prompt=Prompt(unshield(estimate), []),
        start=start,
        tools=callable_tools(turn),
        max_tokens=max_tokens,
        grammar=grammar,
        checks=plan_checks(turn, served, grammar),
        backend=backend,
    )


def rendering_request(turn: Turn, served: ServedModel, arguments: Json) -> tuple[Turn, Json]:
    """The turn with its changes named, and the body that asks vLLM for the ids of its prompt."""
    model = served.model
    prompt, repairs = _chat_prompt(
        turn, model.profile, arguments, model.shield, _estimate_prompt(turn, model, arguments)
    )
    backend = replace(_backend(turn, served, prompt, has_grammar=False), tool_choice="auto", thinking_budget=None)
    turn, backend = _without_refused(turn, backend, served)
    return turn.changed(*repairs), backend.rendering_body()


def chat_prompt_of(plan: Plan) -> ChatPrompt:
    """What vLLM must be given to render the plan's prompt itself."""
    if isinstance(plan, ChatPlan):
        return plan.backend.prompt
    return _chat_prompt(plan.turn, plan.served.model.profile, template_arguments(plan.turn, plan.served).values)[0]


def _chat_prompt(
    turn: Turn, profile: Profile, arguments: Json, shield: Shield = _NO_SHIELD, estimate: str = ""
) -> tuple[ChatPrompt, set[Change]]:
    """With the history mended and the markers in request text broken, and the names of the changes."""
    if turn.tools and not profile.calls:
        profile = profile.model_copy(update={"calls": _SOME_CALL_SYNTAX})
    conversation, prompting = build_conversation(turn, profile, shield), turn.prompting
    try:
        given = [conversation.messages, conversation.tools, shield.value(dict(prompting.template_arguments))]
        (messages, tools, own), is_broken = defuse(given, shield, estimate)
    except RecursionError:
        raise InvalidRequest("The request is nested too deeply.", param="messages") from None
    prompt = ChatPrompt([*map(with_arguments_as_text, messages)], tools, {**arguments, **own}, prompting)
    return prompt, conversation.changes | ({Change.MARKERS_BROKEN} if is_broken else set())


def _profile_for_vllms_template(served: ServedModel) -> Profile:
    """vLLM may have been given a template with tools, to go with its parser, where the checkpoint's has none."""
    profile = served.model.profile
    if profile.calls or profile.history.lists_tools or not served.server.parses_calls:
        return profile
    takes_tools = {"lists_tools": True, "writes_calls": True, "writes_results": True}
    return profile.model_copy(update={"history": profile.history.model_copy(update=takes_tools)})


def _vllm_enforces_tools(served: ServedModel) -> bool:
    """Where only it knows their syntax, or would put a grammar for calls within an answer."""
    return not served.model.profile.calls or served.server.frames_grammars


def _gateways_part(turn: Turn, model: LoadedModel) -> Turn:
    """The turn as the gateway's grammar sees it."""
    return turn if model.profile.calls else replace(turn, tools=(), tool_choice="auto")


def _with_grammar_settled(turn: Turn, served: ServedModel) -> tuple[Turn, bool]:
    """And whether it gets one. A single request cannot both leave reasoning free and be sure of its grammar."""
    model, field = served.model, constrained_field(_gateways_part(turn, served.model))
    # A call that vLLM forces leaves nothing to constrain.
    if not field or served.server.frames_grammars or (turn.must_call and not model.profile.calls):
        return turn, False
    only_governs_calls = field in ("tools", "tool_choice") and not turn.must_call and turn.format.schema is None
    if only_governs_calls and model.thinks:  # not worth the reasoning that it would cost
        return turn.ignoring("tool_choice" if field == "tool_choice" else "tools.strict"), False
    if not (model.has_thinking_switch and model.profile.thinking):
        return turn, True
    own, switches = turn.prompting.template_arguments, model.profile.thinking.enable
    prompting = replace(turn.prompting, template_arguments={key: own[key] for key in own if key not in switches})
    return replace(turn, prompting=prompting, reasoning=replace(turn.reasoning, enabled=False)), True


def _estimate_prompt(turn: Turn, model: LoadedModel, arguments: Json) -> str:
    """How the prompt will end, as far as the gateway's copy of the template can tell."""
    text_only = tuple(replace(message, parts=(message.text,)) for message in turn.messages)
    try:
        return model.renderer.render(replace(turn, messages=text_only), arguments).text
    except InvalidRequest as error:
        if error.param != "messages":
            raise
        return ""  # vLLM's template has the last word


def _backend(turn: Turn, served: ServedModel, prompt: ChatPrompt, has_grammar: bool) -> ChatBackend:
    model = served.model
    tool_choice: ToolChoice = turn.tool_choice
    if not _vllm_enforces_tools(served) and (has_grammar or tool_choice != "auto"):
        # The gateway's grammar does the forcing, and vLLM's parser would put another in its place.
        tool_choice = "auto" if served.default("exclude_tools_when_tool_choice_none") else "none"
    sampling = turn.sampling
    if served.server.frames_grammars and turn.format.schema is not None and not turn.must_call:
        sampling = replace(sampling, fields={**sampling.fields, "structured_outputs": {"json": turn.format.schema}})
    return ChatBackend(
        model=served.upstream_name,
        tokens=model.vocabulary,
        sampling=sampling,
        reporting=turn.reporting,
        has_grammar=has_grammar,
        prompt=prompt,
        tool_choice=tool_choice,
        stop_texts=() if model.vocabulary or turn.sampling.fields.get("ignore_eos") else model.stop_texts,
        thinking_budget=turn.reasoning.budget if model.thinks or not model.checkpoint.template else None,
        effort=prompt.template_arguments.get(EFFORT_ARGUMENT) if served.server.frames_grammars else None,
    )


def _without_refused(turn: Turn, backend: ChatBackend, served: ServedModel) -> tuple[Turn, ChatBackend]:
    """The request as a vLLM takes it that lacks some flag, or renders in code."""
    refuses = served.server.refuses
    if Cause.NO_AUTO_TOOL_CHOICE in refuses and backend.prompt.tools and backend.tool_choice == "auto":
        backend = replace(backend, tool_choice="none")  # the tools are still rendered, and the gateway parses calls
    if Cause.THINKING_BUDGET in refuses and backend.thinking_budget is not None:
        turn, backend = turn.ignoring("thinking_token_budget"), replace(backend, thinking_budget=None)
    if Cause.TEMPLATE_ARGUMENTS in refuses and (arguments := backend.prompt.template_arguments):
        if turn.prompting.template_arguments.keys() - _THINKING_ARGUMENTS:
            turn = turn.ignoring("chat_template_kwargs")
        effort = arguments.get("reasoning_effort")
        thinks = arguments.get("enable_thinking", effort and effort != "none")
        backend = replace(backend, prompt=replace(backend.prompt, template_arguments={}), thinks=thinks)
    return turn, backend
