"""`gateway replay`: sending a traced request again, and comparing."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from gateway import exact_json
from gateway.cli.options import client_key, gateway_url, option
from gateway.cli.trace import entries_with_id
from gateway.cli.trace_display import Display
from gateway.core.errors import SetupError
from gateway.inspector.departure import departure
from gateway.inspector.entry import Entry
from gateway.inspector.reading import Trace
from gateway.inspector.replay import Replayed, body_to_send, send
from gateway.terminal import visible


@click.command("replay")
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("request_id", metavar="ID")
@option("--url", default="http://127.0.0.1:9000", show_default=True, help="The gateway, or vLLM, to send it to.")
@option("--api-key", help="The key that it asks for. A trace holds no key.")
@click.option(
    "--set",
    "assignments",
    metavar="FIELD=VALUE",
    multiple=True,
    help="Change a field, such as temperature=0 or messages.0.content=@system.txt. VALUE is JSON, text or @FILE.",
)
@click.option("--unset", "removed", metavar="FIELD", multiple=True, help="Leave a field or an item out.")
def command(
    file: Path, request_id: str, url: str, api_key: str | None, assignments: tuple[str, ...], removed: tuple[str, ...]
) -> None:
    """Send the request with this ID again, unstreamed. Show both replies, and where the prompts differ.

    Exits with 1 if there is no such request, or the new reply is an error.
    """
    url, changed = gateway_url(url), dict(map(_assignment, assignments))
    with closing(Trace(file)) as trace:
        entries = entries_with_id(trace, request_id)
    if not entries:
        raise click.ClickException(f"{file} has no request with the id {visible(request_id)}")
    if len(entries) > 1:
        click.echo(f"{len(entries)} requests have this id, so the latest is taken", err=True)
    entry, display = entries[-1], Display()
    body = body_to_send(entry, changed, removed)
    display.facts(entry, "Traced")
    display.choices(entry.choices, raw=False)
    display.error(entry)
    display.gap()
    if entry.rollout:
        click.echo("It is sent outside its rollout, so its history is rendered anew and nothing is recorded", err=True)
    replayed = send(entry, body, url, client_key(api_key))
    _show(display, replayed, [*changed, *removed])
    if replayed.status >= 400:
        raise SystemExit(1)
    display.gap()
    _compare_prompts(display, entry, replayed.prompt)


def _assignment(words: str) -> tuple[str, Any]:
    path, equals, value = words.encode(errors="replace").decode().partition("=")
    if not equals:
        raise SetupError(f"--set takes FIELD=VALUE, and got {visible(path)}")
    if value.startswith("@"):
        try:
            return path, Path(value[1:]).expanduser().read_text("utf-8")
        except (OSError, UnicodeError) as error:
            raise SetupError(f"--set {path}: {error}") from None
    try:
        return path, exact_json.loads(value, keeps_decimals=True)
    except ValueError:
        return path, value


def _show(display: Display, replayed: Replayed, edited: list[str]) -> None:
    display.heading("Replayed", f"{replayed.id}  status {replayed.status}".strip(), "bold reverse")
    if edited:
        display.heading("Edited", ", ".join(edited))
    if replayed.changes:
        display.heading("Changes", replayed.changes)
    display.choices(replayed.choices, raw=False)
    if replayed.other is not None:
        display.heading(*(("Error", "", "bold red") if replayed.status >= 400 else ("Body",)))
        display.text(replayed.other)


def _compare_prompts(display: Display, entry: Entry, prompt: str | None) -> None:
    if entry.prompt is None or prompt is None:
        cause = "the trace has none" if entry.prompt is None else "the server did not tell its prompt"
        display.heading("Prompts", f"cannot be compared, since {cause}")
        return
    estimate = " (the traced one is an estimate)" if entry.prompt_is_estimate else ""
    if entry.prompt == prompt:
        display.heading("Prompts", f"are the same{estimate}")
        return
    found = departure(entry.prompt, prompt)
    display.heading("Prompts", f"differ in line {found.line:,}, after {found.at:,} characters{estimate}", "bold yellow")
    for title, text in [("Shared", found.before), ("Traced", found.old), ("Replayed", found.new)]:
        display.heading(title, "" if text else "(nothing)")
        if text:
            display.text(text)
