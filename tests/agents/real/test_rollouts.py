"""The real agents, unchanged, within a rollout."""

import pytest

from tests.agents.real.programs import CLAUDE_CODE, CODEX, KEY
from tests.agents.real.test_jobs import only, write_parts
from tests.agents.scripted import SUMMARY, call
from tests.rollouts.agent import branches_of, sampled_in
from tests.support import vocabulary


async def main_branch(job):
    """Once it is known to hold each step of the job, with the very prompts that vLLM got."""
    job.gateway.http.headers["x-api-key"] = KEY
    branches = await branches_of(job.gateway, "job")
    (branch,) = [each for each in branches if "<|im_start|>tool definition" in vocabulary.decode(each["token_ids"])]
    prompts = [vocabulary.decode(branch["token_ids"][: turn["start"]]) for turn in branch["turns"]]
    assert prompts == [step.prompt for step in job.vllm.of_kind("step")]
    assert not branch["unsampled_turns"] and not job.error_codes
    return branch


async def test_a_job_and_its_follow_up_are_one_branch(start_job, program):
    job = await start_job()
    job.launch_options = ["--rollout", "job"]
    source = job.project / "add.py"
    source.write_text("def add(a, b):\n    return a - b\n")
    steps = [
        f"Looking.\n{program.read(source)}\n{program.shell('ls')}".replace('": "', '":"'),
        program.edit(source, "    return a - b", "    return a + b"),
        program.shell(f"cd {job.project} && cat add.py"),
        "It adds now.",
    ]
    assert "It adds now." in await job.run("Fix add.py.", *steps)
    assert source.read_text() == "def add(a, b):\n    return a + b\n"
    assert "Yes." in await job.run("Sure?", "Yes.", resume=True)
    outputs = [f"<think>\nTHOUGHT-{n}\n</think>\n\n{step}<|im_end|>" for n, step in enumerate([*steps, "Yes."], 1)]
    assert vocabulary.decode(sampled_in(await main_branch(job))) == "".join(outputs)


@only(CLAUDE_CODE)
async def test_a_notice_a_loaded_tool_and_written_files_stay_in_the_branch(start_job, program):
    job = await start_job()
    job.launch_options = ["--rollout", "job"]
    steps = [
        call("Bash", command="sleep 0.2", run_in_background=True, timeout="5000", description=None),
        f"Waiting. \n{program.shell('true; sleep 3')}\nAnd then on.",
        call("ToolSearch", query="select:NotebookEdit"),
        program.overwrite(job.project / "a.py", "a = 1  \nb = 2\n"),
        program.edit(job.project / "a.py", "b = 2", "b = 3 \n"),
        program.overwrite(job.project / "b.py", 'print("hi, there)').replace('\\"', '"'),
        "Built.",
    ]
    await job.run("Build it.", *steps)
    assert len((await main_branch(job))["turns"]) == len(steps)


@pytest.mark.parametrize("program", [CLAUDE_CODE, CODEX], ids=lambda program: program.name)
async def test_a_compaction_begins_a_branch_and_no_step_is_lost(start_job, program):
    job = await start_job(32_768)
    job.launch_options = ["--rollout", "job"]
    reads = [program.read(path) for path in write_parts(job, 9)]
    assert "All read." in await job.run("Read every part.", *reads, "All read.")
    job.gateway.http.headers["x-api-key"] = KEY
    branches = await branches_of(job.gateway, "job")
    assert len({turn["id"] for branch in branches for turn in branch["turns"]}) == len(job.vllm.asked)
    last = max(branches, key=lambda branch: branch["turns"][-1]["time"])
    assert SUMMARY in vocabulary.decode(last["token_ids"][: last["turns"][0]["start"]])
