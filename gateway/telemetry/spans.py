"""One OpenTelemetry span for each request. Only imported when the environment asks for spans."""

import os
import time
from importlib.metadata import entry_points, version
from pathlib import Path
from threading import Thread

from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.core.errors import SetupError
from gateway.core.record import CLIENT_LEFT, Record
from gateway.telemetry.observer import Telemetry
from gateway.telemetry.span_attributes import message_attributes, outcome_attributes, request_attributes

_NAME = "vllm-gateway"
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_CAPTURES = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_LAST_EXPORT_SECONDS = 2


class TelemetryWithSpans(Telemetry):
    """Each worker has its own. The SDK's thread exports, and drops spans while the collector does not take them."""

    reads_sampling = True

    def __init__(self, exporter_names: list[str]) -> None:
        super().__init__()
        self._holds_text = os.environ.get(_CAPTURES, "").strip().lower() in ("true", "span_only", "span_and_event")
        self.traces = self._holds_text
        own = Resource({SERVICE_NAME: _NAME, SERVICE_VERSION: version(_NAME), "process.pid": os.getpid()})
        resource = Resource.create().merge(own).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in exporter_names:
            self._provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
        self._tracer = self._provider.get_tracer(_NAME, version(_NAME))
        self._propagator = TraceContextTextMapPropagator()
        self._open: dict[int, Span] = {}  # by the record's identity, since clients may repeat a request id

    def trace_to(self, path: Path | None, most_bytes: int) -> None:
        super().trace_to(path, most_bytes)
        self.traces |= self._holds_text

    def request_routed(self, record: Record) -> None:
        """Nothing has been sent to vLLM yet, so all that is sent for this request names the span as its parent."""
        super().request_routed(record)
        span = self._open[id(record)] = self._start(record)
        record.upstream_headers.pop("tracestate", None)  # it comes back with the span's context, if it was valid
        self._propagator.inject(record.upstream_headers, set_span_in_context(span))

    def request_ended(self, record: Record) -> None:
        span = self._open.pop(id(record), None) or self._start(record)
        super().request_ended(record)
        if span.is_recording():
            span.set_attributes(outcome_attributes(record))
            if self._holds_text:
                span.set_attributes(message_attributes(record))
            if record.status not in (200, CLIENT_LEFT):
                may_quote = record.may_log_message or self._holds_text
                span.set_status(StatusCode.ERROR, record.error_message if may_quote else record.error_code)
        span.end()

    def close(self) -> None:
        """The SDK would wait half a minute for a collector that is down."""
        super().close()
        last_export = Thread(target=self._provider.shutdown, name="spans", daemon=True)
        last_export.start()
        last_export.join(_LAST_EXPORT_SECONDS)

    def _start(self, record: Record) -> Span:
        name, attributes = request_attributes(record)
        arrived = time.time_ns() - round((time.perf_counter() - record.started) * 1e9)
        parent = self._propagator.extract(record.upstream_headers)
        return self._tracer.start_span(name, parent, SpanKind.SERVER, attributes, start_time=arrived)


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
        protocol = next(filter(None, (os.environ.get(each, "").strip() for each in variables)), "http/protobuf")
        if protocol not in _OTLP_EXPORTERS:
            raise SetupError(f"the OTLP protocol must be {' or '.join(_OTLP_EXPORTERS)}, and is {protocol!r}")
        name = _OTLP_EXPORTERS[protocol]
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    raise SetupError(f"OTEL_TRACES_EXPORTER: no exporter {name!r} is installed. The extra [otel] has otlp and console.")
