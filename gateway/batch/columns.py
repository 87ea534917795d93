"""A prompt made of a row's columns, as they are."""

from collections.abc import Collection
from typing import Any

from gateway import exact_json
from gateway.batch.rows import find_column, listed
from gateway.core.errors import InvalidRequest, SetupError
from gateway.core.turn import Json

PLAIN_COLUMNS = ("messages", "input", "prompt", "text")
USUAL_COLUMNS = ("messages", "conversations", "instruction", "input", "prompt", "text")
_AFTER_AN_INSTRUCTION = ("input", "context", "prompt", "text")
_MISSING = object()
_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
    "bot": "assistant",
    "observation": "tool",
    "function_response": "tool",
}


def user_message(text: str, origin: str) -> Json:
    if not text.strip():
        raise InvalidRequest(f"{origin} is empty.", code="invalid_row")
    return {"messages": [{"role": "user", "content": text}]}


class ColumnPrompt:
    """With `plain`, it knows neither Alpaca's nor ShareGPT's columns, as in a job that was begun so."""

    def __init__(self, column: str | None, *, plain: bool = False) -> None:
        usual = PLAIN_COLUMNS if plain else USUAL_COLUMNS
        self.wanted: Collection[str] = (column,) if column else usual
        self.paths: Collection[str] = ()  # a path in --column is in `wanted` already
        self._is_chosen = bool(column)
        self._plain = plain
        self._material: str | None = None  # the column that follows `instruction`
        self._history: str | None = None

    def check(self, columns: Collection[str]) -> str:
        """Fit to the input's columns, and say which make the prompt."""
        found = {name: column for name in self.wanted if (column := _top_column(name, columns)) is not None}
        if not found:
            raise SetupError(
                f"the input has no column {' or '.join(map(repr, self.wanted))}; its columns are {listed(columns)}. "
                "Name one with --column, or write a --prompt."
            )
        sources = {name: repr(name if self._is_chosen else column) for name, column in found.items()}
        if "conversations" in found and not self._plain:
            sources["conversations"] += " without its last answer"
        if "instruction" in found and not self._is_chosen:
            self._material = next(filter(None, (find_column(name, columns) for name in _AFTER_AN_INSTRUCTION)), None)
            self._history = find_column("history", columns)
            parts = filter(None, [self._history, found["instruction"], self._material])
            sources["instruction"] = " + ".join(map(repr, parts))
            sources = {name: source for name, source in sources.items() if found[name] != self._material}
        return ", or else ".join(sources.values())

    def request(self, fields: Json) -> Json:
        for name in self.wanted:
            value = _value_at(name, fields)
            if value is _MISSING or self._leaves_it_to_another(name, value):
                continue
            if name == "instruction" and not self._is_chosen:
                return self._from_instruction(_text(value, name), fields)
            return _from_value(value, name, fields, name == "conversations" and not self._plain)
        raise InvalidRequest(f"It has no {' or '.join(map(repr, self.wanted))}.", code="invalid_row")

    def _leaves_it_to_another(self, name: str, value: Any) -> bool:
        """A table has each cell in every row, also where the prompt is in another column."""
        if name == "conversations" and not self._is_chosen:
            return not (value and _is_list(value))
        return not value and (name == "messages" or (name == "instruction" and self._material is not None))

    def _from_instruction(self, instruction: str, fields: Json) -> Json:
        material = _text(cell_of(self._material, fields), self._material) if self._material else ""
        is_whole_prompt = find_column(self._material or "", ("prompt", "text")) and instruction in material
        parts = [material] if is_whole_prompt else [instruction, material]
        text = "\n\n".join(part for part in parts if part.strip())
        request = user_message(text, "'instruction'")
        if self._history and fields.get(self._history):
            request["messages"][:0] = _history_messages(_listed_in(fields[self._history], self._history))
        return request


def _top_column(name: str, columns: Collection[str]) -> str | None:
    column = find_column(name, columns)
    return column if column is not None else find_column(name.partition(".")[0], columns)


def _value_at(name: str, fields: Json) -> Any:
    """A column, or else a path such as data.text or turns.0."""
    if (column := find_column(name, fields)) is not None:
        return fields[column]
    value: Any = fields
    for step in name.split("."):
        if isinstance(value, dict) and (column := find_column(step, value)) is not None:
            value = value[column]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return _MISSING
    return value


def cell_of(name: str, fields: Json) -> Any:
    return fields.get(find_column(name, fields) or name)


def _from_value(value: Any, name: str, fields: Json, is_conversation: bool) -> Json:
    if name == "messages" or (is_conversation and _is_list(value)):
        value = _listed_in(value, name)
    if not isinstance(value, list):
        return user_message(_text(value, name), repr(name))
    is_recorded = is_sharegpt(value) or is_conversation
    request = {"messages": open_conversation(value) if is_recorded else value}
    if tools := cell_of("tools", fields):
        request["tools"] = [_as_tool(tool) for tool in _listed_in(tools, "tools")]
    return request


def _is_list(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and value.lstrip().startswith("["))


def _text(value: Any, name: str) -> str:
    if isinstance(value, dict | list | bool):
        hint = (
            f" Name a part of it, as in --column {name}.{next(iter(value))}."
            if isinstance(value, dict) and value
            else ""
        )
        raise InvalidRequest(f"{name!r} must be text, or a list of messages.{hint[:200]}", code="invalid_row")
    return "" if value is None else str(value)


def _as_tool(tool: Any) -> Any:
    """ShareGPT lists bare functions."""
    is_bare = isinstance(tool, dict) and "name" in tool and "function" not in tool
    return {"type": "function", "function": tool} if is_bare else tool


def _history_messages(pairs: list[Any]) -> list[Json]:
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        message = "'history' must list pairs of a question and its answer. --prompt leaves it out."
        raise InvalidRequest(message, code="invalid_row")
    roles = ("user", "assistant")
    return [{"role": role, "content": text} for pair in pairs for role, text in zip(roles, pair, strict=True)]


def _listed_in(value: Any, name: str) -> list[Any]:
    """A table's cell holds a list as JSON text."""
    try:
        value = exact_json.loads(value) if isinstance(value, str) else value
    except ValueError:
        value = None
    if not isinstance(value, list):
        raise InvalidRequest(f"{name!r} must be a JSON list.", code="invalid_row")
    return value


def is_sharegpt(turns: list[Any]) -> bool:
    return any(isinstance(turn, dict) and "from" in turn and "value" in turn for turn in turns)


def open_conversation(turns: list[Any]) -> list[Any]:
    """The messages without the recorded answer at their end, so that the model gives its own."""
    messages = [_message(turn) for turn in turns]
    while len(messages) > 1 and isinstance(messages[-1], dict) and messages[-1].get("role") == "assistant":
        messages.pop()
    return messages


def _message(turn: Any) -> Any:
    """A turn of ShareGPT's, as a chat message."""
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
