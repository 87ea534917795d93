"""OpenTelemetry's own SDK and exporter, with a collector on loopback."""

import asyncio
import json
import socket
import sys
from types import SimpleNamespace

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from gateway.core.record import Record
from gateway.core.turn import Message
from gateway.telemetry.observer import Telemetry
from gateway.telemetry.opening import open_telemetry
from gateway.telemetry.span_attributes import message_attributes
from tests.support.serving import serving, until

TRACE, CLIENTS_SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SAMPLED = {"traceparent": f"00-{TRACE}-{CLIENTS_SPAN}-01", "tracestate": "own=1"}
SECRET = [{"role": "user", "content": "A secret."}]
ANSWER = "/think\nHm.<|im_end|>\n<|im_start|>assistant\nIt is safe.<|im_end|><|endofturn|>"


def plain(value):
    held = getattr(value, value.WhichOneof("value"))
    return [*map(plain, held.values)] if value.HasField("array_value") else held


@pytest.fixture
async def collector(monkeypatch):
    seen = SimpleNamespace(spans=[], data=b"")

    async def export(request):
        seen.data += (data := await request.read())
        for group in ExportTraceServiceRequest.FromString(data).resource_spans:
            for span in (span for scope in group.scope_spans for span in scope.spans):
                values = {each.key: plain(each.value) for each in (*group.resource.attributes, *span.attributes)}
                seen.spans.append((span, values))
        return web.Response(content_type="application/x-protobuf")

    app = web.Application()
    app.router.add_post("/v1/traces", export)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{runner.addresses[0][1]}")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    yield seen
    await runner.cleanup()


@pytest.mark.slow
async def test_a_request_is_a_span_between_the_clients_and_vllms(collector, fake, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "front")
    async with serving(fake.url) as gateway:
        reply = (await gateway.chat(ANSWER, messages=SECRET, temperature=1.9, max_tokens=50, headers=SAMPLED)).json()
        await gateway.chat(model="a secret", headers={"traceparent": "nonsense"})
        await gateway.chat(ANSWER, headers={"traceparent": f"00-{TRACE}-{CLIENTS_SPAN}-00"})
        await gateway.chat(ANSWER, stream=True)
        await until(lambda: len(collector.spans) >= 3)
    (span, values), (refused, refusal), (root, _) = collector.spans
    sent, unsampled, from_root = (request.headers for request in fake.received[-3:])
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("chat m", TRACE, CLIENTS_SPAN)
    assert (sent["traceparent"], sent["tracestate"]) == (f"00-{TRACE}-{span.span_id.hex()}-01", "own=1")
    expected = {
        "service.name": "front",
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.request.temperature": 1.9,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.id": reply["id"],
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": reply["usage"]["prompt_tokens"],
        "gen_ai.usage.output_tokens": reply["usage"]["completion_tokens"],
    }
    assert {name: values[name] for name in expected} == expected
    assert 0 < values["gen_ai.response.time_to_first_chunk"] * 1e9 < span.end_time_unix_nano - span.start_time_unix_nano
    assert (refused.status.code, refusal["error.type"]) == (refused.status.STATUS_CODE_ERROR, "model_not_found")
    assert unsampled["traceparent"].startswith(f"00-{TRACE}-") and unsampled["traceparent"].endswith("-00")
    assert (root.parent_span_id, from_root["traceparent"].split("-")[2]) == (b"", root.span_id.hex())
    assert b"secret" not in collector.data and b"safe" not in collector.data


@pytest.mark.slow
async def test_a_span_holds_the_messages_if_the_operator_asks(collector, fake, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    async with serving(fake.url) as gateway:
        await gateway.chat(ANSWER, messages=SECRET)
        await until(lambda: collector.spans)
    [(_, values)] = collector.spans
    [asked], [answered] = (json.loads(values[f"gen_ai.{side}.messages"]) for side in ("input", "output"))
    assert asked == {"role": "user", "parts": [{"type": "text", "content": "A secret."}]}
    assert answered["parts"] == [{"type": "reasoning", "content": "Hm."}, {"type": "text", "content": "It is safe."}]


def test_a_long_history_keeps_its_end():
    record = Record("chat", messages=(*[Message("user", ("a" * 5000,))] * 1000, Message("user", ("Last.",))))
    text = message_attributes(record)["gen_ai.input.messages"]
    assert (len(text) < 34_000, json.loads(text)[-1]["parts"][0]["content"]) == (True, "Last.")


@pytest.mark.slow
async def test_requests_and_the_stop_do_not_wait_for_a_collector_that_hangs(fake, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.setblocking(False)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        for name, value in {"BSP_SCHEDULE_DELAY": 1, "BSP_MAX_QUEUE_SIZE": 2, "BSP_MAX_EXPORT_BATCH_SIZE": 1}.items():
            monkeypatch.setenv(f"OTEL_{name}", str(value))
        monkeypatch.setattr("gateway.telemetry.spans._LAST_EXPORT_SECONDS", 0.01)
        async with serving(fake.url) as gateway:
            await gateway.chat()
            export, _ = await asyncio.get_running_loop().sock_accept(silent)
            assert [(await gateway.chat()).status_code for _ in range(5)] == [200] * 5
        with export, pytest.raises(BlockingIOError):  # the first export is still waiting for its answer
            while export.recv(65536):
                pass


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({}, ""),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_SDK_DISABLED": "true"}, ""),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_TRACES_EXPORTER": "none"}, ""),
        ({"OTEL_TRACES_EXPORTER": "pigeon"}, "no exporter 'pigeon'"),
        ({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "smoke"}, "is 'smoke'"),
    ],
)
def test_without_spans_a_request_runs_none_of_their_code(monkeypatch, caplog, variables, complaint):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert type(open_telemetry()) is Telemetry
    assert complaint in caplog.text


def test_a_missing_extra_is_named(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp")
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    assert type(open_telemetry()) is Telemetry
    assert "[otel]" in caplog.text
