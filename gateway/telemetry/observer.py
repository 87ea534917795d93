"""Metrics for every request."""

from prometheus_client import CollectorRegistry, Counter, generate_latest

from gateway.core.record import Observer, Record


class Telemetry(Observer):
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._requests = Counter(
            "gateway_requests", "Requests that have ended.", ["model", "api", "status"], registry=self._registry
        )

    def request_ended(self, record: Record) -> None:
        self._requests.labels(record.model, record.api, record.status).inc()

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
