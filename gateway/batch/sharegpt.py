"""ShareGPT's turns, as chat messages."""

from typing import Any

from gateway import exact_json
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Json

_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
    "bot": "assistant",
    "observation": "tool",
    "function_response": "tool",
}


def is_sharegpt(turns: list[Any]) -> bool:
    return any(isinstance(turn, dict) and "from" in turn and "value" in turn for turn in turns)


def open_conversation(turns: list[Any]) -> list[Any]:
    """The messages without the recorded answer at their end, so that the model gives its own."""
    messages = [_message(turn) for turn in turns]
    while len(messages) > 1 and isinstance(messages[-1], dict) and messages[-1].get("role") == "assistant":
        messages.pop()
    return messages


def _message(turn: Any) -> Any:
    if not (isinstance(turn, dict) and "from" in turn):
        return turn
    speaker, text = str(turn["from"]).lower(), turn.get("value")
    if speaker == "function_call":
        return {"role": "assistant", "tool_calls": _calls(text)}
    return {"role": _ROLES.get(speaker, speaker), "content": text}


def _calls(text: Any) -> list[Json]:
    try:
        calls = exact_json.loads(text)
    except ValueError:
        raise InvalidRequest("A turn from `function_call` must hold JSON.", code="invalid_row") from None
    return [{"function": call} for call in (calls if isinstance(calls, list) else [calls])]
