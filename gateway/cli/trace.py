import io
import os
import time
from collections.abc import Iterator
from pathlib import Path

import click
import orjson
from rich.console import Console

from gateway.cli.trace_display import print_entry
from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.telemetry.trace_file import LINE_START, VERSION, is_at, older_half
from gateway.terminal import visible

_POLL_SECONDS = 0.1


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
        if version != VERSION:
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
