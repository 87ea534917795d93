"""Finding out which histories a chat template can take, by rendering small conversations with it.

Revisions and fine-tunes of one family differ in just these things, so asking the template beats listing them.
"""

from typing import Any

from gateway.core.turn import Json
from gateway.profiles.schema import History, Profile
from gateway.template.trials import Trials

_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
_TOOLS = [{"type": "function", "function": {"name": "probed_tool", "description": "A.", "parameters": _PARAMETERS}}]
_LONGEST_FRAME = 24  # of what a template writes around a part; printing the part's mapping takes more


def _say(role: str, word: str, **fields: Any) -> Json:
    return {"role": role, "content": f"probed{word}", **fields}


def _calling(*words: str, text: str = "", as_string: bool = False) -> Json:
    calls = [
        {
            "id": f"probedid{word}",
            "type": "function",
            "function": {
                "name": "probed_tool",
                "arguments": f'{{"key": "probedvalue{word}"}}' if as_string else {"key": f"probedvalue{word}"},
            },
        }
        for word in words
    ]
    return {"role": "assistant", "content": text, "tool_calls": calls}


def _result(word: str) -> Json:
    return _say("tool", f"result{word}", tool_call_id=f"probedid{word}", name="probed_tool")


_SYSTEM, _LATE_SYSTEM = _say("system", "rule"), _say("system", "late")
_USER, _NEXT_USER = _say("user", "ask"), _say("user", "more")
_ANSWER, _NEXT_ANSWER = _say("assistant", "reply"), _say("assistant", "again")


class HistoryProbe:
    def __init__(self, trials: Trials, arguments: Json) -> None:
        self._trials = trials
        self._arguments = arguments

    def history(self, profile: Profile) -> History:
        """The profile's history switches, with those that it leaves out filled in."""
        if not self._keeps(_USER):
            return profile.history
        found = self._roles() | self._contents() | self._tools(profile)
        if found["system"] == "anywhere" and (found["alternate"] or found.get("text_with_calls") == "before_marker"):
            found["system"] = "first"  # else it could stand between two messages that must be joined
        stated = profile.history.model_fields_set
        return profile.history.model_copy(update={key: value for key, value in found.items() if key not in stated})

    def _render(
        self, messages: list[Json], tools: list[Json] | None = None, relaxed: bool = False, **variables: Any
    ) -> str:
        return self._trials.render(messages, tools, self._arguments | variables, relaxed=relaxed)

    def _keeps(self, *messages: Json, tools: list[Json] | None = None, relaxed: bool = False) -> bool:
        text = self._render(list(messages), tools, relaxed)
        values = [f"probedvalue{call['id'][-1]}" for message in messages for call in message.get("tool_calls", ())]
        return bool(text) and all(word in text for word in [*values, *(message["content"] for message in messages)])

    def _roles(self) -> Json:
        keeps = self._keeps
        if not keeps(_SYSTEM, _USER):
            system = "none"
        elif not keeps(_SYSTEM, _USER, _ANSWER):
            system = "last_user"
        else:
            system = "anywhere" if keeps(_SYSTEM, _LATE_SYSTEM, _USER) and self._keeps_late_system() else "first"
        if not keeps(_ANSWER, _USER):
            user_first = "always"
        elif (text := self._render([_ANSWER], _TOOLS)) and text == self._render([_ANSWER | {"role": "user"}], _TOOLS):
            user_first = "with_tools"
        else:
            user_first = "no" if keeps(_ANSWER) and (system == "none" or keeps(_SYSTEM)) else "if_none"
        return {
            "system": system,
            "user_first": user_first,
            "alternate": not (keeps(_USER, _NEXT_USER) and keeps(_USER, _ANSWER, _NEXT_ANSWER, _NEXT_USER)),
            "empty_turns": keeps(_USER, _ANSWER | {"content": ""}, _NEXT_USER),
        }

    def _keeps_late_system(self) -> bool:
        """Whether it stays in its place. Some templates gather all system messages at the top."""
        messages = [_SYSTEM, _USER, _ANSWER, _LATE_SYSTEM, _NEXT_USER]
        text = self._render(messages)
        return self._keeps(*messages) and text.find(_LATE_SYSTEM["content"]) > text.find(_ANSWER["content"])

    def _contents(self) -> Json:
        found: Json = {"text_parts": []}
        for messages in ([_SYSTEM, _USER], [_USER], [_USER, _ANSWER, _NEXT_USER]):
            at = len(messages) // 3
            if self._takes_part(messages, at, "text"):
                found["text_parts"].append(messages[at]["role"])

        def shows(*fields: str) -> bool:
            answer = _ANSWER | dict.fromkeys(fields, "probedthought")
            return "probedthought" in self._render([_USER, answer], add_generation_prompt=False)

        usual = History().reasoning_fields
        if not shows(*usual):
            if shows("thinking"):
                found["reasoning_fields"] = [*usual, "thinking"]
            else:
                found["reasoning_part"] = self._takes_part([_USER, _ANSWER], 1, "thinking")
        return found

    def _takes_part(self, messages: list[Json], at: int, kind: str) -> bool:
        word = messages[at]["content"]
        parts = [{"type": kind, kind: "probedpart"}, {"type": "text", "text": word}]
        text = self._render(
            [message | {"content": parts} if n == at else message for n, message in enumerate(messages)]
        )
        longest = len(self._render(messages)) + len("probedpart") + _LONGEST_FRAME
        return "probedpart" in text and word in text and len(text) <= longest

    def _tools(self, profile: Profile) -> Json:
        # A template that trips over every call gets a second try, as it would for a request.
        rounds = ([_USER, _calling("a", as_string=as_string), _result("a")] for as_string in (False, True))
        relaxed = not any(self._render(messages, _TOOLS) for messages in rounds)

        def keeps(*messages: Json) -> bool:
            return self._keeps(_USER, *messages, tools=_TOOLS, relaxed=relaxed)

        def writes(marker: str | None, calling: Json) -> bool:
            with_call, without = (self._render([_USER, each], _TOOLS, relaxed) for each in (calling, _ANSWER))
            return marker is not None and with_call.count(marker) > without.count(marker)

        found: Json = {"lists_tools": "probed_tool" in self._render([_USER], _TOOLS)}
        found["inline_keywords"] = self._unread_keywords()
        # A template that marks a mapping's JSON as safe has Jinja escape the quotes around it as HTML.
        escapes = "&#34;" in self._render([_USER, _calling("a"), _result("a")], _TOOLS)
        as_string = escapes or not keeps(_calling("a"), _result("a"))
        if as_string and not keeps(_calling("a", as_string=True), _result("a")):
            return found | {"writes_calls": False, "writes_results": keeps(_ANSWER, _result("a"))}
        found["arguments"] = "string" if as_string else "mapping"
        found["parallel_calls"] = keeps(_calling("a", "b", as_string=as_string), _result("a"), _result("b"))
        if "probedida" not in self._render([_USER, _calling("a", as_string=as_string)], _TOOLS, relaxed):
            found["call_index"] = "message"  # the template makes the ids of calls itself
        stated = "text_with_calls" in profile.history.model_fields_set
        if not stated and not keeps(_calling("a", text="probedaside", as_string=as_string), _result("a")):
            if profile.calls and writes(profile.calls.opener_of_all(), _calling("a", as_string=as_string)):
                found["text_with_calls"] = "before_marker"
            elif profile.calls and profile.output.states["content"].calls and keeps(_ANSWER, _result("a")):
                found["writes_calls"] = False
            else:
                found["text_with_calls"] = "own_message"
        return found

    def _unread_keywords(self) -> list[str]:
        def shows(parameter: Json, **beside: Json) -> bool:
            parameters = {"type": "object", "properties": {"key": {"description": "A key.", **parameter}}, **beside}
            tools = [
                {"type": "function", "function": {"name": "probed_tool", "description": "A.", "parameters": parameters}}
            ]
            prompt = self._render([_USER], tools)
            return any(value in prompt for value in ("probedchoice", "0.8125"))

        choice = {"type": "string", "enum": ["probedchoice"]}
        if not shows(choice):
            return []  # writing them out would not help
        unread = [] if shows({"$ref": "#/$defs/choice"}, **{"$defs": {"choice": choice}}) else ["$ref"]
        unread += [keyword for keyword in ("anyOf", "oneOf", "allOf") if not shows({keyword: [choice]})]
        enums: Json = {"enum": {"type": "number", "enum": [0.8125]}, "items": {"type": "array", "items": choice}}
        return unread + [keyword for keyword, parameter in enums.items() if not shows(parameter)]
