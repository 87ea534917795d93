"""The output file. The journal has the results; this is a copy of them in the input's order."""

import hashlib
import logging
import os
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import IO

from gateway.batch.journal import Journal, Status
from gateway.batch.spool import Spool, SpooledRow
from gateway.batch.tables import WRITERS, Table, check_writable
from gateway.core.errors import SetupError
from gateway.core.turn import Json

log = logging.getLogger(__name__)

_OTHER_FORMATS = (".tsv", ".gz")


class OutputFile(ABC):
    is_file = True  # so that the job can be resumed

    def __init__(self, path: Path, journal: Journal, overwrite: bool) -> None:
        self.path = path
        self.journal = journal
        self.resumes = False
        self._overwrite = overwrite
        self.problem = ""  # with the file as it was written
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
        elif not self._overwrite and self.path.exists() and (part := self._foreign_part()):
            raise SetupError(
                f"{part} is not what the job wrote. Move the file away or pass --overwrite, "
                f"and it is written again from {self.journal.path}."
            )

    def check_models(self, models: Json) -> None:
        header = self.journal.header
        if self.resumes and header and header["models"] != models:
            self._refuse(f"another model: it was {_described(header['models'])}, and is {_described(models)} now")

    def begin(self, spool: Spool, settings: Json, models: Json) -> None:
        if self.resumes:
            self.journal.drop_torn_line()
            log.info("resuming from %s: %d of %d rows are done", self.journal.path, self.finished, spool.count)
        else:
            self.journal.start(spool, settings, models)

    @property
    def finished(self) -> int:
        return self.journal.counts.total()

    def add(self, row: SpooledRow, status: Status, result: bytes) -> None:
        self.journal.add(row, status, result)

    def end(self) -> None:
        """Write all that is known. The journal goes when nothing is left to do."""
        assert self.journal.header
        self.journal.sync()
        self._write_the_rest()
        if self.finished == self.journal.header["rows"] and not self.journal.counts[Status.FAILED]:
            self.journal.remove()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _write_the_rest(self) -> None: ...

    @abstractmethod
    def _foreign_part(self) -> str | None:
        """What somebody else put into the file, and writing it again would lose."""

    def _refuse(self, what: str) -> None:
        if not self._overwrite:
            raise SetupError(
                f"the unfinished job in {self.journal.path} was begun with {what}. "
                "Run it as it was begun, pass --overwrite to start again, or choose another --output."
            )
        self.resumes = False


class _LinesFile(OutputFile):
    """JSON Lines, which grows as the job runs."""

    _file: IO[bytes] | None = None
    _written = 0  # rows

    def begin(self, spool: Spool, settings: Json, models: Json) -> None:
        # Emptied first: a new journal must never stand beside an old output.
        self._file = self.path.open("wb")
        super().begin(spool, settings, models)
        self._catch_up()

    def add(self, row: SpooledRow, status: Status, result: bytes) -> None:
        super().add(row, status, result)
        if row.number == self._written:
            self._catch_up()

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # a full disk has been reported by now
                self._file.close()

    def _write_the_rest(self) -> None:
        assert self._file
        self._file.writelines(self.journal.results(self._written))
        _sync(self._file)

    def _catch_up(self) -> None:
        assert self._file
        while self.journal.is_settled(self._written):
            self._file.write(self.journal.result(self._written))
            self._written += 1
        self._file.flush()

    def _foreign_part(self) -> str | None:
        results = self.journal.results()
        with self.path.open("rb") as file:
            foreign = (n for n, line in enumerate(file, 1) if line.endswith(b"\n") and line not in results)
            return next((f"line {number} of {self.path}" for number in foreign), None)


class _TableFile(OutputFile):
    """A table's columns are known only at the end, so it is written whole then, and takes its name in one step."""

    _spool: Spool
    _first_columns: Collection[str] = ()

    @property
    def _draft(self) -> Path:
        return self.path.with_name(f"{self.path.name}.part")

    def check_job(self, spool: Spool, settings: Json) -> None:
        check_writable(self.path.suffix.lower(), spool.count)
        super().check_job(spool, settings)

    def begin(self, spool: Spool, settings: Json, models: Json) -> None:
        self._spool = spool
        self._first_columns = () if "--keep" in settings else spool.columns
        if not self.resumes:
            self.path.unlink(missing_ok=True)
        super().begin(spool, settings, models)

    def close(self) -> None:
        self._draft.unlink(missing_ok=True)

    def _write_the_rest(self) -> None:
        table = Table(self.journal.results)
        table.survey(self._first_columns)
        with self._draft.open("w+b") as file:
            WRITERS[self.path.suffix.lower()](file, table)
            _sync(file)
            file.seek(0)
            self.journal.note_table(hashlib.file_digest(file, "sha256").hexdigest())
        if table.too_long:
            self._save_long_rows(table.too_long)
        self._draft.replace(self.path)

    def _save_long_rows(self, too_long: dict[int, str]) -> None:
        path = self.path.with_name(f"{self.path.name}.long.jsonl")
        written = (row for row in self._spool if self.journal.has_entry(row.number))
        with path.open("wb") as file:
            for position, row in enumerate(written):
                if position in too_long:
                    log.error("%s, %s: %r is too long for a cell", self._spool.name, row.place, too_long[position])
                    file.write(self.journal.result(row.number))
            _sync(file)
        self.problem = f"Rows with text too long for a cell: {len(too_long)}. They are whole in {path}."

    def _foreign_part(self) -> str | None:
        with self.path.open("rb") as file:
            is_own = hashlib.file_digest(file, "sha256").hexdigest() in self.journal.tables_written
        return None if is_own or not self.path.stat().st_size else str(self.path)


class _StandardOutput(OutputFile):
    """JSON Lines. A thread copies them from the journal, so a slow reader holds up no request."""

    is_file = False

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal.path.with_name("output"), journal, overwrite=True)
        self._stream = sys.stdout.buffer
        self._copier = Thread(target=self._copy, name="output")
        self._news = Event()
        self._has_ended = self._is_closed = False
        self._error: OSError | None = None

    def begin(self, spool: Spool, settings: Json, models: Json) -> None:
        super().begin(spool, settings, models)
        self._copier.start()

    def add(self, row: SpooledRow, status: Status, result: bytes) -> None:
        if self._error:
            raise self._error
        super().add(row, status, result)
        self._news.set()

    def close(self) -> None:
        self._is_closed = True
        self._finish()

    def _write_the_rest(self) -> None:
        self._finish()
        if self._error:
            raise self._error

    def _finish(self) -> None:
        self._has_ended = True
        self._news.set()
        if self._copier.is_alive():
            self._copier.join()

    def _copy(self) -> None:
        assert self.journal.header
        try:
            for number in range(self.journal.header["rows"]):
                while not (self._has_ended or self.journal.is_settled(number)):
                    self._stream.flush()
                    self._news.wait()
                    self._news.clear()
                if self._is_closed:
                    break
                if self.journal.is_settled(number):
                    self._stream.write(self.journal.result(number))
            self._stream.flush()
        except OSError as error:
            self._error = error

    def _foreign_part(self) -> str | None:
        return None


def is_standard_output(path: Path) -> bool:
    return str(path) in ("-", "/dev/stdout", "/dev/fd/1")


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def open_output(path: Path, source: str, overwrite: bool) -> Iterator[OutputFile]:
    if is_standard_output(path):
        with (
            tempfile.TemporaryDirectory(prefix="gateway-batch-") as folder,
            closing(Journal(Path(folder, "results"))) as journal,
            closing(_StandardOutput(journal)) as stream,
        ):
            yield stream
        return
    if path.is_relative_to("/dev/fd") or (path.exists() and not path.is_file()):
        raise SetupError(f"--output must be a file, or - for standard output; {path} is neither.")
    if path.suffix.lower() in _OTHER_FORMATS:
        raise SetupError(f"{path.suffix} cannot be written. End --output in .jsonl, {', '.join(WRITERS)}.")
    if path.exists() and _is_input(path, source):
        raise SetupError(f"{path} is the input. Choose another --output.")
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = _TableFile if path.suffix.lower() in WRITERS else _LinesFile
    with (
        closing(Journal(path.with_name(path.name + ".resume"))) as journal,
        closing(kind(path, journal, overwrite)) as output,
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
