"""The name of every repair that the gateway makes to a reply. docs/repairs.md explains each."""

from enum import StrEnum, auto


class Repair(StrEnum):
    CALL_MARKUP = auto()
    CALL_NAME = auto()
    CALL_FORMAT = auto()
    ARGUMENT_SYNTAX = auto()
    MESSAGE_HEADER = auto()
    REASONING_MARKER = auto()
    QUOTED_CALL = auto()
    # These two change output that was valid as it stood, so an operator can switch them off.
    ARGUMENT_TYPE = auto()
    ANSWER_AS_CALL = auto()
