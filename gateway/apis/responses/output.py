"""The objects of a reply: the response, and the items of its output."""

import time
from collections.abc import Mapping

import orjson

from gateway.apis import thoughts
from gateway.apis.responses.tools import ClientTool, custom_input
from gateway.core.events import Part, PartKind, Usage
from gateway.core.record import new_id
from gateway.core.turn import Json, Tool
from gateway.planning.plan import Plan

_ID_PREFIXES = {
    "reasoning": "rs",
    "message": "msg",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
}
# Those that a response must name, as they are when nobody sets them.
_NEUTRAL_SAMPLING = {"temperature": 1.0, "top_p": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}


def new_response() -> Json:
    """With every field that OpenAI's schema or that of Open Responses requires."""
    return {
        "id": f"resp_{new_id()}",
        "object": "response",
        "created_at": int(time.time()),
        "completed_at": None,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "model": "",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": None,
        "background": False,
        "previous_response_id": None,
        "truncation": "disabled",
        "instructions": None,
        "metadata": {},
        "store": False,
        "text": {"format": {"type": "text"}},
        "reasoning": None,
        "max_output_tokens": None,
        "max_tool_calls": None,
        "top_logprobs": 0,
        "service_tier": "default",
        "safety_identifier": None,
        "prompt_cache_key": None,
        **_NEUTRAL_SAMPLING,
    }


def echo(plan: Plan, echoed: Json) -> Json:
    """What a response repeats of its request, with the values in force."""
    turn = plan.turn
    sampling = {**_NEUTRAL_SAMPLING, **plan.served.default_sampling, **turn.sampling.fields}
    return echoed | {
        "model": plan.served.name,
        "max_output_tokens": turn.sampling.max_tokens,
        "parallel_tool_calls": turn.parallel_tool_calls,
        "top_logprobs": turn.reporting.top_logprobs or 0,
        "reasoning": {"effort": turn.reasoning.effort, "summary": None},
        **{name: sampling[name] for name in _NEUTRAL_SAMPLING},
        "tools": echoed["tools"] if turn.tools else [],
    }


def ending(output: list[Json], usage: Usage, *, cut: bool, stop_reason: str | int | None = None) -> Json:
    details = {"reason": "max_output_tokens"}
    if stop_reason == "repetition":
        details["stop_reason"] = "repetition"  # typed clients refuse a `reason` that they do not know
    return {
        "status": "incomplete" if cut else "completed",
        "incomplete_details": details if cut else None,
        "completed_at": None if cut else int(time.time()),
        "output": output,
        "usage": {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens or 0, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.total_tokens,
        },
    }


def content_part(kind: PartKind, text: str) -> Json:
    if kind == "reasoning":
        return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def opened_item(part: Part, tools: Mapping[str, Tool]) -> Json:
    item: Json
    if part.kind == "reasoning":
        item = {"type": "reasoning", "status": "in_progress", "summary": [], "content": []}
    elif part.kind == "content":
        item = {"type": "message", "status": "in_progress", "role": "assistant", "content": []}
    else:
        tool = known if isinstance(known := tools.get(part.name), ClientTool) else ClientTool("", own_name=part.name)
        if tool.is_search:
            item = {"type": "tool_search_call", "status": "in_progress", "execution": "client", "arguments": {}}
        elif tool.is_custom:
            item = {"type": "custom_tool_call", "input": ""}
        else:
            item = {"type": "function_call", "status": "in_progress", "arguments": ""}
        item["call_id"] = part.call_id
        if not tool.is_search:
            item["name"] = tool.own_name
        if tool.namespace:
            item["namespace"] = tool.namespace
    return {"id": f"{_ID_PREFIXES[item['type']]}_{new_id()}", **item}


def closed_item(opened: Json, part: Part, *, cut: bool) -> Json:
    """`cut` says that the reply ended early, with this part."""
    text = part.text
    if opened["type"] == "custom_tool_call":
        # The beginning of a command could pass for a whole one, so a broken call keeps its JSON.
        unwrapped = custom_input(text)
        return opened | ({"input": text, "status": "incomplete"} if unwrapped is None else {"input": unwrapped})
    if opened["type"] == "tool_search_call":
        return opened | _search_arguments(part)
    if part.kind == "call":
        return opened | {"arguments": text, "status": "completed" if part.complete else "incomplete"}
    item = opened | {"content": [content_part(part.kind, text)], "status": "incomplete" if cut else "completed"}
    if part.kind == "reasoning":
        # Asked for or not: it is all that some clients send back of a thought.
        item["encrypted_content"] = thoughts.pack(text)
    return item


def _search_arguments(call: Part) -> Json:
    """They are an object here. Broken ones stay the text that the model wrote."""
    if call.complete:
        return {"arguments": orjson.Fragment(call.text), "status": "completed"}
    return {"arguments": call.text, "status": "incomplete"}
