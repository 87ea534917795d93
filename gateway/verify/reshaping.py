"""vLLM reshapes messages before its template sees them, so the very same template can give it another prompt."""

import json
from collections.abc import Collection

from gateway.core.errors import InvalidRequest
from gateway.core.turn import Json
from gateway.planning.defaults import template_arguments
from gateway.planning.plan import TokenPlan
from gateway.prompt.conversation import build_conversation
from gateway.prompt.shield import Shield
from gateway.verify.findings import Departure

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


def reshaping_behind(plan: TokenPlan, prompts: Collection[list[int]]) -> Departure | None:
    """The reshaping, if any, with which the gateway's own template gives one of vLLM's prompts."""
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
