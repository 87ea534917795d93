"""Clients' API keys as the operator writes them. No message repeats one."""

import hashlib
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from gateway.core.errors import SetupError
from gateway.documents import read_text

_ENTRY = re.compile(r"(?:(?P<name>\w[^:]*?)\s*:\s+)?(?P<quote>[\"']?)(?P<key>[!-~]+?)(?P=quote)")
_MARKUP = re.compile(r"[\W_]*|\[.*\]|<.*>|\{.*\}|(```|~~~).*")
_BEARER_TOKEN = re.compile(r"[\w.~+/-]+=*")
_CALLED_A_KEY = re.compile(
    r"sk[_-].+|k\d+|(key|token|secret)[_-]?\d+|(key|token|secret)[_-].+|.+[_-](key|token|secret)"
)
# A title, a date, a version or a file's name is made of these. A key that was drawn at random is not.
_WORD = re.compile(r"([a-z]{1,15}|[A-Z]{1,15}|([A-Z][a-z]{2,15})+)?(\d{1,4}[a-z]?)?")
_SHORTEST_RANDOM_KEY = 8
_PADDED_BASE64 = re.compile(r"([A-Za-z\d+/]{4}){5,}[A-Za-z\d+/]{2}==")  # even if it reads as words by chance
# What follows the colon in a heading, a remark or a line that was never filled in.
_REMARK = re.compile(
    r"""(api[_-]?)?keys? | [\d.:/-]{1,10} | \w+://.* | [\w.]+@[\w.]+\.[a-z]+
    | null | none | true | false | n/a | todo | tbd | pending | revoked | disabled | expired | removed
    | \$(?-i:[A-Z_]+) | (?-i:[A-Z][a-z]+) | .*\.\.\. | `.*` | \*\*.*\*\*""",
    re.I | re.X,
)
# With a name or without: a placeholder, a title, a path, a key that is struck out, or one with a list's punctuation.
_STRAY = re.compile(
    r"""(sk-)?(x{3,} | (your|change|replace)[_-]?(me|api|key|secret)[a-z_-]*) | ([a-z]+[_-])*keys([_-][a-z]+)*
    | /.*\.[a-z]+ | ~~.* | .*[,;] | (?!([a-z\d+/=]{4}){5,}$)//.*  # Base64, too, may begin with two slashes""",
    re.I | re.X,
)
# Before a plain word, these are no key's name.
_LABEL = re.compile(
    r"name|note|todo|fixme|warning|comment|description|keys|owner|expires|team|group|role|status|type|env(ironment)?",
    re.I,
)
_DIGITS_OF_DIGEST = 12


class Entry(NamedTuple):
    name: str | None
    secret: str


class KeyName(NamedTuple):
    text: str
    is_given: bool  # else it is the start of the key's digest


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
        if _MARKUP.fullmatch(secret) or (may_be_stray and not _looks_like_key(secret, name)):
            raise ValueError("this does not look like a key. Remove the line, or put the key in quotes")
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
    for name, secret in entries:
        digest = hashlib.sha256(secret.encode()).hexdigest()[:_DIGITS_OF_DIGEST]
        earlier = names.setdefault(secret, KeyName(f"key-{digest}", is_given=False))
        if name and earlier.is_given and earlier.text != name:
            raise SetupError(f"{earlier.text!r} and {name!r} have the same API key. Give each its own.")
        if name:
            names[secret] = KeyName(name, is_given=True)
    return names


def check_limits_apply(limited: Collection[str], names: Collection[KeyName]) -> None:
    """Limits under a name that no key has do no harm, unless they were clearly meant for a key that now has none."""
    unlimited = [name for name in names if name.text not in limited]
    for unused in sorted(set(limited).difference(name.text for name in names)):
        if re.fullmatch(r"key-\d{1,4}", unused) and not all(name.is_given for name in unlimited):
            raise SetupError(f"keys.{unused}: a key is not known by its place. Write the key as `{unused}: KEY`.")
        for name in unlimited:
            if _plain(name.text) == _plain(unused):
                raise SetupError(f"keys.{unused} does not apply to the key named {name.text!r}. Spell both alike.")


def _plain(name: str) -> str:
    """Without a list's number, letter case, and all that is neither letter nor digit."""
    return re.sub(r"^\d+[.)] |[\W_]", "", name.casefold())


def _looks_like_key(text: str, name: str | None) -> bool:
    """A name says that a key follows. With none, the text must say so itself, or be random."""
    if _STRAY.fullmatch(text) or _REMARK.fullmatch(text):
        return False
    if name:
        return not (text.isalpha() and _LABEL.fullmatch(name))
    if not _BEARER_TOKEN.fullmatch(text):
        return False
    runs = re.findall(r"[^\W_]+", text)
    is_random = sum(map(len, runs)) >= _SHORTEST_RANDOM_KEY and not all(map(_WORD.fullmatch, runs))
    return bool(is_random or _CALLED_A_KEY.fullmatch(text) or _PADDED_BASE64.fullmatch(text))
