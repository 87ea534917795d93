"""Reading the YAML that operators write, with errors that name the file and the key."""

import difflib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from gateway.core.errors import SetupError

_PASTING_FAULTS = [
    (r"^ *\t", "is indented with a tab; use spaces"),
    ("\u00a0", "holds a no-break space; use a plain one"),
    (r"^```", "is a Markdown fence; remove it"),
]
_reads: ContextVar[dict[Path, bytes | None]] = ContextVar("reads")


class Section(BaseModel):
    """A mapping in a config or profile file. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key).lower().replace("-", "_"), cls.model_fields, n=1)
                hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
            if isinstance(values[key], bool) and cls.model_fields[key].annotation in (int, float):
                raise ValueError(f"{key}: expected a number")  # pydantic would take `yes` for 1
        # A key with nothing after it is one that was left out.
        return {key: value for key, value in values.items() if value is not None}


SectionT = TypeVar("SectionT", bound=Section)


class _Loader(yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} stands twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


@contextmanager
def noting_reads() -> Iterator[dict[Path, bytes | None]]:
    """Each file that is read within the block, with its content; None for one that could not be."""
    token = _reads.set({})
    try:
        yield _reads.get()
    finally:
        _reads.reset(token)


def read_text(path: Path) -> str:
    reads = _reads.get({})
    reads[path] = None
    try:
        data = reads[path] = path.read_bytes()
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    return decode_text(data, path)


def decode_text(data: bytes, source: object) -> str:
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{source}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(text := read_text(path), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SetupError(f"{path}{line}: {error.problem}{_unseen_cause(text)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise SetupError(f"{path}: {error}") from None
    if not isinstance(values, dict | None):
        raise SetupError(f"{path}: expected lines of `key: value`")
    return values or {}


def _unseen_cause(text: str) -> str:
    found = ((advice, match) for pattern, advice in _PASTING_FAULTS if (match := re.search(pattern, text, re.M)))
    return next((f" (line {text.count(chr(10), 0, match.start()) + 1} {advice})" for advice, match in found), "")


def validate(section: type[SectionT], values: dict[str, Any], source: object) -> SectionT:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problems = [
            ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")]))
            for problem in error.errors()
        ]
        raise SetupError(f"{source}: {'; '.join(problems)}") from None
