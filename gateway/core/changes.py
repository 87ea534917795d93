"""The name of every change that the gateway makes to a request. docs/changes.md explains each."""

from enum import StrEnum, auto


class Change(StrEnum):
    FIELDS_IGNORED = auto()
    SAMPLING_DEFAULTS = auto()
    REQUEST_DEFAULTS = auto()
    TEMPLATE_DEFAULTS = auto()
    THINKING_SWITCHED = auto()
    THINKING_SWITCH_IGNORED = auto()
    MAX_TOKENS_CLAMPED = auto()
    BACKGROUND_TASK = auto()
    MARKERS_ESCAPED = auto()
    FINAL_MESSAGE_CONTINUED = auto()
    DEVELOPER_AS_SYSTEM = auto()
    SYSTEM_MERGED = auto()
    SYSTEM_AS_USER = auto()
    TURNS_MERGED = auto()
    TURN_INSERTED = auto()
    REASONING_EXTRACTED = auto()
    TOOLS_LEFT_OUT = auto()
    TOOL_TYPES_LEFT_OUT = auto()
    TOOL_HISTORY_AS_TEXT = auto()
    ARGUMENTS_REPAIRED = auto()
    CHAT_ROUTE = auto()
    STOP_TOKENS_ADDED = auto()
    SPECIAL_TOKENS_KEPT = auto()
    SECOND_BOS_AVOIDED = auto()
