"""Telling the user how far a job is, on standard error."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic

from gateway.batch.journal import Status
from gateway.core.events import Usage

log = logging.getLogger(__name__)

_LOG_SECONDS = 10


@dataclass(slots=True)
class Tally:
    total: int
    counts: Counter[Status]  # earlier runs' rows included
    stopped_by: str = ""
    signal: int = 0
    # Of this run alone.
    started: float = 0.0
    answered: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    tokens_in_flight: int = 0

    def start(self) -> None:
        self.started = monotonic()

    def count(self, usage: Usage) -> None:
        self.answered += 1
        self.prompt_tokens += usage.prompt_tokens
        self.output_tokens += usage.completion_tokens

    @property
    def left(self) -> int:
        return self.total - self.counts.total()

    @property
    def seconds(self) -> float:
        return max(monotonic() - self.started, 1e-6)

    def state(self) -> str:
        time_left = timedelta(seconds=round(self.left * self.seconds / self.answered)) if self.answered else "-:--:--"
        return (
            f"{self.counts.total()}/{self.total} rows, {self.counts[Status.FAILED]} failed, "
            f"{(self.output_tokens + self.tokens_in_flight) / self.seconds:.0f} tokens/s, {time_left} left"
        )

    def summary(self) -> str:
        failed = self.counts[Status.FAILED]
        text = (
            f"Rows: {self.counts.total() - failed} of {self.total} done, {failed} failed, "
            f"{self.counts[Status.CUT]} cut at the limit, {self.counts[Status.LOOPED]} looped"
            + (f", {self.left} still to do." if self.left else ".")
        )
        if self.answered:
            text += (
                f"\nThis run: {self.prompt_tokens} prompt and {self.output_tokens} output tokens "
                f"in {self.seconds:.1f} s, {self.output_tokens / self.seconds:.0f} tokens/s."
            )
        return text


@contextmanager
def showing_progress(tally: Tally) -> Iterator[Callable[[], None]]:
    """Gives a function to call now and then. A terminal gets a bar, and a log gets a line at longer intervals."""
    if sys.stderr.isatty():
        with _bar(tally) as show:
            yield show
        return
    last = monotonic()

    def log_now_and_then() -> None:
        nonlocal last
        if monotonic() - last >= _LOG_SECONDS:
            last = monotonic()
            log.info("%s", tally.state())

    yield log_now_and_then


@contextmanager
def _bar(tally: Tally) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    terminal = sys.stderr
    handlers = [h for h in logging.root.handlers if isinstance(h, logging.StreamHandler) and h.stream is terminal]
    columns = BarColumn(20), TextColumn("{task.description}")
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as progress:
        task = progress.add_task(tally.state(), total=tally.total, completed=tally.counts.total())
        for handler in handlers:
            handler.setStream(sys.stderr)  # rich's proxy, which prints above the bar
        try:
            yield lambda: progress.update(task, completed=tally.counts.total(), description=tally.state(), refresh=True)
        finally:
            for handler in handlers:
                handler.setStream(terminal)
