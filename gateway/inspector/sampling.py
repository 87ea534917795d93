"""The sampling that a request ran with, and who chose each value."""

from typing import Literal, NamedTuple

from gateway.core.json_text import dumps
from gateway.inspector.entry import Entry

_OTHER_NAMES = {"max_tokens": ("max_completion_tokens", "max_output_tokens"), "stop": ("stop_sequences",)}


class Setting(NamedTuple):
    name: str
    value: str  # in JSON
    source: Literal["request", "gateway", "vLLM default"]


def settings_of(entry: Entry) -> list[Setting]:
    if not entry.sampling:
        return []
    defaults = {"temperature": 1} | (entry.default_sampling or {})
    unsent = {name: value for name, value in defaults.items() if name not in entry.sampling}
    settings = [Setting(name, dumps(value), "vLLM default") for name, value in unsent.items()]
    for name, value in entry.sampling.items():
        settings.append(Setting(name, dumps(value), "request" if _was_asked(entry, name, value) else "gateway"))
    return sorted(settings, key=lambda setting: (setting.name != "temperature", not setting.name.startswith("top_")))


def _was_asked(entry: Entry, name: str, value: object) -> bool:
    request = entry.request or {}
    asked = [request.get(each) for each in (name, *_OTHER_NAMES.get(name, ()))]
    if name == "thinking_token_budget" and isinstance(thinking := request.get("thinking"), dict):
        asked.append(thinking.get("budget_tokens"))
    return any(value in (each, [each]) for each in asked)
