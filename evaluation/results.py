"""The replies so far, in a JSON Lines file, so that a run can be resumed."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from evaluation.items import Json

VERSION = 2


@dataclass(frozen=True)
class Reply:
    message: Json
    finish_reason: str
    prompt_ids: list[int]
    token_ids: list[int]
    error: str = ""  # a refusal, which counts as a wrong answer
    discarded_tokens: int = 0  # that the model wrote in draws which were not delivered

    @property
    def calls(self) -> list[Json]:
        return [call["function"] for call in self.message.get("tool_calls") or ()]


@dataclass(frozen=True)
class Key:
    item: str
    thinking: bool
    way: str
    turn: int
    sample: int = 0


class Results:
    def __init__(self, path: Path, conditions: Json) -> None:
        """`conditions` are what a resumed run must share with the one that began the file."""
        self.replies: dict[Key, Reply] = {}
        self._path = path
        header = {"version": VERSION} | conditions
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        whole_lines, _, _ = path.read_bytes().rpartition(b"\n")  # a kill may have cut the last one
        if not whole_lines:
            path.write_text(json.dumps(header) + "\n")
            return
        begun_with, *rows = map(json.loads, whole_lines.splitlines())
        if begun_with != header:
            raise click.ClickException(f"{path} was begun with {begun_with}, not {header}. Give another --results.")
        self.replies = {Key(**row["key"]): Reply(**row["reply"]) for row in rows}
        with path.open("r+b") as file:
            file.truncate(len(whole_lines) + 1)

    def add(self, key: Key, reply: Reply) -> None:
        self.replies[key] = reply
        with self._path.open("a") as file:
            file.write(json.dumps({"key": asdict(key), "reply": asdict(reply)}) + "\n")
