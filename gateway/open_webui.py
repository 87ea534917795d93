"""All that the gateway does for open-webui's sake."""

import html
import re
from collections.abc import Iterator
from dataclasses import replace

import orjson

from gateway.core.names import Change
from gateway.core.turn import Json, Message, ToolCall, Turn

# Its built-in tools take about 7,000 tokens of every request.
_LEAST_CONTEXT_FOR_BUILTIN_TOOLS = 16_384

# No header marks its title, tag and follow-up requests, so they are known by the opening of their default prompts.
_HEADING = "### Task:\n"
# Each answer is a small JSON object, which is useless when cut. Five follow-ups may have 400 characters each.
_MOST_TOKENS = {
    "Generate a concise title summarizing the chat history": 128,
    "Generate a concise, 3-5 word title": 128,
    "Generate 1-3 broad tags categorizing": 128,
    "Predict 3-5 useful messages": 512,
    "Suggest 3-5 relevant follow-up": 512,
}

DETAILS_START = "<details"
_DETAILS = re.compile(r'<details\s+type="(reasoning|tool_calls|code_interpreter)"((?:\s+[\w-]+="[^"]*")*)\s*>')
_DETAILS_END = "</details>"
_ATTRIBUTE = re.compile(r'\s([\w-]+)="([^"]*)"')
_SUMMARY = re.compile(r"\A\s*<summary>[^<]*</summary>")
_QUOTE_SIGN = re.compile(r"^> ?", re.M)


def model_info(calls_tools: bool, context_length: int | None) -> Json:
    """The `info` of an entry in /v1/models, which open-webui takes as the model's settings."""
    has_room = not context_length or context_length >= _LEAST_CONTEXT_FOR_BUILTIN_TOOLS
    return {"meta": {"capabilities": {"builtin_tools": calls_tools and has_room, "usage": True}}}


def reasoning_delta(reasoning: str) -> Json:
    """open-webui sends reasoning back with a call's result only when it came in this field."""
    return {"reasoning_details": [{"type": "reasoning.text", "text": reasoning, "index": 0}]}


def tame_background_task(turn: Turn) -> Turn:
    """Such a request would otherwise think, and run on at length."""
    if not (most := _token_cap(turn)):
        return turn
    sampling = replace(turn.sampling, max_tokens=min(turn.sampling.max_tokens or most, most))
    # The budget is for a model that thinks all the same, or a template argument that tells it to.
    reasoning = replace(turn.reasoning, enabled=False, budget=0)
    return turn.changed(Change.BACKGROUND_TASK, sampling=sampling, reasoning=reasoning)


def _token_cap(turn: Turn) -> int | None:
    """A task is one user message, after the system prompt that the model may have been given in open-webui."""
    if turn.stream or turn.tools or [message.role for message in turn.messages] not in (["user"], ["system", "user"]):
        return None
    text = turn.messages[-1].text
    if not text.startswith(_HEADING):
        return None
    return next((most for opening, most in _MOST_TOKENS.items() if text.startswith(opening, len(_HEADING))), None)


def unpack_details(message: Message) -> list[Message]:
    """The messages that an assistant message's `<details>` display blocks stand for; none if it has no such block."""
    blocks = list(_blocks(message.text))
    return _without_details(message, blocks) if len(blocks) > 1 else []


def _blocks(text: str) -> Iterator[tuple[str, str, dict[str, str], str]]:
    """Each display block: the text before it, its type, attributes and body. Last comes the rest, with no type."""
    done = 0
    while (match := _DETAILS.search(text, done)) and (end := text.find(_DETAILS_END, match.end())) >= 0:
        attributes = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(match[2])}
        yield text[done : match.start()], match[1], attributes, _SUMMARY.sub("", text[match.end() : end]).strip()
        done = end + len(_DETAILS_END)
    yield text[done:], "", {}, ""


def _without_details(message: Message, blocks: list[tuple[str, str, dict[str, str], str]]) -> list[Message]:
    messages: list[Message] = []
    texts: list[str] = []
    thoughts: list[str] = []
    for before, kind, attributes, body in blocks:
        texts.append(before.strip())
        if kind == "reasoning":
            thoughts.append(_QUOTE_SIGN.sub("", html.unescape(body)))
        elif kind == "tool_calls" and attributes.get("name"):
            call = ToolCall(attributes.get("id", ""), attributes["name"], _unquoted(attributes.get("arguments", "")))
            messages.append(Message("assistant", (_paragraphs(texts),), _paragraphs(thoughts), (call,)))
            if result := attributes.get("result") or html.unescape(body):
                messages.append(Message("tool", (_unquoted(result),), tool_call_id=call.id))
            texts, thoughts = [], []
        else:
            texts += [body, attributes.get("output", "")]
    last = replace(message, parts=(_paragraphs(texts),), reasoning=message.reasoning or _paragraphs(thoughts))
    return [*messages, last] if last.text or last.tool_calls or not messages else messages


def _paragraphs(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))


def _unquoted(value: str) -> str:
    """An attribute holds its text as a JSON string."""
    try:
        text = orjson.loads(value)
    except ValueError:
        return value
    return text if isinstance(text, str) else value
