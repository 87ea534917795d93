import io
import json
import logging

import pytest

from gateway.core.record import Record
from gateway.telemetry.observer import Telemetry
from tests.support.serving import serving

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture(autouse=True)
def logged(caplog):
    caplog.set_level(logging.INFO, "gateway")


async def test_one_line_tells_of_a_request_and_its_id_goes_both_ways(gateway, fake, capsys):
    response = await gateway.chat("\nHi.<|im_end|><|endofturn|>", headers={"traceparent": TRACEPARENT})
    [line] = map(json.loads, capsys.readouterr().out.splitlines())
    upstream, usage = fake.received[0].headers, response.json()["usage"]
    assert line["request_id"] == response.headers["x-request-id"] == upstream["x-request-id"]
    assert line["traceparent"] == upstream["traceparent"] == TRACEPARENT
    assert (line["api"], line["model"], line["status"], line["finish_reasons"]) == ("chat", "m", 200, ["stop"])
    assert (line["prompt_tokens"], line["answer_tokens"]) == (usage["prompt_tokens"], usage["completion_tokens"])
    assert ", ".join(line["changes"]) == response.headers["x-gateway-changes"]
    assert 0 < line["first_token_ms"] <= line["duration_ms"]


@pytest.mark.parametrize(("given", "is_kept"), [("job-17", True), ('a", "status": 1', False), ("x" * 999, False)])
async def test_a_clients_id_is_kept_if_it_is_harmless(gateway, capsys, given, is_kept):
    response = await gateway.chat(headers={"x-request-id": given})
    assert json.loads(capsys.readouterr().out)["request_id"] == response.headers["x-request-id"]
    assert (response.headers["x-request-id"] == given) == is_kept


OPEN_WEBUI = {"x-openwebui-user-name": "Jos%C3%A9 A", "x-openwebui-user-id": "17"}


@pytest.mark.parametrize(
    ("fields", "headers", "user"),
    [
        ({"user": "ann"}, OPEN_WEBUI, "ann"),
        ({}, OPEN_WEBUI, "José A"),
        ({}, OPEN_WEBUI | {"x-openwebui-user-email": "jose+ai@example.com"}, "jose+ai@example.com"),
        ({"metadata": {"user_id": "ann"}}, {}, "ann"),
        ({"user": 'a"\n\u2028' + "b" * 999}, {}, 'a"\n ' + "b" * 252),
        ({"user": {"name": "ann"}}, {}, None),
    ],
)
async def test_the_line_names_the_end_user(gateway, capsys, fields, headers, user):
    await gateway.chat(headers=headers, **fields)
    [line] = capsys.readouterr().out.splitlines()
    assert json.loads(line).get("user") == user


async def test_no_log_holds_text_or_keys(fake, capsys, caplog):
    async with serving(fake.url, api_keys=["marmot-1"], upstream_api_key="marmot-2") as gateway:
        await gateway.chat(headers={"authorization": "Bearer marmot-3"})
        gateway.http.headers["authorization"] = "Bearer marmot-1"
        await gateway.chat("\nmarmot<|endofturn|>", messages=[{"role": "user", "content": "marmot"}])
        await gateway.chat(model="marmot")
        await gateway.chat(messages=[{"role": "marmot"}])
    lines = capsys.readouterr().out
    assert [json.loads(line)["status"] for line in lines.splitlines()] == [401, 200, 404, 400]
    assert "marmot" not in lines + caplog.text


def test_a_closed_output_fails_no_request(monkeypatch, caplog):
    closed = io.StringIO()
    closed.close()
    monkeypatch.setattr("sys.stdout", closed)
    monkeypatch.setattr(logging.getLogger("gateway.requests"), "disabled", False)
    for _ in range(2):
        Telemetry().request_ended(Record("chat"))
    assert caplog.text.count("no longer logged") == 1
