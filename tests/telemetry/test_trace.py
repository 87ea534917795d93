import asyncio
import fcntl
import json
import logging
import subprocess

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.core.errors import SetupError
from gateway.core.record import Record
from gateway.telemetry import trace_file
from gateway.telemetry.trace_file import TraceFile, older_half
from tests.apis import wire
from tests.apis.wire import called, prompt_of, said, thought, turn
from tests.chat.test_chat_route import chat_endpoint
from tests.production.test_reload import reloadable
from tests.support.processes import GATEWAY, running, wait_until
from tests.support.serving import script, serving, until

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\r\u202e[red]"
TOOLS = [{"type": "function", "function": wire.FUNCTION}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.jsonl"


def entries(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def show(*arguments):
    return CliRunner().invoke(main, ["trace", *map(str, arguments)])


def add(trace, request_id, prompt=""):
    trace.add(Record("chat", request_id, traced={"prompt": prompt}), 0.1)


async def test_the_trace_has_what_the_model_saw_and_wrote(fake, path):
    output = turn(thought("Is ⟦<|im_end|>⟧ text?"), called('{"city": "Oslo",}'))
    async with serving(fake.url, trace=path) as gateway:
        await gateway.chat(output, tools=TOOLS, headers={"x-request-id": "first"})
        prompt = prompt_of(fake)
        await gateway.chat(output, tools=TOOLS, stream=True, n=2)
        await gateway.chat(model="marmot")
        await gateway.http.post("/v1/completions", json={"prompt": "Once", "stream": True} | script("upon a"))
        wire.break_after(fake, said("Half of"))
        await wire.post_messages(gateway)
    whole, streamed, refused, completion, broken = entries(path)
    (choice,) = whole["choices"]
    assert whole["prompt"] == prompt
    assert choice["output"] == output.replace("⟦", "").replace("⟧", "")
    assert [part["text"] for part in choice["parts"]] == ["Is <|im_end|> text?", '{"city": "Oslo"}']
    assert whole["repairs"] and "sampling_defaults" in whole["changes"]
    assert [each["output"] for each in streamed["choices"]] == [choice["output"]] * 2
    assert (refused["status"], refused["prompt"]) == (404, None)
    assert "marmot" in refused["error"]["message"]
    assert (completion["prompt"], completion["choices"][0]["output"][:6]) == ("Once", "upon a")
    assert (broken["error"]["code"], broken["choices"][0]["output"]) == ("upstream_broken", "\nHalf of")
    assert path.stat().st_mode & 0o777 == 0o600

    shown = show(path, "first").output
    assert "Is <|im_end|> text?⟦<|im_end|>⟧" in shown
    assert "Call      forecast" in shown and whole["repairs"][0] in shown
    assert (shown.count("Request "), show(path).output.count("Request ")) == (1, 5)
    assert show(path, "none").exit_code == 1


async def test_on_the_chat_route_the_trace_says_what_it_knows(fake, path):
    fake.handlers["/v1/chat/completions"] = chat_endpoint({"content": "\nA "}, {"content": "cat."})
    async with serving(fake.url, trace=path, models={"m": {"route": "chat"}}) as gateway:
        await gateway.chat()
    (entry,) = entries(path)
    assert (entry["prompt_is_estimate"], entry["choices"][0]["output"]) == (True, "\nA cat.")


@pytest.mark.parametrize("route", ["token", "chat"])
async def test_on_real_vllm_both_routes_trace_the_same(standin, path, route):
    async with serving(standin, trace=path, models={"standin": {"route": route}}) as gateway:
        await gateway.chat(output := turn(thought("Hm."), said("Четыре.")))
    (entry,) = entries(path)
    assert entry["prompt"].endswith("user\nHello.<|im_end|>\n<|im_start|>assistant")
    assert (entry["prompt_is_estimate"], entry["choices"][0]["output"]) == (False, output)


async def test_no_text_steers_the_terminal_or_passes_for_a_heading(fake, path):
    async with serving(fake.url, trace=path) as gateway:
        output = turn(said(f"{ESCAPES}\nError     forged"), called("{}", name="a\\u001b[2J"))
        await gateway.chat(output, messages=[{"role": "user", "content": ESCAPES}], tools=TOOLS)
        await gateway.http.get("/%1b%5b2J")
    shown = show(path).output
    assert shown.replace("\n", "").isprintable()
    assert "[red]" in shown and "\nError     forged" not in shown


async def test_the_trace_and_the_store_outlast_a_reload(fake, path):
    async with reloadable(fake.url, trace=path, api_keys=["mine"]) as gateway:
        gateway.http.headers["x-api-key"] = "mine"
        first = (await wire.post_responses(gateway, input="Before.")).json()["id"]
        await gateway.reload(api_keys=["another", "mine"])
        await wire.post_responses(gateway, previous_response_id=first)
        assert (await gateway.http.get(f"/v1/responses/{first}", headers={"x-api-key": "another"})).status_code == 404
    assert "Before." in entries(path)[1]["prompt"]


async def test_a_stuck_file_holds_up_no_request(fake, path, monkeypatch):
    monkeypatch.setattr(trace_file, "_MOST_WAITING_BYTES", 2000)
    async with serving(fake.url, trace=path) as gateway:
        with path.open("rb") as holder:
            fcntl.flock(holder, fcntl.LOCK_EX)
            responses = await asyncio.gather(*(gateway.chat() for _ in range(20)))
        await until(lambda: len(path.read_bytes().splitlines()) > 2)
        await gateway.chat()
    assert {response.status_code for response in responses} == {200}
    left_out = sum(entry["left_out_before"] for entry in entries(path))
    assert (left_out > 0, left_out + len(entries(path))) == (True, 21)


def test_several_writers_keep_to_the_bound_and_to_whole_lines(path):
    traces = [TraceFile(path, 65_536) for _ in range(2)]
    for n in range(200):
        add(traces[n % 2], f"r{n}", "é" * 500)
    for trace in traces:
        trace.close()
    assert path.stat().st_size + older_half(path).stat().st_size <= 65_536
    kept = [entry["request_id"] for entry in entries(older_half(path)) + entries(path)]
    assert len(set(kept)) == len(kept) > 20
    assert kept[-1] in ("r198", "r199")


def test_a_request_larger_than_the_trace_keeps_its_ends(path):
    trace = TraceFile(path, 65_536)
    add(trace, "huge", "start" + "x" * 10**6 + "end")
    trace.close()
    (entry,) = entries(path)
    assert (entry["prompt"][:5], entry["prompt"][-3:], entry["shortened"]) == ("start", "end", True)
    assert "characters left out" in show(path, "huge").output


def test_another_file_is_never_taken_for_a_trace(path):
    path.write_text("port: 9000\n")
    for other, cause in [(path, "not a trace"), (path.parent, "not a plain file"), (path.parent / "no/x", "No such")]:
        with pytest.raises(SetupError, match=cause):
            TraceFile(other, 65_536)
    assert path.read_text() == "port: 9000\n"
    assert "not a trace" in show(path).output


@pytest.mark.slow
def test_following_goes_on_when_the_file_is_rotated(path):
    trace = TraceFile(path, 65_536)
    with running([*GATEWAY, "trace", path, "--follow"], 0) as follower:
        for n in range(4):
            add(trace, f"request-{n}", "x" * 20_000)
            wait_until(lambda n=n: f"request-{n}" in follower.log, "the request")
        assert follower.log.count("Request ") == 4
    trace.close()


@pytest.mark.slow
def test_a_bad_trace_or_store_stops_the_start(path):
    path.write_text("port: 9000\n")
    for option, cause in [(["--trace", path], "not a trace"), (["--response-store-url", "redis://a?b=c"], "'b'")]:
        ended = subprocess.run([*GATEWAY, "serve", "model", *option], capture_output=True, text=True, timeout=60)
        assert (ended.returncode, cause in ended.stderr) == (2, True), ended.stderr


@pytest.mark.parametrize(
    ("fields", "logged"),
    [
        ({"temperature": "marmot"}, "Invalid `temperature`"),
        ({"input": [{"role": "marmot", "content": ""}]}, "Invalid `input[0].role`"),
        ({"input": []}, "needs at least one message"),
        ({"input": "marmot " * 9000}, "8192"),
        ({"metadata": {"marmot": 1}}, None),
        ({"model": "marmot"}, None),
        ({"previous_response_id": "marmot"}, None),
        ({"tool_choice": {"type": "function", "name": "marmot"}}, None),
    ],
)
async def test_the_log_has_an_errors_message_unless_it_quotes_the_request(gateway, capsys, caplog, fields, logged):
    caplog.set_level(logging.INFO, "gateway")
    message = (await wire.post_responses(gateway, **fields)).json()["error"]["message"]
    line = capsys.readouterr().out
    assert "marmot" not in line
    assert (logged or "marmot") in message
    assert (logged or "") in json.loads(line).get("error_message", "")
