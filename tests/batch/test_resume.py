import json
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from aiohttp import web

from gateway.batch.job import JobOptions, open_job
from gateway.batch.journal import Status
from gateway.batch.output import open_output
from gateway.batch.sources import Source
from gateway.settings import Settings
from tests.support.processes import wait_until

SAMPLE = Path(__file__).parent / "resume_v1"


def refusal(status=400):
    return lambda: web.json_response({"error": {"message": "No."}}, status=status)


@pytest.fixture
def impatient(tmp_path):
    def options(model_wait=5):
        (tmp_path / "config.yaml").write_text(f"timeouts: {{health_check: 0.05, model_wait: {model_wait}}}")
        return ["--config", tmp_path / "config.yaml"]

    return options


@pytest.fixture
def unfinished(batch, echo):
    """The committed sample: rows 0 and 3 are done, 1 failed, the entry of 2 is torn, and 4 has none."""
    shutil.copytree(SAMPLE, batch.output.parent, dirs_exist_ok=True)
    echo.cards[0]["root"] = "example/model"
    return ["--upstream", echo.url, "--max-tokens", 20, "--temperature", 0]


@pytest.fixture(autouse=True)
def the_samples_model(monkeypatch, tmp_path, gemma2_folder):
    (tmp_path / "example").mkdir()
    (tmp_path / "example" / "model").symlink_to(gemma2_folder)
    monkeypatch.chdir(tmp_path)


def test_a_state_of_version_1_is_resumed(batch, echo, unfinished):
    ended = batch.run(*unfinished, "--concurrency", 1, "--overwrite")
    assert (ended.status, echo.asked) == (0, [1, 2, 4])
    assert batch.answered_all(5)
    assert not batch.state.exists()


@pytest.mark.parametrize(
    ("arguments", "prompts"),
    [
        ([], ["row 1"]),
        (["--overwrite"], ["row 1"]),
        (["--overwrite", "--seed", 1], ["Be brief.\n\nSay.\n\nrow 0", "Be brief.\n\nSay.\n\nrow 1"]),
    ],
)
def test_a_job_keeps_the_prompt_that_it_began_with(batch, echo, arguments, prompts):
    """The sample is from a gateway that sent only `input`."""
    shutil.copytree(SAMPLE.with_name("resume_v1_alpaca"), batch.output.parent, dirs_exist_ok=True)
    echo.cards[0]["root"] = "example/model"
    assert batch.run("--upstream", echo.url, "--concurrency", 1, *arguments).status == 0
    assert [prompt.partition("user\n")[2].partition("<end_of_turn>")[0] for prompt in echo.prompts] == prompts


@pytest.mark.parametrize(
    ("new", "cause"), [("row 9", "line 3 has changed"), ('a"}\n{"input": "b', "differs is line 3")]
)
def test_a_row_that_changed_before_its_turn_is_named(batch, echo, new, cause):
    batch.write(5)
    order = JobOptions(Source(str(batch.input)))
    with open_job(order, Settings(), None) as job, open_output(batch.output, "in", False) as output:
        output.begin(job.spool, job.identity, {})
    replacing("input", "row 2", new)(batch, echo)
    assert cause in batch.run("--upstream", echo.url).said


@pytest.mark.slow
def test_a_failed_row_may_be_mended_and_is_tried_again(batch, echo):
    batch.write([{"id": 0, "input": "row 0"}, "{oops", {"id": 2, "input": "row 2"}])
    echo.faults[2] = refusal()
    assert batch.run("--upstream", echo.url).status == 1
    batch.write(3)
    assert batch.run("--upstream", echo.url).status == 1
    echo.faults.clear()
    assert batch.run("--upstream", echo.url).status == 0
    assert sorted(echo.asked) == [0, 1, 2, 2, 2]
    assert batch.answered_all(3)


def replacing(name, old, new):
    def change(batch, echo):
        file = getattr(batch, name)
        file.write_text(file.read_text().replace(old, new, 1))

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (["--temperature", 1], "temperature was 0.0, and is 1.0 now"),
        (["--system", "Hi."], "--system was not set"),
        (["--prompt", "{{ input }}!"], "--prompt was not set"),
        (["--details"], "--details"),
        (["--profile", "generic"], "config.profile"),
        (["--limit", 4], "it had 5 rows, and has 4 now"),
        (replacing("input", "row 3", "row 9"), "line 4 has changed"),
        (replacing("input", "row 4", "row 9"), "a row that is still to do has changed (line 3 to line 5)"),
        (replacing("output", "answer 0", "my own"), "line 1 of"),
        (replacing("state", '"version":1', '"version":2'), "format version 2"),
        (replacing("state", '{"format"', "My notes"), "is in the way"),
        (lambda _, echo: echo.cards[0].update(id="other"), "another model"),
    ],
)
def test_a_resume_onto_something_else_is_refused_and_changes_nothing(batch, echo, unfinished, change, cause):
    if callable(change):
        change = change(batch, echo) or []
    before = batch.output.read_bytes(), batch.state.read_bytes()
    ended = batch.run(*unfinished, *change)
    assert cause in ended.said
    assert (ended.status, echo.asked) == (2, [])
    assert (batch.output.read_bytes(), batch.state.read_bytes()) == before


@pytest.mark.slow
def test_overwrite_starts_again_when_the_job_is_another(batch, echo, unfinished):
    assert batch.run(*unfinished, "--seed", 1, "--overwrite").status == 0
    assert sorted(echo.asked) == list(range(5))
    assert batch.answered_all(5)


def test_a_finished_file_is_overwritten_only_when_asked(batch, echo):
    batch.write(2)
    batch.output.write_text("finished\n")
    assert "Pass --overwrite" in batch.run("--upstream", echo.url).said
    assert batch.output.read_text() == "finished\n"
    assert batch.run("--upstream", echo.url, "--overwrite").status == 0
    assert batch.answered_all(2)


def test_a_second_run_on_one_output_is_refused(batch, echo):
    batch.write(1)
    with open_output(batch.output, "other", False):
        assert "another `gateway batch` is writing" in batch.run("--upstream", echo.url, "--overwrite").said
        assert batch.state.exists()


@pytest.mark.slow
def test_a_job_cut_at_any_byte_keeps_each_whole_entry_once(batch, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    batch.write(3)
    results = [json.dumps({"output": f"あ{n}"}, ensure_ascii=False).encode() for n in range(3)]

    @contextmanager
    def finishing(job):
        with open_output(batch.output, "in", False) as output:
            output.check_job(job.spool, job.identity)
            output.begin(job.spool, job.identity, {})
            rows = [row for row in job.spool if not output.journal.is_settled(row.number)]
            for row in reversed(rows):
                output.add(row, Status.DONE, results[row.number])
            yield len(rows)
            output.end()

    with open_job(JobOptions(Source(str(batch.input))), Settings(), None) as job:
        with finishing(job):
            whole = batch.state.read_bytes()
        for size in range(len(whole) + 1):
            batch.state.write_bytes(whole[:size])
            batch.output.write_bytes(results[0][:5] if size == len(whole) else b"")
            kept = batch.saved
            with finishing(job) as redone:
                assert redone == 3 - kept
            assert batch.output.read_bytes().splitlines() == results


@pytest.mark.slow
def test_a_passing_fault_is_retried_and_a_lasting_one_fails_its_row(batch, echo, impatient):
    batch.write(3)
    faults = iter([refusal(503)(), refusal(429)()])
    echo.faults = {0: lambda: next(faults, None), 1: refusal(500)}
    assert batch.run("--upstream", echo.url, *impatient()).status == 1
    assert [row["output"] for row in batch.rows] == ["answer 0", None, "answer 2"]


@pytest.mark.slow
@pytest.mark.parametrize(("patience", "status"), [(600, 0), (0, 1)])
def test_a_row_waits_out_the_limit_of_a_shared_gateway(batch, echo, impatient, monkeypatch, patience, status):
    monkeypatch.setattr("gateway.batch.runner._LONGEST_LIMIT_SECONDS", patience)
    batch.write(2)
    limits = (web.json_response({}, status=429, headers={"Retry-After": "0"}) for _ in range(12))
    echo.faults[0] = lambda: next(limits, None)
    assert batch.run("--upstream", echo.url, *impatient()).status == status


@pytest.mark.slow
def test_an_upstream_that_fails_every_row_stops_the_job(batch, echo, impatient):
    batch.write(1000)
    echo.faults = dict.fromkeys(range(1000), refusal(500))
    ended = batch.run("--upstream", echo.url, "--concurrency", 25, *impatient())
    assert (ended.status, "rows on end" in ended.said) == (1, True)
    assert max(echo.asked) < 100


def test_rows_that_break_their_schema_are_no_fault_of_the_upstream(batch, echo, monkeypatch):
    monkeypatch.setattr("gateway.batch.runner._FAULTS_IN_A_ROW", 2)
    asked = {"response_format": {"type": "json_object"}, "redraws": 0}
    bodies = [{"messages": [{"role": "user", "content": f"row {n}"}], **asked} for n in range(4)]
    batch.write([{"custom_id": str(n), "url": "/v1/chat/completions", "body": each} for n, each in enumerate(bodies)])
    ended = batch.run("--upstream", echo.url, "--concurrency", 1)
    assert (echo.asked, "rows on end" in ended.said) == ([0, 1, 2, 3], False)
    assert batch.output.read_text().count("does not fit its schema") == 4


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_kill_and_resume(batch, echo, number):
    batch.write(60)
    echo.held = {5, 40}
    arguments = ["--upstream", echo.url, "--concurrency", 3]
    with batch.input.open() as stdin:
        process = batch.start(*arguments, source="-", stdin=stdin)
    wait_until(lambda: batch.saved == 58, "the other slots to pass the slow rows")
    process.send_signal(number)
    said = process.communicate()[1]
    if number != signal.SIGKILL:
        assert (process.returncode, len(batch.rows)) == (128 + number, 58)
        assert "58 of 60 done, 0 failed, 0 cut at the limit, 0 looped, 2 still to do" in said
        assert "Traceback" not in said
    echo.held.clear()
    echo.asked.clear()
    assert batch.run(*arguments, source="-", stdin=batch.input.read_bytes()).status == 0
    assert sorted(echo.asked) == [5, 40]
    assert batch.answered_all(60)


@pytest.mark.slow
def test_a_full_disk_stops_the_job_and_loses_nothing(batch, echo):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    batch.write(50)
    process = batch.start("--upstream", echo.url, "--concurrency", 4, preexec_fn=limit_files)
    said = process.communicate()[1]
    assert (process.returncode, "File too large. The same command resumes" in said) == (1, True), said
    assert "Traceback" not in said
    saved = batch.saved
    assert 0 < saved < 50
    echo.asked.clear()
    assert batch.run("--upstream", echo.url).status == 0
    assert len(echo.asked) == 50 - saved
    assert batch.answered_all(50)


@pytest.mark.slow
@pytest.mark.parametrize("comes_back", [True, False])
def test_an_upstream_that_dies_fails_no_row(batch, echo, impatient, comes_back):
    batch.write(30)
    echo.held = set(range(10, 30))
    arguments = ["--upstream", echo.url, "--concurrency", 4, *impatient(30 if comes_back else 0.2)]
    process = batch.start(*arguments)
    wait_until(lambda: batch.saved == 10 and len(echo.asked) == 14, "the first rows")
    echo.call(echo.stop())
    echo.held.clear()
    assert any("waiting for vLLM" in line for line in process.stderr)
    if comes_back:
        echo.call(echo.start())
        assert process.wait() == 0
    else:
        assert "10 of 30 done, 0 failed" in process.stderr.read()
        assert process.wait() == 1
        echo.call(echo.start())
        assert batch.run(*arguments).status == 0
    assert batch.answered_all(30)
