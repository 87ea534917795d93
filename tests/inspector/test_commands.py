"""`gateway trace` and `gateway replay`."""

import asyncio
import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.inspector.detail import detail_of
from gateway.inspector.filters import Search
from gateway.inspector.reading import entry_in
from gateway.inspector.row import row_of
from gateway.inspector.verdict import may_be_unusual
from tests.apis import wire
from tests.apis.wire import called, said, thought, turn
from tests.inspector.traffic import IDS, TOOLS
from tests.support.processes import free_port
from tests.support.serving import HELLO, serving

# Written by the gateway of commit bf2a2e2, the first release.
VERSION_1 = Path(__file__).with_name("version_1.jsonl")


def run(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)


def shown(*arguments):
    return [line.split()[1] for line in run("trace", *arguments).stdout.splitlines() if line.startswith("Request ")]


def reply_id(lines, request_id):
    return json.loads(lines[IDS.index(request_id)])["reply_id"]


def test_a_trace_of_the_first_release_opens_whole():
    lines = VERSION_1.read_bytes().splitlines()
    for line in lines:
        written = json.loads(line)
        assert written.pop("trace_version") == 1
        assert entry_in(line).model_dump(mode="json", exclude_unset=True) == written
    assert len(shown(VERSION_1)) == len(lines) == 6
    assert shown(VERSION_1, "--fault", "saved", "--text", "TROMSØ") == ["repaired"]
    assert "I need the forecast.⟦<|im_end|>⟧" in run("trace", VERSION_1, "repaired").stdout
    assert "version 1" in run("replay", VERSION_1, "repaired", "--url", f"127.0.0.1:{free_port()}").stderr


def test_a_request_is_found_by_either_id_or_a_prefix(trace, lines):
    for name in ("second", "responses", "messages"):
        whole = reply_id(lines, name)
        for given in (name, name[:4], whole, whole[:-12], whole[-24:-12]):
            assert shown(trace, given) == [name]
    unclear = run("trace", trace, "re")
    assert (unclear.exit_code, "3 ids begin with re" in unclear.stderr) == (1, True)
    trace.write_bytes(lines[0] + lines[0].replace(b'"first"', b'"first-2"'))
    assert shown(trace, "first") == ["first"]


def test_a_trace_that_an_editor_has_saved_opens(trace):
    trace.write_text(trace.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert shown(trace, "--since", "1h") == IDS


def test_the_page_refuses_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    result = run("inspect", tmp_path / "pipe")
    assert (result.exit_code, "is a pipe" in result.stderr) == (2, True)


def test_it_marks_the_control_tokens_of_the_prompt(trace):
    prompt = run("trace", trace, "second").stdout.partition("\nPrompt ")[2].partition("\nOutput ")[0]
    assert "are marked" in prompt and "⟦<|im_start|>⟧user" in prompt


@pytest.mark.parametrize("text", ["Überraschung", "İzmir", "Привет", "서울 Station"])
def test_a_search_finds_any_script_in_any_case(text):
    for written in (text, text.upper(), text.lower()):
        assert Search(text).may_be_in(json.dumps({"prompt": written}, ensure_ascii=False).encode())
    assert not Search(text).may_be_in('{"prompt": "부산 Überall"}'.encode())


def test_it_shows_the_sampling_and_who_chose_it(trace):
    assert "Sampling  temperature=1.9 (request), top_p=0.6 (gateway)" in run("trace", trace, "second").stdout


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--key", "research"], ["unreadable", "cut"]),
        (["--user", "ann", "--text", "TROMSØ"], ["second", "changed"]),
        (["--text", '"city": "Lima",'], ["repaired"]),
        (["--text", "marmot"], ["refused"]),
        (["--text", "trace_version"], []),
        (["--model", "m", "--fault"], ["unreadable", "cut", "strict"]),
        (["--fault"], ["unreadable", "cut", "refused", "strict"]),
        (["--fault", "length"], ["cut"]),
        (["--fault", "saved"], ["repaired", "drawn"]),
        (["--fault", "redrawn"], ["drawn"]),
        (["--since", "1h"], IDS),
        (["--until", "1h"], []),
    ],
)
def test_filters(trace, options, expected):
    assert shown(trace, *options) == expected


def test_a_list_has_one_line_for_each_request_of_a_time(trace, lines):
    since, until = (json.loads(lines[n])["time"] for n in (4, -1))
    listed = run("trace", trace, "--list", "--since", since, "--until", until).stdout.splitlines()
    assert len(listed) == len(IDS) - 4 and all(line.isprintable() for line in listed)
    assert reply_id(lines, "cut") in listed[1] and listed[1].endswith("research  -  spoilt:length  A story.")


def test_a_time_copied_from_the_list_finds_its_request(trace):
    day, clock = run("trace", trace, "--list", "cut").stdout.split()[:2]
    for typed in (day, f"{day} {clock}", f"{day} {clock[:5]}"):
        assert "cut" in shown(trace, "--since", typed, "--until", typed)
    assert "until 2001-02-03 23:59:59" in run("trace", trace, "--until", "2001-02-03").stderr


def test_a_model_is_found_by_the_name_that_the_client_used(trace, lines):
    first = json.loads(lines[0])
    first["request"]["model"] = "quick"
    trace.write_bytes(json.dumps(first, separators=(",", ":")).encode() + b"\n" + lines[1])
    assert (shown(trace, "--model", "quick"), shown(trace, "--model", "m")) == (IDS[:1], IDS[:2])


def test_only_fine_requests_are_ruled_out_unread(lines):
    fine = json.loads(lines[0])
    # Each field of a line, with a value that is not its usual one.
    values = [1, 500, ["reasoning"], [{"output": "", "finish_reason": "length"}]]
    values += [[{"output": "", "stop_reason": "repetition"}], json.loads(lines[IDS.index("drawn")])["discarded"]]
    changed = [
        json.dumps(fine | {key: value}, separators=(",", ":")).encode() for key in [*fine][1:] for value in values
    ]
    ruled_out = [entry for line in [*lines, *changed] if not may_be_unusual(line) and (entry := entry_in(line))]
    assert {row_of(entry).outcome for entry in ruled_out} == {"fine"}


@pytest.mark.parametrize(("option", "cause"), [("--since=noon", "is not a time"), ("--fault=lenght", "length")])
def test_a_bad_filter_is_named(trace, option, cause):
    result = run("trace", trace, option)
    assert (result.exit_code, cause in result.stderr) == (2, True)


async def replay(path, gateway, *options):
    return await asyncio.to_thread(run, "replay", path, "job", "--url", gateway.url, *options)


@pytest.mark.slow
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_a_replay_shows_both_replies_and_where_the_prompts_differ(fake, tmp_path, api):
    path, fake.script = tmp_path / "trace.jsonl", turn(said("Before."))
    async with serving(fake.url, trace=path) as gateway:
        gateway.http.headers["x-request-id"] = "job"
        if api == "chat":
            await gateway.chat(stream=True, stream_options={"include_usage": True}, tools=TOOLS, temperature=0.9)
        elif api == "responses":
            await wire.post_responses(gateway, stream=True, tools=[wire.RESPONSES_TOOL], temperature=0.9)
        else:
            await wire.post_messages(gateway, stream=True, tools=[wire.MESSAGES_TOOL], temperature=0.9)
    fake.script = turn(thought("Hm."), called('{"city":"Oslo"}'))
    async with serving(fake.url, api_keys=["secret"]) as gateway:
        same = await replay(path, gateway, "--api-key", "secret")
        question = "input=Bye." if api == "responses" else "messages[-1].content=Bye."
        changed = await replay(path, gateway, "--api-key", "secret", "--set", question, "--set", "temperature=0")
        refused = await replay(path, gateway)
    traced, replayed = same.stdout.split("Replayed")
    assert "│ Before." in traced and "Prompts   are the same" in replayed
    assert "Reasoning\n  │ Hm.\nCall      forecast" in replayed and '{"city":"Oslo"}\nFinish    tool_calls' in replayed
    assert [received.body["temperature"] for received in fake.received] == [0.9, 0.9, 0]
    assert "Traced\n  │ Hello.<|im_end|>" in changed.stdout and "Replayed\n  │ Bye.<|im_end|>" in changed.stdout
    assert (same.exit_code, refused.exit_code, "status 401" in refused.stdout) == (0, 1, True)


@pytest.mark.slow
async def test_a_long_decimal_keeps_its_digits_in_a_replay_and_on_the_page(fake, tmp_path):
    path, digits = tmp_path / "trace.jsonl", "1.000000000000000001"
    fake.script = turn(called(f'{{"city":"Oslo","days":{digits}}}'))
    call = {"type": "tool_use", "id": "c", "name": "forecast", "input": {"days": 424242}}
    messages = [*HELLO, {"role": "assistant", "content": [call]}, *HELLO]
    body = json.dumps({"messages": messages, "tools": [wire.MESSAGES_TOOL], "max_tokens": 200})
    async with serving(fake.url, trace=path) as gateway:
        await gateway.http.post("/v1/messages", content=body.replace("424242", digits), headers={"x-request-id": "job"})
    async with serving(fake.url) as gateway:
        replayed = (await replay(path, gateway)).stdout.partition("Replayed")[2]
        assert "Prompts   are the same" in replayed and digits in replayed
        await replay(path, gateway, "--set", f"messages.1.content.0.input.days=-{digits}")
    assert f'{{"days": -{digits}}}' in wire.prompt_of(fake)
    detail = detail_of(entry_in(path.read_bytes()), [])
    assert f'"days": {digits}' in detail["curl"] and f'"days": {digits}' in detail["request"]


@pytest.mark.slow
async def test_a_replay_sends_nothing_but_what_was_meant(fake, tmp_path):
    path = tmp_path / "trace.jsonl"
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 5000}}
    async with serving(fake.url, trace=path) as gateway:
        gateway.http.headers["x-request-id"] = "job"
        await gateway.chat(messages=[{"role": "user", "content": [image, {"type": "text", "text": "Look."}]}])
    fake.received.clear()
    async with serving(fake.url) as gateway:
        for options, cause in [
            ([], "left out the media at messages.0.content.0.image_url.url"),
            (["--set", "messages.7.content=x"], "no field 'messages.7'"),
            (["--unset", "seed"], "no field 'seed'"),
            (["--set", "seed"], "FIELD=VALUE"),
        ]:
            result = await replay(path, gateway, *options)
            assert (result.exit_code, cause in result.stderr, fake.received) == (2, True, []), result.output
        assert (await replay(path, gateway, "--unset", "messages.0.content.0")).exit_code == 0
    assert "user\nLook." in wire.prompt_of(fake)


async def test_a_replay_on_real_vllm_compares_with_its_own_prompt(standin, tmp_path):
    path = tmp_path / "trace.jsonl"
    async with serving(standin, trace=path) as gateway:
        await gateway.chat(turn(said("Four.")), headers={"x-request-id": "job"}, model="standin", max_tokens=20)
    result = await asyncio.to_thread(run, "replay", path, "job", "--url", standin)
    traced, replayed = result.stdout.split("Replayed")
    assert "│ Four.\nFinish    stop" in traced
    # vLLM alone does not know the stand-in's end of turn, and runs on.
    assert "│ Four.\n  │ Four." in replayed and "Finish    length\n\nPrompts   are the same" in replayed
