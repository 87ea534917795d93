"""The report, for people and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gateway.core.turn import Json
from gateway.models.checkup.findings import Finding
from gateway.terminal import print_trimmed, visible
from gateway.verify.findings import (
    Check,
    ConversationReport,
    Departure,
    Difference,
    FindingAt,
    ModelAnswer,
    ModelReport,
    exit_code,
)

_MARKS = {
    "ok": ("✓", "green"),
    "explained": ("✓", "cyan"),
    "near_tie": ("≈", "yellow"),
    "skipped": ("-", "dim"),
    "fault": ("✗", "bold red"),
}
_COLUMNS = {"prompt": "Prompt\n= vLLM's chat", "output": "Output\n= completions", "stream": "Streamed\n= unstreamed"}
_RESULTS = ("pass", "fail", "incomplete")
_CONTEXT_CHARACTERS = 26
_QUESTION_CHARACTERS, _ANSWER_CHARACTERS = 70, 400


def as_json(reports: Sequence[ModelReport]) -> Json:
    return {"version": 1, "result": _RESULTS[exit_code(reports)], "models": [asdict(report) for report in reports]}


def print_model(console: Console, report: ModelReport) -> None:
    console.print(Text.assemble((visible(report.model or "vLLM"), "bold"), f" at {report.upstream}"), soft_wrap=True)
    tables = [_table(report)] if report.conversations else []
    findings = [_checkpoint_finding(finding, is_served=True) for finding in report.findings]
    _print_sections(console, [_overview(report), *tables, *_answers(report), *findings, *_details(report)])


def print_examination(console: Console, source: str, overview: dict[str, str], findings: Sequence[Finding]) -> None:
    """The report of `gateway check`."""
    console.print(Text(visible(source), "bold"), soft_wrap=True)
    rows = [(Text(name, "dim"), Text(visible(value))) for name, value in overview.items()]
    _print_sections(console, [_grid(rows), *(_checkpoint_finding(each, is_served=False) for each in findings)])
    faults = [finding.cause for finding in findings if finding.severity == "fault"]
    warnings = f" Warnings: {len(findings) - len(faults)}." if len(findings) > len(faults) else ""
    if faults:
        causes = ", ".join(dict.fromkeys(map(_words, faults)))
        console.print(Text.assemble(("FAIL", "bold red"), f"  Faults: {causes}.{warnings}"))
    else:
        console.print(Text.assemble(("OK", "bold green"), f"  No fault in these files.{warnings}"))


def _print_sections(console: Console, sections: Sequence[RenderableType]) -> None:
    for section in sections:
        print_trimmed(console, Padding(section, (0, 0, 1, 2)))


def print_result(console: Console, reports: Sequence[ModelReport]) -> None:
    checks = [check for report in reports for check in report.all_checks()]
    faults = [check for check in checks if check.verdict == "fault"]
    made = sum(check.verdict != "skipped" for check in checks)
    harmful = ", ".join(dict.fromkeys(_words(f.cause) for each in reports for f in each.findings if f.harms_clients))
    in_files = f" The checkpoint has faults that the gateway cannot make up for: {harmful}." if harmful else ""
    if faults:
        causes = ", ".join(dict.fromkeys(_words(fault.cause) for fault in faults))
        result = Text.assemble(
            ("FAIL", "bold red"), f"  {len(faults)} of {made} checks found a fault: {causes}.{in_files}"
        )
    elif harmful:
        result = Text.assemble(("FAIL", "bold red"), f" {in_files}")
    elif exit_code(reports):
        result = Text.assemble(("INCOMPLETE", "bold yellow"), "  No fault was found, but not all could be checked.")
    else:
        skipped = f"; {len(checks) - made} skipped" if made < len(checks) else ""
        message = f"  Chat through the gateway equals /v1/completions ({made} checks{skipped})."
        message += " Whether the answers are good is for you to judge."
        result = Text.assemble(("PASS", "bold green"), message)
    console.print(result)


def _overview(report: ModelReport) -> Table:
    rows: list[tuple[str, Text]] = []
    if report.profile:
        rows.append(("Profile", Text(visible(f"{report.profile}, because {report.profile_reason}"))))
    if report.route == "chat":
        rows.append(("Route", Text("chat: vLLM renders the prompts")))
    if check := report.checks.get("tokenizer"):
        rows.append(("Tokenizer", _cell(check, f"same ids as vLLM's, on {check.tokens or 0:,} tokens")))
    if check := report.checks.get("stops"):
        rows.append(("Stops at", _cell(check, check.message)))
    if check := report.checks.get("syntax"):
        rows.append(("Syntax", _cell(check, "reads what the chat template writes")))
    if report.skipped:
        rows.append(("Skipped", Text(report.skipped)))
    if report.error:
        rows.append(("Not run", Text(visible(report.error), "yellow")))
    return _grid([(Text(name, "dim"), value) for name, value in rows])


def _table(report: ModelReport) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("Conversation", *_COLUMNS.values()):
        table.add_column(heading, overflow="fold")
    for conversation in report.conversations:
        checks = [conversation.checks.get(name) for name in _COLUMNS]
        cells = [_cell(check, f"{check.tokens} tokens") if check else Text("not run", "yellow") for check in checks]
        table.add_row(Text(visible(conversation.name)), *cells)
    return table


def _answers(report: ModelReport) -> Iterator[Table]:
    rows = [
        (Text(visible(conversation.name), "dim"), _answer(conversation.answer))
        for conversation in report.conversations
        if conversation.answer
    ]
    if rows:
        yield _grid([(Text("Answers", "bold"), ""), *rows])


def _answer(answer: ModelAnswer) -> Text:
    def cut(text: str, most: int) -> str:
        return visible(text[:most]) + "…" * (len(text) > most)

    lines = [Text(f"> {cut(answer.question, _QUESTION_CHARACTERS)}", "dim")]
    if answer.reasoning:
        lines.append(Text(f"(thinks) {cut(answer.reasoning, _ANSWER_CHARACTERS)}", "italic"))
    lines += [Text(cut(text, _ANSWER_CHARACTERS)) for text in (answer.content, *answer.calls) if text]
    if answer.finish_reason == "length":
        lines.append(Text("(had not stopped at the token limit)", "yellow"))
    elif not (answer.content or answer.calls):
        lines.append(Text("(empty)", "yellow"))
    return Text("\n").join(lines)


def _checkpoint_finding(finding: Finding, *, is_served: bool) -> Table:
    is_fault = finding.harms_clients if is_served else finding.severity == "fault"
    mark, style = _MARKS["fault"] if is_fault else ("!", "yellow")
    remark = " (the gateway makes up for it)" if finding.made_up_for else ""
    difference = finding.difference if isinstance(finding, FindingAt) else None
    rows: list[tuple[Text, RenderableType]] = [
        (Text("Symptom", "dim"), Text(visible(finding.symptom))),
        (Text("Cause", "dim"), Text(visible(finding.message))),
        *([(Text(), _difference(difference))] if difference else []),
        (Text("Fix", "green"), Text(visible(finding.remedy))),
    ]
    return _finding(Text(mark, style), Text.assemble((_words(finding.cause), style), (remark, "dim")), _grid(rows))


def _cell(check: Check, if_ok: str) -> Text:
    mark, style = _MARKS[check.verdict]
    if check.verdict == "explained":
        words = f"after {check.cause}"
    else:
        words = if_ok if check.verdict == "ok" else _words(check.cause or check.verdict)
    return Text.assemble((mark, style), " ", (visible(words), "" if check.verdict == "ok" else style))


def _details(report: ModelReport) -> Iterator[RenderableType]:
    """Each finding once, with the first difference and all the conversations that showed it."""
    findings: dict[tuple[str | None, str], tuple[Check, list[str]]] = {}
    departures: dict[Departure, list[str]] = {departure: [] for departure in report.departures}
    for conversation in [ConversationReport("", checks=report.checks), *report.conversations]:
        for check in conversation.checks.values():
            if check.verdict in ("fault", "near_tie", "skipped"):
                findings.setdefault((check.cause, check.message), (check, []))[1].append(conversation.name)
        for departure in conversation.departures:
            departures.setdefault(departure, []).append(conversation.name)
        if conversation.error:
            heading = Text(f"Not run: {visible(conversation.name)}", "yellow")
            yield _finding(Text("!", "yellow"), heading, Text(visible(conversation.error)))
    for check, names in findings.values():
        mark, style = _MARKS[check.verdict]
        heading = _heading(check.cause or check.verdict, style, names, report)
        difference = [_difference(check.difference)] if check.difference else []
        yield _finding(Text(mark, style), heading, Text(visible(check.message)), *difference, *_remedy(check.remedy))
    if departures:
        yield Text("Without the gateway, vLLM's own chat endpoint departs from this:", "bold")
    for departure, names in departures.items():
        heading = _heading(departure.cause, "yellow", names, report)
        yield _finding(Text("!", "yellow"), heading, Text(visible(departure.message)), *_remedy(departure.remedy))


def _heading(cause: str, style: str, names: list[str], report: ModelReport) -> Text:
    names = list(dict.fromkeys(filter(None, names)))
    where = "every conversation" if len(names) == len(report.conversations) > 1 else ", ".join(names)
    return Text.assemble((_words(cause), style), (f" ({visible(where)})" if where else "", "dim"))


def _remedy(remedy: str) -> list[Text]:
    return [Text.assemble(("→ ", "green"), visible(remedy))] if remedy else []


def _difference(difference: Difference) -> Table:
    before = "…" * bool(difference.position) + visible(difference.before)[-_CONTEXT_CHARACTERS:]
    rows = [
        (
            Text(side.name, "dim"),
            Text("ends" if side.token_id is None else f"id {side.token_id}", "dim"),
            Text.assemble(before, (f"⟦{visible(side.token)}⟧", "bold red"), visible(side.after)[:16]),
        )
        for side in difference.sides
    ]
    return _grid([(Text(f"First difference, at token {difference.position}:"),), (_grid(rows),)])


def _finding(mark: Text, heading: Text, *lines: RenderableType) -> Table:
    return _grid([(mark, heading), *(("", line) for line in lines)], gap=1)


def _grid(rows: Sequence[Sequence[RenderableType]], gap: int = 2) -> Table:
    grid = Table.grid(padding=(0, gap, 0, 0))
    for _ in rows[0] if rows else ():
        grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def _words(cause: str | None) -> str:
    return (cause or "").replace("_", " ").replace("bos", "BOS").replace("eos", "EOS")
