"""The chat requests that are verified: a built-in set, or the user's own."""

from dataclasses import dataclass
from pathlib import Path

from gateway import exact_json
from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.documents import read_text

_PENALTIES_OFF = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_SET_HERE = ("stream", "stream_options", "n", "max_completion_tokens")


@dataclass(frozen=True, slots=True)
class SampleConversation:
    name: str
    request: Json

    def greedy(self, model: str, max_tokens: int) -> Json:
        """Penalties are off unless asked for, as the gateway and vLLM have their own defaults."""
        asked = self.request.get("max_completion_tokens") or self.request.get("max_tokens")
        request = {key: value for key, value in self.request.items() if value is not None and key not in _SET_HERE}
        limit = min(asked, max_tokens) if isinstance(asked, int) else max_tokens
        fixed = {"model": model, "temperature": 0, "max_tokens": limit, "return_token_ids": True}
        return _PENALTIES_OFF | request | fixed


def _said(*texts: str) -> list[Json]:
    return [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)]


_WEATHER = {
    "name": "get_weather",
    "description": "Get today's weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "description": "The city's name."}},
        "required": ["city"],
    },
}
_TOOLS = [{"type": "function", "function": _WEATHER}]
_ASK_WEATHER = _said("What is the weather in Lisbon today?")
_CALL_ID = "a1B2c3D4e"  # some templates insist on nine letters or digits
_CALL = {"id": _CALL_ID, "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Lisbon"}'}}
_CALLED: list[Json] = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL_ID, "content": "Sunny, 21 °C"},
]
_SYSTEM: Json = {"role": "system", "content": "You answer in one short sentence."}
_SUM = _said("What is 17 + 25?")

# The answers are short, so that most reach their stop token.
BUILT_IN = [
    SampleConversation("plain", {"messages": _said("What is the capital of France?")}),
    SampleConversation("system", {"messages": [_SYSTEM, *_said("What colour is grass?")]}),
    SampleConversation("several turns", {"messages": _said("My name is Ada.", "Hello, Ada!", "What is my name?")}),
    SampleConversation("CJK and emoji", {"messages": _said("Repeat this: 안녕하세요 こんにちは 你好 🙂👩‍🚀")}),
    SampleConversation("thinking on", {"messages": _SUM, "chat_template_kwargs": {"enable_thinking": True}}),
    SampleConversation("thinking off", {"messages": _SUM, "chat_template_kwargs": {"enable_thinking": False}}),
    SampleConversation("tools", {"messages": _ASK_WEATHER, "tools": _TOOLS}),
    SampleConversation("tool result", {"messages": _ASK_WEATHER + _CALLED, "tools": _TOOLS}),
]


def read_conversations(path: Path) -> list[SampleConversation]:
    """From one JSON request, a list of them, or one a line. A line may be in the batch format."""
    text = read_text(path).removeprefix("\ufeff")
    try:
        whole = exact_json.loads(text)
    except ValueError as error:
        lines = [(f"line {n}", line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        if lines and not lines[0][1].rstrip().endswith("}"):
            raise SetupError(f"{path} is not valid JSON: {error}") from None
        entries = [(place, _parse(line, f"{path}, {place}")) for place, line in lines]
    else:
        entries = [(f"request {n}", entry) for n, entry in enumerate(whole if type(whole) is list else [whole], 1)]
    if not entries:
        raise SetupError(f"{path} holds no request")
    return [_conversation(path, place, entry) for place, entry in entries]


def _parse(line: str, place: str) -> object:
    try:
        return exact_json.loads(line)
    except ValueError as error:
        raise SetupError(f"{place} is not valid JSON: {error}") from None


def _conversation(path: Path, place: str, entry: object) -> SampleConversation:
    if isinstance(entry, dict) and isinstance(request := entry.get("body", entry), dict) and "messages" in request:
        return SampleConversation(str(entry.get("custom_id") or place), request)
    raise SetupError(f"{path}, {place} is not a chat request: it needs `messages`")
