"""The slots in a profile's call forms. The parser and the grammars both read them."""

import json
import re
from dataclasses import dataclass
from enum import Enum


class Slot(Enum):
    NAME = "{name}"
    ARGUMENTS = "{arguments}"
    OBJECT = "{object}"  # a JSON object with the name and the arguments
    OBJECTS = "{objects}"  # a JSON array of those
    ID = "{id}"  # a word that the gateway has no use for
    INDEX = "{index}"  # the same, made of digits


_SLOTS = re.compile(f"({'|'.join(re.escape(slot.value) for slot in Slot)})")


def split_form(form: str) -> list[Slot | str]:
    return [Slot(piece) if n % 2 else piece for n, piece in enumerate(_SLOTS.split(form)) if piece]


def is_punctuation(opener: str) -> bool:
    """Whether an opener is as common in prose as `[` is. Only a known tool's name makes a call of it."""
    return bool(re.fullmatch(r"[!-/:-@\[-`{-~]{0,3}", opener.strip()))


@dataclass(frozen=True, slots=True)
class ObjectKeys:
    """The members of the JSON object that holds a call."""

    name: str | None  # None where the name is itself the key of the arguments
    arguments: str
    others: tuple[str, ...]


def object_keys(layout: str) -> ObjectKeys:
    """Raises ValueError unless the layout is a flat JSON object with the name and the arguments in it."""
    filled = layout.replace("{arguments}", '"{arguments}"')
    members = json.loads(re.sub(r'(?<!")\{index\}(?!")', "0", filled))
    if not isinstance(members, dict):
        raise ValueError("not an object")
    keys = {value: key for key, value in members.items() if value in ("{name}", "{arguments}")}
    if "{arguments}" not in keys or ("{name}" in keys) == (keys["{arguments}"] == "{name}"):
        raise ValueError("no name, or no arguments")
    return ObjectKeys(keys.get("{name}"), keys["{arguments}"], tuple(members.keys() - keys.values()))
