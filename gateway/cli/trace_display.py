"""Traced requests on a terminal. Every text in them goes through `visible`."""

from collections.abc import Sequence
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text

from gateway.inspector.entry import Choice, Entry, Spans, pieces
from gateway.inspector.row import Row
from gateway.inspector.sampling import settings_of
from gateway.inspector.verdict import faults_of
from gateway.inspector.wording import why_discarded
from gateway.terminal import visible

_PROMPT_TAIL = 4000  # characters
_ASKED = 60
_MARKED = "⟦control tokens⟧ are marked"
# Before each line of a text, so that the text cannot pass for a heading.
_GUTTER = "  │ "


def list_line(row: Row) -> str:
    when = datetime.fromtimestamp(row.time).strftime("%Y-%m-%d %H:%M:%S")
    causes = ",".join(row.faults or row.rescues)
    columns = [
        f"{when}  {row.id:33}  {row.status}  {row.duration_ms:7,.0f} ms",
        f"{row.prompt_tokens:>6}+{row.completion_tokens:<5}",
        *(name or "-" for name in (row.model, row.key_name, row.user)),
        f"{row.outcome}:{causes}" if causes else row.outcome,
        row.asked[:_ASKED],
    ]
    return visible("  ".join(columns)).rstrip()


class Display:
    def __init__(self) -> None:
        self._console = Console(highlight=False)

    def heading(self, title: str, remark: str = "", style: str = "bold") -> None:
        heading = Text.assemble((f"{visible(title):9}", style), " ", visible(remark))
        heading.rstrip()
        self._console.print(heading, soft_wrap=True)

    def text(self, text: str) -> None:
        # Past rich, which takes seconds to lay out a long prompt.
        self._console.file.write("".join(f"{_GUTTER}{visible(line)}\n" for line in text.split("\n")))

    def gap(self) -> None:
        self._console.print()

    def entry(self, entry: Entry, *, whole_prompt: bool) -> None:
        if entry.left_out_before:
            remark = f"{entry.left_out_before:,} requests, which could not be written in time"
            self.heading("Left out", remark, "bold yellow")
        self.facts(entry, "Request")
        if entry.prompt is not None:
            prompt = _marked(entry.prompt, entry.prompt_markers)
            remark = "an estimate, since vLLM renders it" if entry.prompt_is_estimate else ""
            remark = remark or f"{entry.prompt_tokens:,} tokens"
            remark += f"; {_MARKED}" if entry.prompt_markers else ""
            if len(prompt) > _PROMPT_TAIL and not whole_prompt:
                prompt, remark = prompt[-_PROMPT_TAIL:], f"{remark}; this is its end, and --full shows all"
            self.heading("Prompt", remark)
            self.text(prompt)
        for draw in entry.discarded_as_drawn:
            self.heading("Discarded", why_discarded(draw, names_choice=len(entry.choices) > 1))
            self.text(_marked(draw.output, draw.markers))
        self.choices(entry.choices, raw=True)
        self.error(entry)
        self.gap()

    def facts(self, entry: Entry, title: str) -> None:
        when = entry.time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        facts = [entry.request_id, when, entry.api, entry.model, entry.key_name]
        facts += [f"status {entry.status}", f"{entry.duration_ms:,.0f} ms"]
        self.heading(title, "  ".join(filter(None, facts)), "bold reverse")
        lists: dict[str, Sequence[str | None]] = {
            "Reply id": [entry.reply_id],
            "User": [entry.user],
            "Rollout": [entry.rollout],
            "Sampling": [f"{each.name}={each.value} ({each.source})" for each in settings_of(entry)],
            "Tokens": _tokens(entry),
            "Timing": _timing(entry),
            "Changes": entry.changes,
            "Repairs": entry.repairs,
            "Malformed": entry.malformed_calls,
            "Schema": [*map(str, entry.schema_failures)],
            "Loops": entry.loops,
            "Faults": faults_of(entry),
        }
        for name, words in lists.items():
            if remark := ", ".join(filter(None, words)):
                self.heading(name, remark)

    def choices(self, choices: Sequence[Choice], *, raw: bool) -> None:
        """A completion has only its raw output."""
        for n, choice in enumerate(choices):
            remarks = [f"choice {n}"] if len(choices) > 1 else []
            if raw or (choice.output and not choice.parts):
                self.heading("Output", "; ".join(remarks + [_MARKED] * bool(choice.markers)))
                self.text(_marked(choice.output, choice.markers))
            elif remarks:
                self.heading("Choice", str(n))
            for part in choice.parts:
                remark = f"{part.name}  {part.id}{'' if part.complete else '  incomplete'}"
                self.heading(part.kind.capitalize(), remark if part.kind == "call" else "")
                self.text(part.text)
            stopped_at = "" if choice.stop_reason is None else f", at {choice.stop_reason!r}"
            self.heading("Finish", f"{choice.finish_reason or 'unfinished'}{stopped_at}")

    def error(self, entry: Entry) -> None:
        if entry.error:
            self.heading("Error", ": ".join(filter(None, [entry.error.code, entry.error.message])), "bold red")


def _tokens(entry: Entry) -> list[str]:
    counts = {
        "prompt": entry.prompt_tokens,
        "cached": entry.cached_tokens,
        "output": entry.completion_tokens,
        "reasoning": entry.reasoning_tokens,
        "discarded": sum(draw.tokens for draw in entry.discarded),
    }
    return [f"{count:,} {name}" for name, count in counts.items() if count]


def _timing(entry: Entry) -> list[str]:
    if entry.first_token_ms is None:
        return []
    return [f"first token after {entry.first_token_ms:,.0f} ms", f"{entry.overhead_ms or 0:,.1f} ms in the gateway"]


def _marked(text: str, markers: Spans) -> str:
    return "".join(f"⟦{piece}⟧" if n % 2 else piece for n, piece in enumerate(pieces(text, markers)))
