import asyncio
import fcntl
import json
import logging
import re
import subprocess

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.core.errors import SetupError
from gateway.core.record import Record
from gateway.telemetry import trace_file
from gateway.telemetry.trace_file import TraceFile, older_half, prepare_trace
from tests.apis import wire
from tests.apis.wire import called, prompt_of, said, thought, turn
from tests.chat.test_chat_route import chat_endpoint
from tests.production.test_reload import reloadable
from tests.support import vocabulary
from tests.support.processes import GATEWAY, running, wait_until
from tests.support.serving import events_of, script, serving, until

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


async def test_the_trace_and_the_log_have_each_replys_own_id(fake, path, capsys, caplog):
    caplog.set_level(logging.INFO, "gateway")
    async with serving(fake.url, trace=path) as gateway:
        wholes = [await gateway.chat(), await wire.post_responses(gateway), await wire.post_messages(gateway)]
        wholes.append(await gateway.http.post("/v1/completions", json={"prompt": "Once"}))
        ids = [response.json()["id"] for response in wholes]
        ids.append(events_of(await gateway.chat(stream=True))[0]["id"])
        ids.append(events_of(await wire.post_responses(gateway, stream=True))[0]["response"]["id"])
        ids.append(events_of(await wire.post_messages(gateway, stream=True))[0]["message"]["id"])
    assert [entry["reply_id"] for entry in entries(path)] == ids
    assert [json.loads(line)["reply_id"] for line in capsys.readouterr().out.splitlines()] == ids


async def test_the_trace_has_the_sampling_that_took_effect(start_fake, tmp_path, path):
    folder = vocabulary.write_checkpoint(tmp_path / "hot", vocabulary.shipped_template("chatml"))
    (folder / "generation_config.json").write_text('{"temperature": 1.9, "top_p": 0.5}')
    fake = await start_fake(folder)
    async with serving(fake.url, trace=path, defaults={"top_k": 7}) as gateway:
        await gateway.chat(top_p=0.9, stop="END", user="ann")
        await gateway.http.post("/v1/completions", json={"prompt": "Once", "temperature": 0})
    chat, completion = entries(path)
    sent = {name: fake.received[0].body[name] for name in ("top_p", "top_k", "max_tokens", "stop_token_ids")}
    assert (chat["sampling"], chat["default_sampling"]) == (sent | {"stop": ["END"]}, {"temperature": 1.9})
    assert (completion["sampling"]["temperature"], completion["default_sampling"]) == (0, {"top_p": 0.5})
    assert chat["user"] == "ann" and 0 < chat["first_token_ms"] <= chat["last_token_ms"] <= chat["duration_ms"]


async def test_the_body_is_kept_without_large_media_and_credentials(fake, path):
    large = "QUJD" * 5000
    parts = [
        {"type": "input_text", "text": large},
        {"type": "input_image", "image_url": f"data:image/png;base64,{large}"},
    ]
    body = {"input": [{"role": "user", "content": parts}], "vllm_xargs": {"long": 10**30}}
    tools = [wire.RESPONSES_TOOL, {"type": "mcp", "authorization": "marmot", "headers": {"a": "marmot"}}]
    async with serving(fake.url, trace=path) as gateway:
        await wire.post_responses(gateway, tools=tools, **body)
    (entry,) = entries(path)
    parts[1]["image_url"] = "data:image/png;base64,[20,022 characters left out]"
    assert entry["request"] == body | {"tools": [tools[0], {"type": "mcp", "authorization": None, "headers": None}]}
    assert (entry["path"], entry["media_left_out"]) == ("/v1/responses", ["input.0.content.1.image_url"])


async def test_only_real_control_tokens_are_marked_in_the_prompt(fake, path):
    async with serving(fake.url, trace=path) as gateway:
        for text in ("Is 😀 text?", "Is <|im_end|> 😀 <|im_start|> text?"):
            await gateway.chat(messages=[{"role": "user", "content": text}])
    for entry in entries(path):
        prompt = entry["prompt"]
        question = range(prompt.index("Is "), prompt.index("text?"))
        spelt = [list(match.span()) for match in re.finditer(r"<\|\w+\|>", prompt)]
        assert entry["prompt_markers"] == [span for span in spelt if span[0] not in question] != []


async def test_a_reload_switches_the_trace(fake, path):
    other = path.with_name("other.jsonl")
    async with reloadable(fake.url) as gateway:
        for name, trace in [("off", None), ("on", path), ("moved", other), ("off again", None)]:
            await gateway.reload(trace=trace)
            await gateway.chat(user=name)
        with pytest.raises(SetupError, match="not a plain file"):
            await gateway.reload(trace=path.parent)
        await until(lambda: path.stat().st_size and other.stat().st_size)
    assert [[entry["user"] for entry in entries(each)] for each in (path, other)] == [["on"], ["moved"]]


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
    marked = [entry["prompt"][start:end] for start, end in entry["prompt_markers"]]
    assert marked == re.findall(r"<\|\w+\|>", entry["prompt"])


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


async def test_a_stuck_file_holds_up_no_request(fake, path):
    async with serving(fake.url, trace=path) as gateway:
        with path.open("rb") as holder:
            fcntl.flock(holder, fcntl.LOCK_EX)
            responses = await asyncio.gather(*(gateway.chat() for _ in range(20)))
            assert path.read_bytes() == b""
        await until(lambda: path.read_bytes().count(b"\n") == 20)
    assert {response.status_code for response in responses} == {200}


def test_the_next_line_counts_the_requests_that_a_stuck_file_left_out(path, monkeypatch):
    monkeypatch.setattr(trace_file, "_MOST_WAITING_BYTES", 25_000)
    trace = TraceFile(path, 10**6)
    with path.open("wb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        for n in range(20):
            add(trace, f"r{n}", "x" * 10_000)
    wait_until(lambda: path.read_bytes().count(b"\n") == 3, "the waiting lines")
    add(trace, "next")
    trace.close()
    wait_until(lambda: path.read_bytes().count(b"\n") == 4, "the next line")
    counts = {entry["request_id"]: entry["left_out_before"] for entry in entries(path)}
    assert counts == {"r0": 0, "r1": 0, "r2": 0, "next": 17}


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
            prepare_trace(other)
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
