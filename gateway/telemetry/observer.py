"""Turns each request's record into metrics and a log line."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

from prometheus_client import Metric, disable_created_metrics, generate_latest

from gateway.core.record import Observer, Record
from gateway.telemetry.metrics import KeySeries, Metrics, ModelSeries, UnroutedSeries
from gateway.telemetry.output import take_dropped_lines
from gateway.telemetry.request_log import log_request
from gateway.telemetry.trace_file import TraceFile
from gateway.telemetry.workers import open_registries


class Telemetry(Observer):
    def __init__(self) -> None:
        self._trace: TraceFile | None = None
        # Workers cannot share the `_created` series, and a scrape should not depend on --workers.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        own, self._scraped = open_registries()
        self._metrics = Metrics(own)
        self._routed: dict[tuple[str, str], ModelSeries] = {}
        self._unrouted: dict[str, UnroutedSeries] = {}
        self._by_key: dict[tuple[str, str], KeySeries] = {}
        self._upstreams = Counter[str]()

    def trace_to(self, path: Path | None, most_bytes: int) -> None:
        """Requests in flight end up in the new trace, if they arrived while there was one."""
        if self._trace:
            self._trace.close(waits=False)
        self._trace = TraceFile(path, most_bytes) if path else None
        self.traces = path is not None

    def close(self) -> None:
        if self._trace:
            self._trace.close()

    def request_routed(self, record: Record) -> None:
        key = record.api, record.model
        if key not in self._routed:
            self._routed[key] = ModelSeries(self._metrics, *key)
        self._routed[key].in_flight.inc()
        if record.key:
            self._key_series(record.key.name, record.model)

    def request_ended(self, record: Record) -> None:
        duration = perf_counter() - record.started
        if record.model:
            self._routed[record.api, record.model].count(record, duration)
        else:
            if record.api not in self._unrouted:
                self._unrouted[record.api] = UnroutedSeries(self._metrics, record.api)
            self._unrouted[record.api].count(record, duration)
        if record.key:
            self._key_series(record.key.name, record.model).count(record)
        log_request(record, duration)
        if self._trace and record.is_traced:
            self._trace.add(record, duration)
        self._count_dropped_lines()

    def upstream_added(self, url: str) -> None:
        self._upstreams[url] += 1

    def upstream_removed(self, url: str) -> None:
        self._upstreams -= Counter([url])

    def upstream_checked(self, url: str, healthy: bool) -> None:
        self._metrics.healthy.labels(url).set(healthy)

    def config_read(self, *, is_valid: bool, counts: bool) -> None:
        self._metrics.config_valid.set(is_valid)
        if counts:
            self._metrics.reloads.labels("applied" if is_valid else "refused").inc()

    def exposition(self) -> bytes:
        """Every metric, in Prometheus's text format."""
        self._count_dropped_lines()
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """A replica that is gone would stay down for ever, and the workers' shared files cannot lose a series."""
        for metric in self._scraped.collect():
            if metric.name == "gateway_upstream_healthy":
                metric.samples = [sample for sample in metric.samples if sample.labels["upstream"] in self._upstreams]
            yield metric

    def _key_series(self, name: str, model: str) -> KeySeries:
        if (name, model) not in self._by_key:
            self._by_key[name, model] = KeySeries(self._metrics, name, model)
        return self._by_key[name, model]

    def _count_dropped_lines(self) -> None:
        if dropped := take_dropped_lines():
            self._metrics.dropped_lines.inc(dropped)
