"""Assistant text that clients send back with the thought, or their own display markup, still in it."""

from dataclasses import replace

from gateway import open_webui
from gateway.core.names import Change
from gateway.core.turn import Message
from gateway.profiles.schema import Profile

_COMMON_MARKERS = ("<think>", "</think>")
_BEFORE_A_MENTION = tuple(" `\"'([“‘「")


def signs_of_packing(profile: Profile) -> set[str]:
    return {open_webui.DETAILS_START}.union(*_thought_markers(profile))


def may_be_packed(message: Message, signs: set[str]) -> bool:
    """A quick test, which nearly all messages fail."""
    return not message.has_media and any(map(message.text.__contains__, signs))


def unpack(message: Message, profile: Profile, changes: set[Change]) -> list[Message]:
    """The messages that an assistant message stands for."""
    if unpacked := open_webui.unpack_details(message):
        changes.add(Change.DETAILS_UNPACKED)
        return unpacked
    may_end_a_thought = profile.thinking is not None and not message.reasoning
    if split := _split_thought(message.text, _thought_markers(profile), may_end_a_thought):
        changes.add(Change.REASONING_EXTRACTED)
        return [replace(message, reasoning=message.reasoning or split[0].strip(), parts=(split[1].lstrip("\r\n"),))]
    return [message]


def open_thought(text: str, profile: Profile) -> str | None:
    """The thought that a text begins and does not end."""
    return _open_thought(text.lstrip(), _thought_markers(profile))


def _open_thought(text: str, markers: list[tuple[str, str]]) -> str | None:
    for opener, closer in markers:
        if text.startswith(opener) and closer not in text:
            return text[len(opener) :].lstrip("\n")
    return None


def _thought_markers(profile: Profile) -> list[tuple[str, str]]:
    """Each opener with its closer."""
    if not profile.thinking:
        return [_COMMON_MARKERS]
    closer = profile.thinking.close.strip()
    return [_COMMON_MARKERS, *((opener, closer) for opener in profile.output.thought_openers()[:1])]


def _split_thought(text: str, markers: list[tuple[str, str]], may_end_one: bool) -> tuple[str, str] | None:
    text = text.lstrip()
    for opener, closer in markers:
        thought, closed, answer = text.partition(closer)
        if thought.startswith(opener):
            if closed:
                return thought[len(opener) :], answer
        # Where the prompt opened the thought, a server with no parser gave the client only its end.
        elif closed and may_end_one and opener not in thought and not thought.endswith(_BEFORE_A_MENTION):
            return thought, answer
    return None if (unclosed := _open_thought(text, markers)) is None else (unclosed, "")
