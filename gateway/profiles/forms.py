"""The slots in a profile's call forms. The parser and the grammars both read them."""

import re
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
