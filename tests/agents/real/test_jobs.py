"""The real agents, through the events of a long job."""

import asyncio
import base64

import pytest

from tests.agents.real.programs import CLAUDE_CODE, CODEX, OPENCODE, PROGRAMS
from tests.agents.scripted import SUMMARY, call

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PDF = b"""%PDF-1.4
1 0 obj << /Type /Catalog /Pages 2 0 R >> endobj
2 0 obj << /Type /Pages /Kids [3 0 R] /Count 1 >> endobj
3 0 obj << /Type /Page /Parent 2 0 R /MediaBox [0 0 72 72] >> endobj
trailer << /Root 1 0 R >>
%%EOF
"""


def only(program):
    return pytest.mark.parametrize("program", [program], ids=[program.name])


async def test_an_edit_job(start_job, program):
    job = await start_job()
    source = job.project / "add.py"
    source.write_text("def add(a, b):\n    return a - b\n")
    output = await job.run(
        "Fix add.py.",
        program.read(source),
        program.edit(source, "    return a - b", "    return a + b"),
        program.shell("cat add.py"),
        "It adds now.",
    )
    assert "It adds now." in output
    assert source.read_text() == "def add(a, b):\n    return a + b\n"
    steps = job.vllm.of_kind("step")
    assert all(f"THOUGHT-{n}" in steps[-1].prompt for n in (1, 2, 3))
    assert all(step.cache_share > 0.9 for step in steps[1:])
    for name, text in program.own_settings.items():
        assert (job.home / name).read_text() == text


async def test_an_image_and_a_pdf_are_read(start_job, program):
    job = await start_job()
    (job.project / "dot.png").write_bytes(PNG)
    (job.project / "page.pdf").write_bytes(PDF)
    looks = [program.look_at(job.project / name) for name in ("dot.png", "page.pdf")]
    output = await job.run("Look at the files.", *looks, program.shell("echo STILL-$((6 * 7))"), "I cannot see them.")
    assert "I cannot see them." in output
    prompt = job.vllm.of_kind("step")[-1].prompt
    assert "STILL-42" in prompt
    # The others were told that the model takes only text, and write notes of their own.
    assert prompt.count("[Left out: ") == (2 if program is CLAUDE_CODE else 0)


def write_parts(job, count):
    """Files of nearly 4,000 tokens each."""
    paths = [job.project / f"part{n}.txt" for n in range(count)]
    for n, path in enumerate(paths):
        path.write_text("".join(f"In part {n}, line {line} has the number {line * 7919 + n}.\n" for line in range(150)))
    return paths


async def test_a_context_that_fills_recovers(start_job, program):
    job = await start_job(32_768)
    reads = [program.read(path) for path in write_parts(job, 12)]
    # Several results at once take the history past the context, whatever margin the agent keeps.
    steps = [*reads[:-5], "\n".join(reads[-5:-2]), *reads[-2:]]
    # opencode ends with 1 after any error, even one that it has recovered from.
    statuses = (0, 1) if program is OPENCODE else (0,)
    assert "All read." in await job.run("Read every part.", *steps, "All read.", statuses=statuses)
    assert "context_length_exceeded" in job.error_codes
    assert SUMMARY in job.vllm.of_kind("step")[-1].prompt


@only(CLAUDE_CODE)
async def test_in_a_large_context_it_compacts_before_it_is_refused(start_job, program):
    job = await start_job(65_536)
    reads = [program.read(path) for path in write_parts(job, 9)]
    assert "All read." in await job.run("Read every part.", *reads, "All read.")
    assert not job.error_codes
    assert SUMMARY in job.vllm.of_kind("step")[-1].prompt


@pytest.mark.parametrize(
    ("program", "text"),
    [
        # One quote is not escaped, so the value has no single end.
        *(pytest.param(program, 'print("hi, there)', id=program.name) for program in PROGRAMS),
        pytest.param(CLAUDE_CODE, "hi, there " * 3000, id="claude-cut-by-the-loop-guard"),
    ],
)
async def test_a_malformed_call_changes_no_file(start_job, program, text):
    job = await start_job(defaults={"redraws": 0})
    source = job.project / "greet.py"
    source.write_text("KEEP\n")
    malformed = program.overwrite(source, text).replace('\\"', '"')
    # opencode over Messages, where the arguments are an object and their beginning could pass for the whole.
    options = job.opencode_provider("@ai-sdk/anthropic") if program is OPENCODE else ()
    output = await job.run("Rewrite greet.py.", program.read(source), malformed, "That failed.", options=options)
    assert "That failed." in output
    assert source.read_text() == "KEEP\n"
    assert "hi, there" in job.vllm.of_kind("step")[-1].prompt


@only(CODEX)
@pytest.mark.parametrize("is_patch", [False, True])
async def test_it_goes_on_after_a_call_that_is_cut(start_job, program, is_patch):
    job = await start_job()
    source, loop = job.project / "greet.py", "hi, there " * 3000
    source.write_text("KEEP\n")
    cut = program.edit(source, "KEEP", loop) if is_patch else program.overwrite(source, loop)
    assert "That failed." in await job.run("Rewrite greet.py.", cut, "That failed.")
    assert source.read_text() == "KEEP\n"


@only(CLAUDE_CODE)
async def test_a_background_jobs_notice_and_a_loaded_tool_keep_the_cache(start_job, program):
    job = await start_job()
    background = call("Bash", command="sleep 0.2", run_in_background=True)
    await job.run(
        "Build it.",
        background,
        program.shell("true; sleep 3"),
        call("ToolSearch", query="select:NotebookEdit"),
        "Built.",
    )
    steps = job.vllm.of_kind("step")
    after_the_start = steps[-1].prompt.partition("THOUGHT-1")[2]
    assert "[System message]" in after_the_start
    assert '"name": "NotebookEdit"' in after_the_start
    assert all(step.cache_share > 0.9 for step in steps[1:])


@only(CODEX)
async def test_a_changed_sandbox_and_a_found_tool_keep_the_cache(start_job, program):
    job = await start_job()
    await job.run("".join(path.read_text() for path in write_parts(job, 6)), "Noted.")
    search = call("tool_search", query="spawn agent", limit=1)
    await job.run("Go on.", search, "Done.", resume=True, options=["--sandbox", "read-only"])
    steps = job.vllm.of_kind("step")
    after_the_start = steps[-1].prompt.partition("Noted.")[2]
    assert "[System message]" in after_the_start
    assert 'spawn_agent", "description"' in after_the_start
    assert all(step.cache_share > 0.9 for step in steps[1:])


@only(CODEX)
async def test_a_queued_request_outlasts_the_idle_timeout(start_job, program):
    job = await start_job(timeouts={"keep_alive": 0.1})

    async def after_a_queue(request, body):
        await asyncio.sleep(7)
        return await job.vllm.complete(request, body)

    job.vllm.handlers["/v1/completions"] = after_a_queue
    impatient = ["-c", "model_providers.vllm-gateway.stream_idle_timeout_ms=5000"]
    assert "At last." in await job.run("Go.", "At last.", options=impatient)
    assert len(job.vllm.received) == 1


@only(OPENCODE)
async def test_reasoning_survives_over_responses(start_job, program):
    job = await start_job()
    await job.run("Look.", program.shell("true"), "Done.", options=job.opencode_provider("@ai-sdk/openai"))
    assert "THOUGHT-1" in job.vllm.of_kind("step")[-1].prompt


@only(CLAUDE_CODE)
async def test_a_sub_agent_that_asks_for_a_small_model_gets_this_one(start_job, program):
    job = await start_job()
    delegate = call("Agent", description="Look", prompt="Look around.", model="haiku", run_in_background=False)
    await job.run("Delegate.", delegate, "FOUND-NOTHING", "Done.")
    assert "FOUND-NOTHING" in job.vllm.of_kind("step")[-1].prompt
