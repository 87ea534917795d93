"""vLLM's command-line flags, read as vLLM reads them, so that one can replace another in any spelling."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from gateway.core.errors import SetupError
from gateway.core.turn import Json

_SHORT = {
    "-q": "quantization",
    "-n": "nnodes",
    "-r": "node-rank",
    "-O": "optimization-level",
    "-tp": "tensor-parallel-size",
    "-pp": "pipeline-parallel-size",
    "-dp": "data-parallel-size",
    "-dpl": "data-parallel-size-local",
    "-dcp": "decode-context-parallel-size",
    "-pcp": "prefill-context-parallel-size",
    "-ep": "enable-expert-parallel",
    "-ac": "attention-config",
    "-cc": "compilation-config",
    "-sc": "speculative-config",
    "-asc": "api-server-count",
}
_FLAG = re.compile(r"(--[A-Za-z][\w-]*|-O(?=\d)|-[A-Za-z]+)(\.[\w.+-]+)?(?:=(.*)|(\d*))", re.S)


@dataclass(frozen=True, slots=True)
class Flag:
    name: str  # long, with dashes, and without a leading `no-`
    field: str  # what follows the dot in --some-config.field
    words: list[str]  # as written
    values: list[str]

    def replaces(self, other: Self) -> bool:
        # vLLM drops a whole JSON value when it also gets one dotted field, so the two forms cannot be mixed.
        return self.name == other.name and (self.field == other.field or not (self.field and other.field))


class Flags:
    def __init__(self, *layers: Iterable[object]) -> None:
        """A later flag replaces an earlier one."""
        self._flags: list[Flag] = []
        for layer in layers:
            for flag in _parse(map(str, layer)):
                self._flags = [*(other for other in self._flags if not flag.replaces(other)), flag]

    def __contains__(self, name: str) -> bool:
        return any(flag.name == name for flag in self._flags)

    def values(self, name: str) -> list[str]:
        return next((flag.values for flag in self._flags if flag.name == name), [])

    def value(self, name: str) -> str | None:
        return next(iter(self.values(name)), None)

    def is_on(self, name: str) -> bool:
        """Of a switch, which vLLM's config file gives a value."""
        flag = next((flag for flag in self._flags if flag.name == name), None)
        return bool(flag and not flag.words[0].startswith(("--no-", "--no_")) and flag.values != ["False"])

    def fields(self, name: str) -> list[str]:
        """Those that are given in the dotted form."""
        return [flag.field[1:].replace("-", "_") for flag in self._flags if flag.name == name and flag.field]

    def mapping(self, name: str) -> Json:
        """The value of a flag that takes a JSON object, whole or in the dotted form."""
        found: Json = {}
        for flag in self._flags:
            if flag.name != name:
                continue
            value = _json_or_text(" ".join(flag.values))
            if flag.field:
                *path, last = flag.field[1:].split(".")
                holder = found
                for key in path:
                    holder = holder.setdefault(key, {})
                holder[last] = value
            elif isinstance(value, dict):
                found = value
            else:
                raise SetupError(f"vLLM's --{name} must be a JSON object")
        return found

    def words(self) -> list[str]:
        return [word for flag in self._flags for word in flag.words]


def _json_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _parse(words: Iterable[str]) -> list[Flag]:
    flags: list[Flag] = []
    for word in words:
        if match := _FLAG.fullmatch(word):
            spelled, field, value = match[1], match[2] or "", match[3] or match[4]
            name = _SHORT.get(spelled) or spelled.lstrip("-").replace("_", "-").removeprefix("no-")
            flags.append(Flag(name, field, [word], [value] if value else []))
        elif flags:
            flags[-1].words.append(word)
            flags[-1].values.append(word)
        else:
            raise SetupError(f"vLLM's arguments must begin with a flag, and {word!r} is none")
    return flags
