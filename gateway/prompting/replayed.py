"""Assistant text that clients send back with the thought, or their own display markup, still in it."""

import html
import re
from collections.abc import Iterator
from dataclasses import replace

import orjson

from gateway.core.changes import Change
from gateway.core.turn import Message, ToolCall
from gateway.profiles.schema import Profile

_COMMON_MARKERS = ("<think>", "</think>")
_DETAILS = re.compile(r'<details\s+type="(reasoning|tool_calls|code_interpreter)"((?:\s+[\w-]+="[^"]*")*)\s*>')
_DETAILS_END = "</details>"
_ATTRIBUTE = re.compile(r'\s([\w-]+)="([^"]*)"')
_SUMMARY = re.compile(r"\A\s*<summary>[^<]*</summary>")
_QUOTE_SIGN = re.compile(r"^> ?", re.M)
_BEFORE_A_MENTION = (" ", "`", '"', "'")


def unpack(message: Message, profile: Profile, changes: set[str]) -> list[Message]:
    """The messages that an assistant message stands for."""
    if message.has_media:
        return [message]
    if "<details" in message.text and (blocks := list(_blocks(message.text)))[0][1]:
        changes.add(Change.DETAILS_UNPACKED)
        return _without_details(message, blocks)
    if split := _split_thought(message.text, profile):
        changes.add(Change.REASONING_EXTRACTED)
        return [replace(message, reasoning=message.reasoning or split[0].strip(), parts=(split[1].lstrip("\r\n"),))]
    return [message]


def open_thought(text: str, profile: Profile) -> str | None:
    """The thought that a text begins and does not end."""
    text = text.lstrip()
    for opener, closer in _markers(profile):
        if text.startswith(opener) and closer not in text:
            return text[len(opener) :].lstrip("\n")
    return None


def _markers(profile: Profile) -> list[tuple[str, str]]:
    if not profile.thinking:
        return [_COMMON_MARKERS]
    closer = profile.thinking.close.strip()
    return [_COMMON_MARKERS, *((opener, closer) for opener in profile.output.thought_openers()[:1])]


def _split_thought(text: str, profile: Profile) -> tuple[str, str] | None:
    for opener, closer in _markers(profile):
        thought, closed, answer = text.lstrip().partition(closer)
        if thought.startswith(opener):
            if closed:
                return thought[len(opener) :], answer
        # Where the prompt opened the thought, a server with no parser gave the client only its end.
        elif closed and profile.thinking and opener not in thought and not thought.endswith(_BEFORE_A_MENTION):
            return thought, answer
    return None if (unclosed := open_thought(text, profile)) is None else (unclosed, "")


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
