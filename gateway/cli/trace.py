"""`gateway trace`: showing the requests of a trace. Every text in them goes through `visible`."""

import io
import os
import time
from collections.abc import Iterator
from pathlib import Path

import click
import orjson
from rich.console import Console
from rich.text import Text

from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.telemetry.trace_file import is_at, older_half
from gateway.telemetry.trace_line import LINE_START, VERSION
from gateway.terminal import visible

_POLL_SECONDS = 0.1
_PROMPT_TAIL = 4000  # characters
# Before each line of a text, so that the text cannot pass for a heading.
_GUTTER = "  │ "
_LISTS = {"changes": "Changes", "repairs": "Repairs", "malformed_calls": "Malformed", "loops": "Loops"}


@click.command("trace")
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("request_id", required=False)
@click.option("--follow", "-f", is_flag=True, help="Go on to show requests as they end.")
@click.option("--full", is_flag=True, help="Show the whole of long prompts, as REQUEST_ID does.")
def command(file: Path, request_id: str | None, follow: bool, full: bool) -> None:
    """Show what `gateway serve --trace FILE` recorded: every request, or the one with REQUEST_ID."""
    console, found = Console(highlight=False), False
    for entry in _entries(file.expanduser(), follow):
        if request_id in (None, entry["request_id"]):
            print_entry(console, entry, whole_prompt=full or request_id is not None)
            found = True
    if found:
        return
    if request_id:
        raise click.ClickException(f"{file} has no request with the id {visible(request_id)}")
    click.echo(f"{file} has no requests yet", err=True)


def _entries(path: Path, follow: bool) -> Iterator[Json]:
    for number, line in enumerate(_lines(path, follow)):
        if not line.startswith(LINE_START) and number == 0:
            raise SetupError(f"{path} is not a trace; `gateway serve --trace FILE` writes one")
        try:
            entry = orjson.loads(line)
            version = entry["trace_version"]
        except (ValueError, LookupError, TypeError):
            click.echo("skipped a damaged line", err=True)
            continue
        if version > VERSION:
            raise SetupError(f"{path} was written by a later release of the gateway")
        yield entry


def _lines(path: Path, follow: bool) -> Iterator[bytes]:
    try:
        file = path.open("rb")
        if older_half(path).exists() and not is_at(older_half(path), os.fstat(file.fileno())):
            with older_half(path).open("rb") as older:
                yield from older
        if not follow:
            with file:
                yield from file
            return
        while True:
            with file:
                yield from _until_moved(file, path)
            file = path.open("rb")
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None


def _until_moved(file: io.BufferedReader, path: Path) -> Iterator[bytes]:
    """Whole lines, as they come, until another file has taken this one's name."""
    while True:
        status = os.fstat(file.fileno())
        is_moved = path.exists() and not is_at(path, status)
        if status.st_size < file.tell():
            file.seek(0)  # it was emptied
        while (line := file.readline()).endswith(b"\n"):
            yield line
        if is_moved:
            return
        file.seek(-len(line), os.SEEK_CUR)
        time.sleep(_POLL_SECONDS)


def print_entry(console: Console, entry: Json, *, whole_prompt: bool) -> None:
    def section(title: str, remark: str = "", style: str = "bold") -> None:
        heading = Text.assemble((f"{title:9}", style), " ", visible(remark))
        heading.rstrip()
        console.print(heading, soft_wrap=True)

    if left_out := entry.get("left_out_before"):
        section("Left out", f"{left_out:,} requests, which could not be written in time", "bold yellow")
    facts = [entry["request_id"], entry["time"], entry["api"], entry["model"], entry["key_name"]]
    facts += [f"status {entry['status']}", f"{entry['duration_ms']:,.0f} ms"]
    section("Request", "  ".join(filter(None, facts)), "bold reverse")
    for key, title in _LISTS.items():
        if entry[key]:
            section(title, ", ".join(entry[key]))
    if (prompt := entry["prompt"]) is not None:
        remark = "an estimate, since vLLM renders it" if entry["prompt_is_estimate"] else ""
        remark = remark or f"{entry['prompt_tokens']:,} tokens"
        if len(prompt) > _PROMPT_TAIL and not whole_prompt:
            prompt, remark = prompt[-_PROMPT_TAIL:], f"{remark}; this is its end, and --full shows all"
        section("Prompt", remark)
        _print_text(console, prompt)
    for n, choice in enumerate(entry["choices"]):
        remarks = [f"choice {n}"] if len(entry["choices"]) > 1 else []
        section("Output", "; ".join([*remarks, "⟦control tokens⟧ are marked"] if choice["markers"] else remarks))
        _print_text(console, _marked(choice["output"], choice["markers"]))
        for part in choice["parts"]:
            section(part["kind"].capitalize(), _call_remark(part) if part["kind"] == "call" else "")
            _print_text(console, part["text"])
        stopped_at = "" if choice["stop_reason"] is None else f", at {choice['stop_reason']!r}"
        section("Finish", f"{choice['finish_reason'] or 'unfinished'}{stopped_at}")
    if error := entry["error"]:
        section("Error", ": ".join(filter(None, [error["code"], error["message"]])), "bold red")
    console.print()


def _call_remark(part: Json) -> str:
    return f"{part['name']}  {part['id']}{'' if part['complete'] else '  incomplete'}"


def _marked(text: str, markers: list[list[int]]) -> str:
    pieces, done = [], 0
    for start, end in markers:
        pieces += [text[done:start], f"⟦{text[start:end]}⟧"]
        done = end
    return "".join([*pieces, text[done:]])


def _print_text(console: Console, text: str) -> None:
    # Past rich, which takes seconds to lay out a long prompt.
    console.file.write("".join(f"{_GUTTER}{visible(line)}\n" for line in text.split("\n")))
