"""Keeping the upstream full. Each slot takes the next row as soon as its last is in the journal."""

import asyncio
import gc
import logging
import random
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from gateway.apis.endpoint import note_failure
from gateway.batch.client import Client, UpstreamGone
from gateway.batch.forms import OpenAIForm
from gateway.batch.job import Job
from gateway.batch.journal import Status
from gateway.batch.output import OutputFile
from gateway.batch.progress import Tally, showing_progress
from gateway.batch.rows import dumps
from gateway.batch.spool import SpooledRow
from gateway.core.errors import SCHEMA_VIOLATION, GatewayError
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.pipeline import open_pipeline
from gateway.settings import Settings

log = logging.getLogger(__name__)

_PASSING_FAULTS = (429, 500, 502, 503)
# In health checks' time, so that a dead upstream is known to be dead before a row's last try.
_PAUSES = (0.25, 1.25)
_FAULTS_IN_A_ROW = 50
_LONGEST_LIMIT_SECONDS = 600  # with no answer to any row
_CUT = ("length", "incomplete", "max_tokens")  # in the words of each API
_TICK_SECONDS = 0.5


class Runner:
    def __init__(self, job: Job, output: OutputFile, tally: Tally, concurrency: int) -> None:
        self._job = job
        self._output = output
        self._tally = tally
        self._slots = min(concurrency, job.spool.count)
        self._pauses: list[float] = []
        self._faults = 0
        self._last_answer = monotonic()
        self._has_met_a_limit = False

    async def run(self, settings: Settings, model: str | None) -> None:
        """Leaves the reason in the tally if it stops early. Raises OSError when a file cannot be written."""
        self._pauses = [pause * settings.timeouts.health_check for pause in _PAUSES]
        _allow_open_files(self._slots * 2 + 256)
        try:
            with _cancelled_by_signals(self._tally):
                async with open_pipeline(settings) as pipeline:
                    client = Client(pipeline, model)
                    models = await client.connect(rows_name_models=isinstance(self._job.form, OpenAIForm))
                    self._output.check_models(models)
                    if not self._output.resumes:
                        self._job = self._job.begun_anew()
                    self._output.begin(self._job.spool, self._job.identity, models)
                    gc.freeze()  # or the collector walks all the modules and the model again and again, and at exit
                    self._tally.start()
                    self._last_answer = monotonic()
                    await self._run_slots(client)
        except UpstreamGone as error:
            self._tally.stopped_by = str(error)

    async def _run_slots(self, client: Client) -> None:
        rows = (row for row in self._job.spool if not self._output.journal.is_settled(row.number))
        try:
            async with asyncio.TaskGroup() as group:
                ticker = group.create_task(self._tick(client))
                await asyncio.wait([group.create_task(self._work(client, rows)) for _ in range(self._slots)])
                ticker.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _tick(self, client: Client) -> None:
        with showing_progress(self._tally) as show:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                self._tally.tokens_in_flight = client.tokens_in_flight
                show()
                await asyncio.to_thread(self._output.journal.sync)

    async def _work(self, client: Client, rows: Iterator[SpooledRow]) -> None:
        form = self._job.form
        for row in rows:
            try:
                answer, record = await self._answer(client, row)
            except GatewayError as error:
                self._fail(row, error)
                await asyncio.sleep(0)  # a run of bad rows waits for nothing, and must not starve the rest
                continue
            self._faults, self._last_answer = 0, monotonic()
            self._tally.count(record.usage)
            self._output.add(row, _status(answer, record), dumps(form.success(row, answer, record)))

    async def _answer(self, client: Client, row: SpooledRow) -> tuple[Json, Record]:
        request = self._job.form.request(row)
        pauses = iter(self._pauses)
        while True:
            record = Record("batch")
            try:
                return await client.send(request, record), record
            except Exception as exception:
                error = note_failure(exception, record)
            if await self._wait_out_limit(error):
                continue
            is_passing = error.status in _PASSING_FAULTS and error.code not in ("internal_error", SCHEMA_VIOLATION)
            if not is_passing or (pause := next(pauses, None)) is None:
                raise error
            await asyncio.sleep(pause)
            await client.wait_for_upstream(record.model)

    async def _wait_out_limit(self, error: GatewayError) -> bool:
        """A shared gateway holds a key to its limits, which says nothing against the row."""
        patience = self._last_answer + _LONGEST_LIMIT_SECONDS - monotonic()
        if error.status != 429 or not (error.retry_after or "").isdigit() or patience <= 0:
            return False
        if not self._has_met_a_limit:
            self._has_met_a_limit = True
            log.warning("rows wait for the upstream's limit; a lower --concurrency spares it: %s", error.message)
        seconds = max(int(error.retry_after or 0), self._pauses[0])
        await asyncio.sleep(min(patience, seconds * random.uniform(1, 2)))  # so that the slots do not return at once
        return True

    def _fail(self, row: SpooledRow, error: GatewayError) -> None:
        log.warning("%s, %s: %s", self._job.spool.name, row.place, error.message)
        # Rows that failed before do not count, or a resume might never get past them.
        is_upstreams = error.status >= 500 and error.code != SCHEMA_VIOLATION
        self._faults += is_upstreams and not self._output.journal.has_entry(row.number)
        self._output.add(row, Status.FAILED, dumps(self._job.form.failure(row, error)))
        if self._faults >= max(_FAULTS_IN_A_ROW, 2 * self._slots):
            raise UpstreamGone(f"vLLM failed {self._faults} rows on end")


def _status(answer: Json, record: Record) -> Status:
    choices = answer.get("choices") or ()
    if record.loops or any(choice.get("stop_reason") == "repetition" for choice in choices):
        return Status.LOOPED
    endings = [answer.get("status"), answer.get("stop_reason"), *(choice["finish_reason"] for choice in choices)]
    return Status.CUT if any(ending in _CUT for ending in endings) else Status.DONE


@contextmanager
def _cancelled_by_signals(tally: Tally) -> Iterator[None]:
    """The block is cancelled at an await, and so never between two writes."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task

    def stop(number: int, _: object) -> None:
        if not tally.signal:
            tally.signal, tally.stopped_by = number, f"it got {signal.Signals(number).name}"
            loop.call_soon_threadsafe(task.cancel)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with suppress(asyncio.CancelledError):
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _allow_open_files(count: int) -> None:
    """Each slot holds a connection, and the usual soft limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
