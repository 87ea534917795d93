"""The output file. The journal has the results; this is a copy of them in the input's order."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from gateway.batch.journal import Journal, Status
from gateway.batch.spool import Spool, SpooledRow
from gateway.core.errors import SetupError
from gateway.core.turn import Json

log = logging.getLogger(__name__)

_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", ".gz")


class OutputFile:
    def __init__(self, path: Path, journal: Journal, overwrite: bool) -> None:
        self.path = path
        self.journal = journal
        self.resumes = False
        self._overwrite = overwrite
        self._file: IO[bytes] | None = None
        self._written = 0  # rows
        journal.load()
        if not journal.header and not overwrite and path.exists() and path.stat().st_size:
            raise SetupError(
                f"{path} exists, and no job on it is left unfinished. Pass --overwrite, or choose another --output."
            )

    def check_job(self, spool: Spool, settings: Json) -> None:
        """Settle whether this run carries an earlier one on. Changes no file."""
        if not (header := self.journal.header):
            return
        self.resumes = True
        if differences := _differences(header["settings"], settings):
            self._refuse(f"other settings: {differences}")
        elif difference := self.journal.input_difference(spool):
            self._refuse(f"other input: {difference}")
        elif not self._overwrite and (line := self._foreign_line()):
            raise SetupError(
                f"line {line} of {self.path} is not what the job wrote. Move the file away or pass --overwrite, "
                f"and it is written again from {self.journal.path}."
            )

    def begin(self, spool: Spool, settings: Json, models: Json | None) -> None:
        """`models` is None when no row needs one."""
        header = self.journal.header
        if self.resumes and header and models is not None and header["models"] != models:
            self._refuse(f"another model: it was {_described(header['models'])}, and is {_described(models)} now")
        # Emptied first: a new journal must never stand beside an old output.
        self._file = self.path.open("wb")
        if self.resumes:
            self.journal.drop_torn_line()
            log.info("resuming from %s: %d of %d rows are done", self.journal.path, self.finished, spool.count)
        else:
            self.journal.start(spool, settings, models or {})
        self._catch_up()

    @property
    def finished(self) -> int:
        return self.journal.counts.total()

    def add(self, row: SpooledRow, status: Status, result: bytes) -> None:
        self.journal.add(row, status, result)
        if row.number == self._written:
            self._catch_up()

    def end(self) -> None:
        """Write the rows that an unfinished one held back. The journal goes when nothing is left to do."""
        assert self._file and self.journal.header
        self.journal.sync()
        self._file.writelines(self.journal.results(self._written))
        self._file.flush()
        os.fsync(self._file.fileno())
        if self._written == self.journal.header["rows"] and not self.journal.counts[Status.FAILED]:
            self.journal.remove()

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # a full disk has been reported by now
                self._file.close()

    def _catch_up(self) -> None:
        assert self._file
        while self.journal.is_settled(self._written):
            self._file.write(self.journal.result(self._written))
            self._written += 1
        self._file.flush()

    def _refuse(self, what: str) -> None:
        if not self._overwrite:
            raise SetupError(
                f"the unfinished job in {self.journal.path} was begun with {what}. "
                "Run it as it was begun, pass --overwrite to start again, or choose another --output."
            )
        self.resumes = False

    def _foreign_line(self) -> int | None:
        """A line that somebody else put there, and that writing the file again would lose."""
        if not self.path.exists():
            return None
        results = self.journal.results()
        with self.path.open("rb") as file:
            return next((n for n, line in enumerate(file, 1) if line.endswith(b"\n") and line not in results), None)


@contextmanager
def open_output(path: Path, source: str, overwrite: bool) -> Iterator[OutputFile]:
    if str(path) == "-" or path.is_relative_to("/dev/fd") or (path.exists() and not path.is_file()):
        raise SetupError(f"--output must be a file, so that the job can be resumed; {path} is none.")
    if path.suffix.lower() in _OTHER_FORMATS:
        raise SetupError(f"the output is JSON Lines, so {path} would mislead. Name it {path.stem}.jsonl.")
    if path.exists() and _is_input(path, source):
        raise SetupError(f"{path} is the input. Choose another --output.")
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        closing(Journal(path.with_name(path.name + ".resume"))) as journal,
        closing(OutputFile(path, journal, overwrite)) as output,
    ):
        yield output


def _is_input(path: Path, source: str) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(0) if source == "-" else Path(source).stat())
    except OSError:
        return False


def _differences(then: Json, now: Json) -> str:
    def shown(value: object) -> str:
        return "not set" if value is None else text if len(text := repr(value)) <= 60 else text[:60] + "…"

    changed = [name for name in then | now if then.get(name) != now.get(name)]
    return "; ".join(f"{name} was {shown(then.get(name))}, and is {shown(now.get(name))} now" for name in changed)


def _described(models: Json) -> str:
    return ", ".join(name if name == root else f"{name} ({root})" for name, root in models.items())
