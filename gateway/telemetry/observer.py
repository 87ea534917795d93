"""Turns each request's record into metrics and a log line."""

from time import perf_counter

from prometheus_client import disable_created_metrics, generate_latest

from gateway.core.record import Observer, Record
from gateway.telemetry.metrics import Metrics, ModelSeries, UnroutedSeries
from gateway.telemetry.request_log import log_request
from gateway.telemetry.workers import open_registries


class Telemetry(Observer):
    def __init__(self) -> None:
        # Workers cannot share the `_created` series, and a scrape should not depend on --workers.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        own, self._scraped = open_registries()
        self._metrics = Metrics(own)
        self._routed: dict[tuple[str, str], ModelSeries] = {}
        self._unrouted: dict[str, UnroutedSeries] = {}

    def request_routed(self, record: Record) -> None:
        key = record.api, record.model
        if key not in self._routed:
            self._routed[key] = ModelSeries(self._metrics, *key)
        self._routed[key].in_flight.inc()

    def request_ended(self, record: Record) -> None:
        duration = perf_counter() - record.started
        if record.model:
            self._routed[record.api, record.model].count(record, duration)
        else:
            if record.api not in self._unrouted:
                self._unrouted[record.api] = UnroutedSeries(self._metrics, record.api)
            self._unrouted[record.api].count(record, duration)
        log_request(record, duration)

    def upstream_checked(self, url: str, healthy: bool) -> None:
        self._metrics.healthy.labels(url).set(healthy)

    def exposition(self) -> bytes:
        """Every metric, in Prometheus's text format."""
        return generate_latest(self._scraped)
