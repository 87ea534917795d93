"""A coding agent's conversation, as each client API sends it. The files that it reads are Python's own modules."""

import argparse
import functools
import inspect
import json
import tarfile
import typing
import zipfile
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

_SYSTEM = "You are a coding agent. Read before you edit, keep changes small, and run the tests when you are done. " * 40
_TASK = "Find out why the archive tests fail, and fix it."
_RESULT_CHARACTERS = 1840
_PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "description": "The file, from the root of the repository."},
        "offset": {"type": "integer", "description": "The first line to work on."},
        "limit": {"type": "integer", "description": "How many lines to work on."},
    },
    "required": ["path"],
}
_TOOLS = [
    {"name": name, "description": f"The tool {name} works on one file of the repository, and reports what it did."}
    for name in ["read", "write", "edit", "grep", "glob", "shell", "test", "lint", "diff", "commit", "plan", "ask"]
]


@dataclass(frozen=True)
class _Round:
    call_id: str
    thought: str
    said: str
    arguments: Json
    result: str


@functools.cache
def _round(n: int) -> _Round:
    code = _code()
    start = n * _RESULT_CHARACTERS % (len(code) - _RESULT_CHARACTERS)
    return _Round(
        call_id=f"call_{n:06d}",
        thought=f"Part {n} did not show the cause. The next lines may, so I should read on before I change anything.",
        said=f"I will read part {n + 1}.",
        arguments={"path": f"src/module_{n // 20}.py", "offset": n * 40, "limit": 40},
        result=code[start : start + _RESULT_CHARACTERS],
    )


@functools.cache
def _code() -> str:
    return "".join(map(inspect.getsource, [argparse, tarfile, typing, zipfile]))


def chat(rounds: int) -> Json:
    messages: list[Json] = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": _TASK}]
    for step in map(_round, range(rounds)):
        function = {"name": "read", "arguments": json.dumps(step.arguments)}
        calls = [{"id": step.call_id, "type": "function", "function": function}]
        messages.append({"role": "assistant", "content": step.said, "reasoning": step.thought, "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": step.call_id, "content": step.result})
    tools = [{"type": "function", "function": tool | {"parameters": _PARAMETERS}} for tool in _TOOLS]
    return {"messages": messages, "tools": tools}


def responses(rounds: int) -> Json:
    items: list[Json] = [{"role": "user", "content": _TASK}]
    for step in map(_round, range(rounds)):
        items += [
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": step.thought}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step.said}]},
            {"type": "function_call", "call_id": step.call_id, "name": "read", "arguments": json.dumps(step.arguments)},
            {"type": "function_call_output", "call_id": step.call_id, "output": step.result},
        ]
    tools = [{"type": "function", **tool, "parameters": _PARAMETERS} for tool in _TOOLS]
    return {"instructions": _SYSTEM, "input": items, "tools": tools}


def messages(rounds: int) -> Json:
    turns: list[Json] = [{"role": "user", "content": _TASK}]
    for step in map(_round, range(rounds)):
        blocks = [
            {"type": "thinking", "thinking": step.thought, "signature": ""},
            {"type": "text", "text": step.said},
            {"type": "tool_use", "id": step.call_id, "name": "read", "input": step.arguments},
        ]
        result = {"type": "tool_result", "tool_use_id": step.call_id, "content": step.result}
        turns += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    return {"system": _SYSTEM, "messages": turns, "tools": [tool | {"input_schema": _PARAMETERS} for tool in _TOOLS]}
