"""Clients' API keys as the operator writes them. No message repeats one."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gateway.core.errors import SetupError
from gateway.documents import read_text

_ENTRY = re.compile(r"(?:(?P<name>\w[^:]*?)\s*:\s+)?(?P<quote>[\"']?)(?P<key>[!-~]+?)(?P=quote)")
_MARKUP = re.compile(r"[\W_]*|\[.*\]|<.*>|\{.*\}|(```|~~~).*")
_BEARER_TOKEN = re.compile(r"[\w.~+/-]+=*")
_SHORT_KEY = re.compile(r"[A-Za-z][A-Za-z_]*[0-9-][\w-]*(?<!-)")  # as against a title, a date or a file's name
_LONG_KEY = 16


class Entry(NamedTuple):
    name: str | None
    secret: str


class KeyName(NamedTuple):
    text: str
    is_given: bool  # else it only tells the key's place in the list, which another key may take


def read_entry(text: str, *, may_be_stray: bool = False) -> Entry:
    """Quotes make any text a key. Without them, what `may_be_stray` text in a file must also look like one."""
    text = text.strip()
    if not (match := _ENTRY.fullmatch(text)) or text.endswith(":") or not match["key"].strip("\"'"):
        raise ValueError("expected a key or `name: key`, where the key is printable ASCII with no spaces")
    if "${" in text:
        raise ValueError("variables are not expanded here; set GATEWAY_API_KEY")
    name, secret = match["name"], match["key"]
    if not match["quote"]:
        if not name and ":" in secret:
            raise ValueError("write `name: key` with a space after the colon. A key that holds a colon needs a name")
        if _MARKUP.fullmatch(secret) or (may_be_stray and not name and not _looks_like_key(secret)):
            raise ValueError("this does not look like a key. Remove it, or write it as `name: key` or in quotes")
    return Entry(name, secret)


def read_key_file(path: Path, *, is_list: bool) -> list[Entry]:
    """A list has commas and no comments, as GATEWAY_API_KEY does."""
    entries = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        for text in filter(str.strip, line.split(",") if is_list else [re.sub(r"(^|\s)#.*", "", line)]):
            try:
                entries.append(read_entry(text, may_be_stray=not is_list))
            except ValueError as error:
                raise SetupError(f"{path}, line {number}: {error}") from None
    if not entries:
        raise SetupError(f"{path} holds no key")  # and must not leave the gateway open
    return entries


def names_by_secret(entries: Iterable[Entry]) -> dict[str, KeyName]:
    """A key that is listed twice keeps its name, since its limits go by that."""
    names: dict[str, KeyName] = {}
    for place, (name, secret) in enumerate(entries, start=1):
        earlier = names.setdefault(secret, KeyName(f"key-{place}", is_given=False))
        if name and earlier.is_given and earlier.text != name:
            raise SetupError(f"{earlier.text!r} and {name!r} have the same API key. Give each its own.")
        if name:
            names[secret] = KeyName(name, is_given=True)
    return names


def _looks_like_key(text: str) -> bool:
    if len(text) < _LONG_KEY:
        return _SHORT_KEY.fullmatch(text) is not None
    return _BEARER_TOKEN.fullmatch(text) is not None and 2 * sum(map(str.isalnum, text)) > len(text)
