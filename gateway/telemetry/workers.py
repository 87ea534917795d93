"""Adding up the metrics of several worker processes, through prometheus_client's memory-mapped files."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, multiprocess, values

# Not the library's own variable: a vLLM that the parent starts would inherit that, and mix its metrics with ours.
_FOLDER = "_GATEWAY_METRICS_FOLDER"


@contextmanager
def shared_metrics() -> Iterator[None]:
    """Processes started within the block each answer /metrics for all of them."""
    with tempfile.TemporaryDirectory(prefix="gateway-metrics-", ignore_cleanup_errors=True) as folder:
        os.environ[_FOLDER] = folder
        try:
            yield
        finally:
            del os.environ[_FOLDER]


def forget_worker(pid: int) -> None:
    """Drop the gauges of a worker that has ended. Its counts stay, so that no counter falls."""
    if folder := os.environ.get(_FOLDER):
        multiprocess.mark_process_dead(pid, folder)  # type: ignore[no-untyped-call]


def open_registries() -> tuple[CollectorRegistry, CollectorRegistry]:
    """Where this process puts its metrics, and where a scrape reads them. Call it before making any metric."""
    own = CollectorRegistry()
    # The library picks its storage on import, from an environment that may be meant for vLLM.
    if not (folder := os.environ.get(_FOLDER)):
        values.ValueClass = values.MutexValue
        return own, own
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
    values.ValueClass = values.MultiProcessValue()  # type: ignore[no-untyped-call]
    of_all = CollectorRegistry()
    multiprocess.MultiProcessCollector(of_all, folder)  # type: ignore[no-untyped-call]
    return own, of_all
