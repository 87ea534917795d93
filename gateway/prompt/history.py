"""Mending the history that clients send into the shape that a family was trained on."""

from dataclasses import replace
from operator import attrgetter

from gateway.core.names import Change
from gateway.core.turn import Media, Message, Turn
from gateway.profiles.schema import History, Profile
from gateway.prompt.replayed import may_be_packed, signs_of_packing, unpack
from gateway.prompt.rounds import one_call_each, pair_results, result_as_user
from gateway.prompt.schema_text import shows_schema, with_schema

# Stands between a result and a user message. Some templates refuse an empty one.
_ACKNOWLEDGEMENT = Message("assistant", ("OK.",))
_NOTICE_LABEL = "[System message]"
_ROLE, _CALLS = attrgetter("role"), attrgetter("tool_calls")


def mend(turn: Turn, profile: Profile, added_system: str = "") -> tuple[list[Message], set[Change]]:
    """The turn's messages, mended, and the names of the repairs."""
    history, changes = profile.history, set[Change]()
    messages = _plain_messages(turn, profile, changes)
    if added_system:
        messages = _with_system_text(messages, added_system)
    if shows_schema(turn, is_prescribed=bool(profile.schema_prompt)):
        changes.add(Change.SCHEMA_SHOWN)
        messages = with_schema(messages, turn, profile)
    uses_tools = any(map(_CALLS, messages)) or "tool" in map(_ROLE, messages)
    if uses_tools:
        messages = pair_results(messages, history, changes, open_ended=not turn.prompting.opens_a_turn)
        if not (history.writes_results and (history.writes_calls or profile.calls)):
            messages = [_as_prose(message, not profile.calls, changes) for message in messages]
    messages = _user_first(_place_system(messages, history, changes), history, bool(turn.tools), changes)
    if history.alternate or (uses_tools and history.text_with_calls == "before_marker"):
        messages = _merge_runs(messages, history, changes)
    if history.system == "last_user":
        messages = _system_into_last_user(messages, changes)
    if uses_tools and history.writes_calls:
        if history.text_with_calls in ("own_message", "as_reasoning"):
            messages = _with_call_texts_placed(messages, history, changes)
        messages = messages if history.parallel_calls else one_call_each(messages, changes)
    return messages, changes


def ends_with_result(message: Message, profile: Profile) -> bool:
    """Whether an assistant message's display blocks end with a tool's result, which awaits an answer."""
    return may_be_packed(message, signs_of_packing(profile)) and unpack(message, profile, set())[-1].role == "tool"


def _plain_messages(turn: Turn, profile: Profile, changes: set[Change]) -> list[Message]:
    messages: list[Message] = []
    signs = signs_of_packing(profile) if "assistant" in map(_ROLE, turn.messages) else set()
    for message in turn.messages:
        if message.role == "assistant" and may_be_packed(message, signs):
            messages += unpack(message, profile, changes)
        elif message.role == "developer":
            changes.add(Change.DEVELOPER_AS_SYSTEM)
            messages.append(replace(message, role="system"))
        else:
            messages.append(message)
    # Some clients hold a place for the answer. The model would take it for a turn of its own, and begin a second.
    while len(messages) > 1 and _is_placeholder(messages[-1]) and turn.prompting.opens_a_turn:
        changes.add(Change.EMPTY_TURN_REMOVED)
        messages.pop()
    if profile.history.empty_turns and not profile.history.alternate:
        return messages
    continued = len(messages) - 1 if turn.prompting.continue_final_message else None
    kept = [
        m for n, m in enumerate(messages) if m.role != "assistant" or any(m.parts) or m.tool_calls or n == continued
    ]
    if len(kept) < len(messages):
        changes.add(Change.EMPTY_TURN_REMOVED)
    return kept


def _is_placeholder(message: Message) -> bool:
    return message.role == "assistant" and not (any(message.parts) or message.tool_calls or message.reasoning)


def _with_system_text(messages: list[Message], text: str) -> list[Message]:
    added = Message("system", (text,))
    if messages and messages[0].role == "system":
        return [_joined([messages[0], added]), *messages[1:]]
    return [added, *messages]


def _as_prose(message: Message, calls_too: bool, changes: set[Change]) -> Message:
    if message.role == "tool":
        changes.add(Change.TOOL_HISTORY_AS_TEXT)
        return result_as_user(message)
    if message.tool_calls and calls_too:
        changes.add(Change.TOOL_HISTORY_AS_TEXT)
        calls = [f"Tool call: {call.name}({call.arguments})" for call in message.tool_calls]
        return replace(message, parts=("\n".join(filter(None, [message.text, *calls])),), tool_calls=())
    return message


def _place_system(messages: list[Message], history: History, changes: set[Change]) -> list[Message]:
    if history.system == "anywhere":
        return messages
    first = _after_system(messages)
    opening, rest = messages[:first], messages[first:]
    if "system" in map(_ROLE, rest):
        changes.add(Change.SYSTEM_INLINED)
        rest = _inline_system(rest)
    if opening and history.system == "none":
        changes.add(Change.SYSTEM_AS_USER)
        opening = [replace(message, role="user") for message in opening]
    elif len(opening) > 1:
        changes.add(Change.SYSTEM_MERGED)
        opening = [_joined(opening)]
    return [*opening, *rest]


def _inline_system(messages: list[Message]) -> list[Message]:
    """Each joins the result or user message before it, or else the user message after it.

    Moved to the top it would empty the prefix cache. So would a user turn of its own within a tool loop, since
    templates drop the reasoning before the last user turn.
    """
    runs: list[list[Message]] = []
    for message in messages:
        if message.role == "system":
            is_joined = runs[-1][0].role != "assistant"
        else:
            is_joined = message.role == "user" and bool(runs) and runs[-1][0].role == runs[-1][-1].role == "system"
        if is_joined:
            runs[-1].append(message)
        else:
            runs.append([message])
    return [_with_notices(run) for run in runs]


def _with_notices(run: list[Message]) -> Message:
    host = next((message for message in run if message.role != "system"), Message("user"))
    labelled = [replace(m, parts=(_NOTICE_LABEL, *m.parts)) if m.role == "system" else m for m in run]
    return replace(host, parts=_joined(labelled).parts)


def _user_first(messages: list[Message], history: History, has_tools: bool, changes: set[Change]) -> list[Message]:
    if history.alternate or history.user_first == "always" or (history.user_first == "with_tools" and has_tools):
        first = _after_system(messages)
        needed = first == len(messages) or messages[first].role != "user"
    else:
        needed = history.user_first == "if_none" and "user" not in map(_ROLE, messages)
    if not needed:
        return messages
    changes.add(Change.TURN_INSERTED)
    first = _after_system(messages)
    return [*messages[:first], Message("user"), *messages[first:]]


def _after_system(messages: list[Message]) -> int:
    return next((n for n, message in enumerate(messages) if message.role != "system"), len(messages))


def _merge_runs(messages: list[Message], history: History, changes: set[Change]) -> list[Message]:
    runs: list[list[Message]] = []
    for message in messages:
        last = runs[-1][-1] if runs else None
        if last and last.role == message.role != "tool" and not last.tool_calls:
            changes.add(Change.TURNS_MERGED)
            runs[-1].append(message)
            continue
        # Templates that check the order pass over calls and results.
        if last and (last.role, message.role) == ("tool", "user") and history.alternate and history.writes_calls:
            changes.add(Change.TURN_INSERTED)
            runs.append([_ACKNOWLEDGEMENT])
        runs.append([message])
    return [_joined(run) for run in runs]


def _system_into_last_user(messages: list[Message], changes: set[Change]) -> list[Message]:
    """Such a template does the same, but only when the user's message is the very last."""
    users = [n for n, message in enumerate(messages) if message.role == "user"]
    if not users or messages[0].role != "system" or messages[-1].role == "user":
        return messages
    changes.add(Change.SYSTEM_AS_USER)
    return [*messages[1 : users[-1]], _joined([messages[0], messages[users[-1]]]), *messages[users[-1] + 1 :]]


def _with_call_texts_placed(messages: list[Message], history: History, changes: set[Change]) -> list[Message]:
    """Text cannot pass for reasoning before the last answer, since templates drop the reasoning there."""
    answered = max((n for n, m in enumerate(messages) if m.role == "assistant" and not m.tool_calls), default=0)
    apart_until = answered if history.text_with_calls == "as_reasoning" else len(messages)
    placed = (_place_call_text(message, history, n < apart_until, changes) for n, message in enumerate(messages))
    return [new for group in placed for new in group]


def _place_call_text(message: Message, history: History, apart: bool, changes: set[Change]) -> list[Message]:
    if not (message.tool_calls and message.text):
        return [message]
    if apart and message.text.strip():
        changes.add(Change.CALL_TEXT_MOVED)
        between = [Message("user")] if history.alternate else []
        if between:
            changes.add(Change.TURN_INSERTED)
        return [replace(message, tool_calls=()), *between, replace(message, parts=(), reasoning="")]
    if history.text_with_calls == "as_reasoning" and message.reasoning:
        changes.add(Change.CALL_TEXT_MOVED)
        return [replace(message, parts=(), reasoning=f"{message.reasoning}\n\n{message.text}")]
    return [message]


def _joined(messages: list[Message]) -> Message:
    if len(messages) == 1:
        return messages[0]
    parts: tuple[str | Media, ...]
    if any(message.has_media for message in messages):
        parts = tuple(part for message in messages for part in message.parts)
    else:
        parts = ("\n\n".join(filter(None, [message.text for message in messages])),)
    reasoning = "\n\n".join(filter(None, [message.reasoning for message in messages]))
    return replace(messages[-1], parts=parts, reasoning=reasoning)
