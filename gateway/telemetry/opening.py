"""Whether a server's telemetry has spans, as OpenTelemetry's standard variables say."""

import logging
import os
from importlib.util import find_spec

from gateway.core.errors import SetupError
from gateway.telemetry.observer import Telemetry

log = logging.getLogger(__name__)

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def open_telemetry() -> Telemetry:
    if not (exporters := _wanted_exporters()):
        return Telemetry()
    # No error, since a cluster may give these variables to every program.
    if not (find_spec("opentelemetry") and find_spec("opentelemetry.sdk")):
        log.warning("no spans are sent, though OTEL_* variables ask for them: pip install '.[otel]'")
        return Telemetry()
    from gateway.telemetry.spans import TelemetryWithSpans

    try:
        return TelemetryWithSpans(exporters)
    except (SetupError, ValueError) as error:  # the SDK's, about a variable's value
        log.error("no spans are sent: %s", error)
        return Telemetry()


def _wanted_exporters() -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    named = os.environ.get("OTEL_TRACES_EXPORTER", "").lower().replace(",", " ").split()
    if not named and any(map(os.environ.get, _ENDPOINTS)):
        return ["otlp"]
    return [] if "none" in named else named
