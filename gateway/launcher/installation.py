"""The installed vLLM. Importing it takes many seconds, so what it offers is read from its files."""

import ast
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

_WHERE = "import importlib.util as u; print(u.find_spec('vllm').submodule_search_locations[0])"
_TABLE_ENTRY = re.compile(r'^\s+"([\w.-]+)":\s*\(', re.M)


@dataclass(frozen=True, slots=True)
class Parsers:
    reasoning: frozenset[str] = frozenset()
    tool_call: frozenset[str] = frozenset()


def find_vllm() -> str | None:
    return shutil.which("vllm") or shutil.which("vllm", path=Path(sys.executable).parent)


def installed_parsers(executable: str) -> Parsers:
    """None at all when the package cannot be found: a parser that vLLM lacks would keep it from starting."""
    if not (package := _package(Path(executable))):
        return Parsers()
    return Parsers(_registered(package / "reasoning"), _registered(package / "tool_parsers"))


def code_renderer(executable: str, architectures: Collection[str]) -> str | None:
    """The tokenizer mode that vLLM picks for a model that it renders in code. Its parsers go by the same name."""
    package = _package(Path(executable))
    file = package / "config" / "model.py" if package else None
    if not (file and file.is_file()):
        return None
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        match node:
            case ast.If(test, [ast.Assign([ast.Attribute(attr="tokenizer_mode")], ast.Constant(str(mode))), *_]):
                if any(isinstance(part, ast.Constant) and part.value in architectures for part in ast.walk(test)):
                    return mode
    return None


def has_server_flag(executable: str, flag: str) -> bool:
    package = _package(Path(executable))
    files = package.glob("entrypoints/*/cli_args.py") if package else ()
    return any(flag.removeprefix("--").replace("-", "_") in file.read_text("utf-8") for file in files)


def _package(executable: Path) -> Path | None:
    with executable.open("rb") as file:
        first_line = os.fsdecode(file.readline(1000))
    named = first_line[2:].split() if first_line.startswith("#!") else []
    # A shim or a long path hides the interpreter behind a shell, and then it lies beside the command.
    beside = str(executable.resolve().with_name("python"))
    for python in [*(word for word in named if "python" in Path(word).name), beside]:
        try:
            found = subprocess.run([python, "-c", _WHERE], capture_output=True, check=True, timeout=20, cwd="/")
        except (OSError, subprocess.SubprocessError):
            continue
        return Path(os.fsdecode(found.stdout.strip()))
    return None


def _registered(folder: Path) -> frozenset[str]:
    table = folder / "__init__.py"
    return frozenset(_TABLE_ENTRY.findall(table.read_text("utf-8")) if table.is_file() else ())
