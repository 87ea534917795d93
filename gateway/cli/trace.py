"""`gateway trace`: finding and showing the requests of a trace."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click

from gateway.cli.trace_display import Display, list_line
from gateway.inspector.entry import Entry
from gateway.inspector.filters import ANY_FAULT, Filter
from gateway.inspector.finding import find, has_id
from gateway.inspector.reading import Trace, entry_in
from gateway.inspector.row import row_of
from gateway.terminal import visible

_POLL_SECONDS = 0.1


@click.command("trace")
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("request_id", metavar="[ID]", required=False)
@click.option("--list", "-l", "lists", is_flag=True, help="Show one line for each request.")
@click.option("--follow", "-f", is_flag=True, help="Go on to show requests as they end.")
@click.option("--full", is_flag=True, help="Show the whole of long prompts, as ID does.")
@click.option(
    "--since", metavar="TIME", help="Such as 15m, 14:30, 'yesterday 2pm' or 2026-12-25. Local, unless it has a zone."
)
@click.option("--until", metavar="TIME", help="Likewise, and to the end of that minute or day.")
@click.option("--key", metavar="NAME", help="Only requests with the API key of this name.")
@click.option("--user", help="Only requests for this end user.")
@click.option("--model", help="Only requests to this model or alias.")
@click.option("--text", help="Only requests with this text in the body, prompt, output or error, in any case.")
@click.option(
    "--fault",
    metavar="[NAME]",
    is_flag=False,
    flag_value=ANY_FAULT,
    help="Only requests with a fault; or with this fault, repair or outcome, such as length or saved.",
)
def command(file: Path, request_id: str | None, lists: bool, follow: bool, full: bool, **words: str | None) -> None:
    """Show what `gateway serve --trace FILE` recorded.

    ID is a request's id, its reply's id, or the beginning of either.
    """
    chosen, display, shown = Filter.of(**words), Display(), 0
    with closing(Trace(file)) as trace:
        for entry in _chosen_entries(trace, request_id, chosen, follow=follow, lists=lists):
            if lists:
                click.echo(list_line(row_of(entry)))
            else:
                display.entry(entry, whole_prompt=full or request_id is not None)
            shown += 1
    if shown:
        return
    if any(words.values()):
        raise click.ClickException(f"no request in {file} fits{_times_as_read(chosen)}")
    if request_id:
        raise click.ClickException(f"{file} has no request with the id {visible(request_id)}")
    click.echo(f"{file} has no requests yet", err=True)


def _times_as_read(chosen: Filter) -> str:
    """A user's complaint may be of another day or zone."""
    ends = {"since": chosen.since, "until": chosen.until}
    return "".join(
        f", {name} {time.strftime('%Y-%m-%d %H:%M:%S %z', time.localtime(moment))}"
        for name, moment in ends.items()
        if moment is not None
    )


def _chosen_entries(trace: Trace, prefix: str | None, chosen: Filter, *, follow: bool, lists: bool) -> Iterator[Entry]:
    entries = iter(entries_with_id(trace, prefix)) if prefix and not (follow or lists) else _all(trace, chosen, follow)
    for entry in entries:
        is_chosen = chosen.keeps(row_of(entry)) and (not chosen.search or chosen.search.is_in(entry))
        if is_chosen and (not prefix or has_id(entry, prefix)):
            yield entry


def entries_with_id(trace: Trace, prefix: str) -> list[Entry]:
    entries, candidates = find(trace, prefix)
    if candidates:
        lines = "\n".join(map(list_line, candidates[-20:]))
        raise click.ClickException(f"{len(candidates):,} ids begin with {visible(prefix)}. The latest are:\n{lines}")
    return entries


def _all(trace: Trace, chosen: Filter, follow: bool) -> Iterator[Entry]:
    while True:
        for line in trace.new_lines():
            if not chosen.may_keep(line.data):
                continue
            if entry := entry_in(line.data):
                yield entry
            else:
                click.echo("skipped a damaged line", err=True)
        if not follow:
            return
        time.sleep(_POLL_SECONDS)
