"""Where vLLM's own chat endpoint departs from /v1/completions, and what would mend it without the gateway."""

import json
from collections.abc import Collection, Iterator

from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.turn import Json
from gateway.models.model import LoadedModel
from gateway.planning.defaults import template_arguments
from gateway.planning.plan import TokenPlan
from gateway.prompt.conversation import build_conversation
from gateway.prompt.shield import Shield
from gateway.verify.findings import Departure, spell
from gateway.verify.prompts import begins_twice
from gateway.vllm.direct import Observed
from gateway.vllm.refusals import Cause

_CALLS = Departure(
    "calls_reshaped",
    "It hands the template a past call with the arguments parsed and ahead of the name, which changes the prompt.",
    "Give vLLM a --chat-template that writes a call's name and arguments one by one.",
)
_PARTS = Departure(
    "content_as_parts",
    "It hands the template each text as a list of parts, which changes the prompt.",
    "Start vLLM with --chat-template-content-format string.",
)


def refusal(model: LoadedModel, error: GatewayError) -> Departure:
    if Cause.NO_TOOL_PARSER.explains(error):
        return Departure("missing_parser", "It refuses requests with tools.", _tool_parser_flags(model))
    if Cause.NO_TEMPLATE.explains(error):
        return Departure("refused", "It has no chat template.", "Start vLLM with --chat-template FILE.")
    remedy = "Send the request in the form that `gateway render` shows."
    return Departure("refused", f"It refuses the request: {error.message[:300]}", remedy)


def prompt_departures(model: LoadedModel, ours: Observed, chat: Observed) -> Iterator[Departure]:
    if begins_twice(model, chat.prompt_ids) and not begins_twice(model, ours.prompt_ids):
        message = f"Its prompt begins with {_spell(model, chat.prompt_ids[0])} twice."
        yield Departure("second_bos", message, 'Send "add_special_tokens": false, and write it once in the template.')


def output_departures(model: LoadedModel, ours: Observed, completion: Observed, chat: Observed) -> Iterator[Departure]:
    """All three had the same prompt."""
    if not (chat.ids and completion.ids):
        return
    stop_ids = model.vocabulary.stop_ids if model.vocabulary else []
    if passed := [n for n in chat.ids[: None if chat.finish_reason == "length" else -1] if n in stop_ids]:
        yield Departure(
            "stop_never_seen",
            f"It writes on past {_spell(model, passed[0])}, which ends the model's turn.",
            f'Add {passed[0]} to eos_token_id in generation_config.json, or send "stop_token_ids": {stop_ids}.',
        )
    if chat.finish_reason != "length" and chat.ids == completion.ids[: len(chat.ids)] != completion.ids:
        yield Departure(
            "stopped_early",
            f"It stops at {_spell(model, chat.ids[-1])}, before the model's turn is over.",
            f'Send "ignore_eos": true and "stop_token_ids": {stop_ids}.',
        )
    if stripped := _stripped(model, chat):
        message = f"It drops {stripped} from the text, so a client cannot tell the reply's parts apart."
        yield Departure("special_tokens_stripped", message, 'Send "skip_special_tokens": false.')
    if ours.reasoning and not chat.reasoning and chat.ids[:1] == ours.ids[:1]:
        parser = model.profile.vllm.reasoning_parser
        remedy = f"Start vLLM with --reasoning-parser {parser}." if parser else _no_parser(model)
        yield Departure("missing_parser", "It leaves the reasoning in the answer.", remedy)
    if ours.calls and not chat.calls and chat.ids[: len(ours.ids) - 1] == ours.ids[:-1]:
        yield Departure("missing_parser", "It leaves tool calls in the answer as text.", _tool_parser_flags(model))


def _stripped(model: LoadedModel, chat: Observed) -> str:
    """The markers that the model wrote and that neither a parser took nor the text shows."""
    if not model.vocabulary or chat.reasoning or chat.calls:
        return ""
    markers = model.vocabulary.special_ids & model.syntax.markers.by_id.keys()
    # Those at the very end part nothing.
    last_text = max(
        (n for n, token_id in enumerate(chat.ids) if token_id not in model.vocabulary.special_ids), default=0
    )
    written = dict.fromkeys(_spell(model, token_id) for token_id in chat.ids[:last_text] if token_id in markers)
    return " and ".join(text for text in written if text not in chat.content)


def _tool_parser_flags(model: LoadedModel) -> str:
    if parser := model.profile.vllm.tool_call_parser:
        return f"Start vLLM with --enable-auto-tool-choice --tool-call-parser {parser}."
    return _no_parser(model)


def _no_parser(model: LoadedModel) -> str:
    return f"The profile {model.profile.name} knows of no vLLM parser for this: use the gateway, or a parser plugin."


def _spell(model: LoadedModel, token_id: int) -> str:
    return spell(model, [token_id])


def reshaping_behind(plan: TokenPlan, prompts: Collection[list[int]]) -> Departure | None:
    """vLLM reshapes messages before its template sees them, so the very same template can give it another prompt.

    The reshaping, if any, with which the gateway's own template gives one of vLLM's prompts.
    """
    turn, model = plan.turn, plan.served.model
    conversation = build_conversation(turn, model.profile, Shield(()), rendered_here=True)
    variables = {
        **model.checkpoint.named_tokens,
        **template_arguments(turn, plan.served).values,
        **turn.prompting.template_arguments,
        "tools": conversation.tools,
        "add_generation_prompt": turn.prompting.add_generation_prompt is not False,
    }

    def render(messages: list[Json]) -> str:
        return model.facts.template.render(variables | {"messages": messages})

    try:
        unreshaped, with_calls = render(conversation.messages), [*map(_reshape_calls, conversation.messages)]
        for departure, messages in [(_CALLS, with_calls), (_PARTS, [*map(_as_parts, with_calls)])]:
            if (text := render(messages)) != unreshaped and plan.vocabulary.tokenizer.encode(text) in prompts:
                return departure
    except (InvalidRequest, ValueError):
        pass
    return None


def _reshape_calls(message: Json) -> Json:
    def reshape(call: Json) -> Json:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        function = {"arguments": json.loads(arguments) if isinstance(arguments, str) else arguments, "name": name}
        return {"id": call["id"], "function": function, "type": "function"}

    return message | {"tool_calls": [*map(reshape, message["tool_calls"])]} if "tool_calls" in message else message


def _as_parts(message: Json) -> Json:
    is_wrapped = message["role"] != "tool" and isinstance(message["content"], str)
    return message | {"content": [{"type": "text", "text": message["content"]}]} if is_wrapped else message
