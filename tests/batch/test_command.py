import asyncio
import json
import os
import pty
import re
import subprocess

import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion

from gateway.batch.client import Client
from gateway.batch.forms import CHAT, Request
from gateway.core.record import Record
from tests.support import vocabulary
from tests.support.fake_executable import FakeExecutable
from tests.support.fake_vllm import chunk, event, open_stream
from tests.support.processes import free_port, wait_until
from tests.support.serving import script, until

TOOL = {"type": "function", "function": {"name": "get_time", "parameters": {"type": "object", "properties": {}}}}


def openai_row(name, url="/v1/chat/completions", **body):
    return {"custom_id": name, "method": "POST", "url": url, "body": body}


def user(text):
    return [{"role": "user", "content": text}]


def test_options_reach_the_model(batch, echo):
    rows = "Id;Text\n7;row 7 あ\n8;row 8\n"
    ended = batch.run(
        *["--upstream", echo.url, "--prompt", "Say: {{ text }}", "--system", "Be brief.", "--limit", 1, "--details"],
        *["--temperature", 0, "--top-p", 0.5, "--max-tokens", 9, "--seed", 3],
        *["--extra-body", '{"top_k": 4, "temperature": 1, "max_completion_tokens": 2}'],
        source="-",
        stdin=rows.encode("utf-16"),
    )
    assert ended.status == 0
    assert "Rows: 1 of 1 done, 0 failed, 0 cut at the limit, 0 looped." in ended.said
    [request], [prompt], [row] = echo.received, echo.prompts, batch.rows
    assert request.body.items() >= {"temperature": 0, "top_p": 0.5, "max_tokens": 9, "seed": 3, "top_k": 4}.items()
    assert "Be brief.\n\nSay: row 7 あ<end_of_turn>" in prompt
    assert batch.output.read_text().startswith('{"Id":"7","Text":"row 7 あ","output":"answer 7","finish_reason":"stop"')
    assert row["usage"]["prompt_tokens"] == len(request.body["prompt"])
    assert [file.name for file in batch.output.parent.iterdir()] == ["out.jsonl"]


def test_bad_rows_are_reported_with_their_lines_and_stop_nothing(batch, echo):
    echo.cards[0]["max_model_len"] = 50
    batch.write([{"input": "row 0"}, '{"input": oops}', "", {"input": "long " * 99}, {"id": 3}, {"input": "row 4"}])
    ended = batch.run("--upstream", echo.url)
    assert ended.status == 1
    assert "2 of 5 done, 3 failed" in ended.said
    for report in ("line 2: Not valid JSON", "line 4: prompt is too long", "line 5: It has no"):
        assert report in ended.said
    assert [row["output"] for row in batch.rows] == ["answer 0", None, None, None, "answer 4"]
    assert batch.rows[2]["error"]["code"] == "context_length_exceeded"


def test_reasoning_and_calls_get_fields_that_take_no_columns_place(batch, echo, hyperclovax_folder):
    echo.cards[0]["root"] = str(hyperclovax_folder)
    echo.script = (
        "Hmm.<|im_end|>\n<|im_start|>assistant -> tool/function_call\n"
        '[{"name": "get_time", "arguments": {}}]<|im_end|><|stop|>'
    )
    own = {"messages": user("Time?"), "tools": [TOOL], "output": "theirs", "reasoning": "theirs too"}
    batch.write([own])
    ended = batch.run("--upstream", echo.url, "--output-field", "a", "--extra-body", '{"reasoning_effort": "high"}')
    [row] = batch.rows
    assert [call["function"] for call in row.pop("tool_calls")] == [{"name": "get_time", "arguments": "{}"}]
    assert row == own | {"a": "", "a_reasoning": "Hmm."}
    assert "goes to 'a_reasoning'" in ended.said


def test_rows_in_openais_format_give_openais_output(batch, echo):
    echo.tokens_per_chunk = 64
    batch.write(
        [
            openai_row("plain", model="m", messages=user("row 0"), n=2, stream=True),
            openai_row("cut", messages=user("row 1"), max_tokens=1),
            openai_row("loop", messages=user("Go."), max_tokens=5000, **script("and so on ")),
            openai_row("text", "/v1/completions", model="m", prompt="row 3"),
            openai_row("response", "/v1/responses", input="row 4", max_output_tokens=1),
            openai_row("model", model="other", messages=user("row 4")),
            openai_row("url", "/v1/images/generations"),
        ]
    )
    ended = batch.run("--upstream", echo.url, "--max-tokens", 20)
    assert "5 of 7 done, 2 failed, 2 cut at the limit, 1 looped." in ended.said
    plain, _, _, text, response, model, url = rows = batch.rows
    assert [row["custom_id"] for row in rows] == ["plain", "cut", "loop", "text", "response", "model", "url"]
    assert (plain["error"], plain["response"]["status_code"]) == (None, 200)
    choices = ChatCompletion.model_validate(plain["response"]["body"]).choices
    assert [choice.message.content.strip() for choice in choices] == ["answer 0"] * 2
    assert Completion.model_validate(text["response"]["body"]).choices[0].text == " answer 3\n"
    assert response["response"]["body"]["object"] == "response"
    assert (model["response"], model["error"]["code"]) == (None, "model_not_found")
    assert "/v1/chat/completions" in url["error"]["message"]


def test_the_commands_token_limit_holds_on_each_route_unless_a_row_has_its_own(batch, echo):
    batch.write(
        [
            openai_row("own", messages=user("Go."), max_tokens=7),
            openai_row("response", "/v1/responses", input="Go."),
            openai_row("message", "/v1/messages", messages=user("Go.")),
            openai_row("text", "/v1/completions", prompt="Go."),
        ]
    )
    batch.run("--upstream", echo.url, "--concurrency", 1, "--extra-body", '{"max_completion_tokens": 5}')
    assert [request.body["max_tokens"] for request in echo.received] == [7, 5, 5, 5]


def test_repeated_custom_ids_are_named(batch):
    rows = [openai_row(f"id-{n}", messages=user("Hi.")) for n in range(100)]
    batch.write(rows)
    assert "custom_id" not in batch.run("--dry-run").said
    batch.write([*rows, rows[7], rows[8]])
    assert "2 rows repeat an earlier custom_id, the first on line 101 ('id-7')" in batch.run("--dry-run").said


def test_rows_that_hold_their_answers_get_a_warning(batch):
    batch.write([{"messages": [*user("Hi."), {"role": "assistant", "content": "Hello."}]}])
    assert "line 1 ends with an assistant message" in batch.run("--dry-run").said


async def test_tokens_in_flight_are_counted_though_they_come_in_chunks(gateway, fake):
    more = asyncio.Event()

    async def answer(request, body):
        response = await open_stream(request)
        for size in (1, body["stream_interval"]):
            await response.write(event(chunk(vocabulary.encode(" and") * size)))
            await more.wait()
            more.clear()
        return response

    fake.handlers["/v1/completions"] = answer
    client, record = Client(gateway.pipeline, "m"), Record("batch")
    sending = asyncio.create_task(client.send(Request(CHAT, {"messages": user("Go.")}), record))
    await until(lambda: client.tokens_in_flight == 1, 10)
    more.set()
    await until(lambda: client.tokens_in_flight > 1, 10)
    assert client.tokens_in_flight == 1 + fake.received[0].body["stream_interval"]
    sending.cancel()
    await asyncio.wait([sending])
    gateway.pipeline.observer.request_ended(record)  # a server's pipeline counts its requests, which a job's does not
    assert client.tokens_in_flight == 0


@pytest.mark.slow
def test_model_chooses_among_an_upstreams_models(batch, echo):
    echo.cards.append(echo.cards[0] | {"id": "lora", "parent": "m"})
    batch.write(1)
    assert "Choose one with --model" in batch.run("--upstream", echo.url).said
    batch.write([openai_row(name, model=name, messages=user("row 0")) for name in ("m", "gpt")])
    assert batch.run("--upstream", echo.url, "--model", "lora").status == 0
    assert [row["response"]["body"]["model"] for row in batch.rows] == ["m", "lora"]


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        ([{"question": "a"}], [], "its columns are 'question'. Name one with --column"),
        (1, ["--column", "text"], "no column 'text'; its columns are 'id', 'input'"),
        (1, ["--prompt", "{% if id %}{{ inptu }}{% endif %}"], "uses 'inptu'"),
        (1, ["--prompt", "a\n{{ input }"], "not valid Jinja, line 2"),
        (1, ["--prompt", "{{ input | shout }}"], "No filter named 'shout'"),
        (1, ["--prompt", "Say {input}"], "uses no column"),
        (1, ["--prompt", "{{ input.a.b }}"], "no row of"),
        (1, ["--prompt", "{{ input }}", "--column", "input"], "only one of"),
        (1, ["--prompt-file", "missing.jinja"], "No such file"),
        ([{"messages": [{"from": "human"}]}], [], "line 1: Invalid `messages[0].role`"),
        ([{"input": "a"}, {"input": "b", "Output": "c"}], [], "'Output' already (line 2). Pass --output-field"),
        (1, ["--output-field", "id"], "'id' already"),
        (1, ["--extra-body", "{top_k: 1}"], "not valid JSON"),
        (1, ["--extra-body", '{"top_k": "many"}'], "Invalid `top_k`"),
        (1, ["--extra-body", '{"temprature": 1}'], "'temprature' is no field"),
        (1, ["--extra-body", '{"n": 2}'], "no place for n"),
        (1, ["--output", "in.jsonl", "--overwrite"], "is the input"),
        (1, ["--output", "out.tsv"], ".tsv cannot be written"),
        (1, ["--keep", "id,anser"], "no column 'anser'. It has 'id', 'input', 'output'"),
        (1, ["--sheet", "a"], "is for an .xlsx workbook"),
        (1, ["--output", "."], "must be a file"),
        (1, ["second.jsonl"], "There is one INPUT"),
    ],
)
def test_faults_show_before_a_model_loads(batch, monkeypatch, tmp_path, rows, arguments, cause):
    monkeypatch.setattr("gateway.cli.batch.running_vllm", lambda *_: pytest.fail("the model was loaded"))
    monkeypatch.chdir(tmp_path)
    batch.write(rows)
    ended = batch.run("--model", "some/model", *arguments)
    assert cause in ended.said
    assert ended.status == 2
    assert list(tmp_path.iterdir()) == [batch.input]


def test_an_upstream_that_is_not_there_is_named_and_an_old_output_is_kept(batch, tmp_path):
    (tmp_path / "config.yaml").write_text("timeouts: {model_wait: 0}")
    batch.write(1)
    batch.output.write_text("old\n")
    url = f"http://127.0.0.1:{free_port()}"
    ended = batch.run("--upstream", url, "--config", tmp_path / "config.yaml", "--overwrite")
    assert (ended.status, batch.output.read_text(), batch.state.exists()) == (2, "old\n", False)
    assert f"answers at {url}" in ended.said


@pytest.mark.parametrize("naming", ["none", "upstream", "model"])
@pytest.mark.slow
def test_a_dry_run_shows_the_first_prompts(batch, echo, gemma2_folder, naming):
    batch.write([*({"text": f"row {n} あ"} for n in range(5)), {"text": ""}])
    arguments = {"none": [], "upstream": ["--upstream", echo.url], "model": ["--model", gemma2_folder]}[naming]
    ended = batch.run("--dry-run", "--prompt", "Say {{ text }}", *arguments)
    assert ("[user]\nSay row 2 あ" if naming == "none" else "<start_of_turn>user\nSay row 2 あ<end_of") in ended.stdout
    assert "row 3" not in ended.stdout
    assert "line 6: 'text' is empty" in ended.said
    assert (ended.status, echo.received, batch.output.exists()) == (1, [], False)


@pytest.mark.slow
def test_model_starts_vllm_for_the_job_and_stops_it(batch, gemma2_folder, tmp_path):
    vllm = FakeExecutable(tmp_path)
    batch.write(2)
    flags = ["--tensor-parallel-size", "2", "--dtype", "bfloat16"]
    process = batch.start("--model", gemma2_folder, "--", *flags, env=os.environ | vllm.environment)
    assert process.wait() == 0, process.stderr.read()
    assert [row["output"] for row in batch.rows] == ["Hi.", "Hi."]
    [start] = vllm.starts
    assert " ".join(flags) in " ".join(start["arguments"])
    with pytest.raises(ProcessLookupError):
        os.kill(start["pid"], 0)


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_the_rate_and_the_time_left(batch, echo):
    batch.write([{"input": "Go on."}, {"input": ""}])
    echo.script, echo.seconds_per_chunk = "and on ", 0.1
    ours, theirs = pty.openpty()
    process = batch.start("--upstream", echo.url, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"})
    os.close(theirs)
    screen = bytearray()
    moving = re.compile(rb"1/2 rows, 1 failed, [1-9]\d* tokens/s, \S+ left")
    wait_until(lambda: screen.extend(os.read(ours, 4096)) or moving.search(screen), "a rate before any row is done")
    process.terminate()
    assert process.wait() == 143
    os.close(ours)
    assert b"'input' is empty" in b" ".join(screen.split())  # where it wraps depends on the folder's name


def test_standard_output_gets_the_rows_in_order_and_nothing_else(batch, echo):
    batch.write([{"input": "row 0"}, "{oops", {"input": "row 2"}])
    echo.held.add(0)
    echo.faults[2] = lambda: echo.held.clear()
    ended = batch.run("--upstream", echo.url, "--output", "-")
    assert [json.loads(line)["output"] for line in ended.stdout.splitlines()] == ["answer 0", None, "answer 2"]
    assert (ended.status, [*batch.input.parent.iterdir()]) == (1, [batch.input])


@pytest.mark.slow
def test_a_reader_that_leaves_ends_the_job_quietly(batch, echo):
    batch.write(2000)
    process = batch.start("--upstream", echo.url, "--output", "-", "--concurrency", 1, stdout=subprocess.PIPE)
    assert json.loads(process.stdout.readline())["output"] == "answer 0"
    process.stdout.close()
    assert (process.wait(60), "Error" in process.stderr.read(), len(echo.asked) < 2000) == (1, False, True)
