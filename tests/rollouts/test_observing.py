"""Whatever tells of a request names its rollout."""

import json
import logging

import pytest

from tests.inspector.test_commands import replay, run, shown
from tests.inspector.test_server import Page
from tests.rollouts.test_turns import post
from tests.support.publishers import user
from tests.support.serving import serving

pytestmark = pytest.mark.slow


@pytest.fixture
async def trace(fake, tmp_path):
    """Of one request outside a rollout, and one within."""
    async with serving(fake.url, profile="qwen3", trace=tmp_path / "trace") as gateway:
        await gateway.chat(headers={"x-request-id": "other"})
        gateway.http.headers["x-request-id"] = "job"
        await post(gateway, [user("Go.")], rollout="task-7")
    return tmp_path / "trace"


async def test_the_request_log(fake, caplog, capsys):
    caplog.set_level(logging.INFO, "gateway")
    async with serving(fake.url, profile="qwen3") as gateway:
        await post(gateway, [user("Go.")], rollout="task-7")
        await gateway.http.get("/rollouts/task-7")
        await gateway.chat()
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    assert [line.get("rollout") for line in lines] == ["task-7", "task-7", None]


async def test_the_trace_command_and_the_inspector(trace):
    assert shown(trace, "--text", "task-7") == ["job"]
    assert ["Rollout", "task-7"] in map(str.split, run("trace", trace, "job").stdout.splitlines())
    page = Page(trace)
    assert [detail["rollout"] for detail in await page.details(text="task-7")] == ["task-7"]
    page.index.trace.close()


async def test_a_replay_stays_outside_it_and_says_so(trace, fake):
    async with serving(fake.url, profile="qwen3") as gateway:
        result = await replay(trace, gateway)
        assert (await gateway.http.get("/rollouts/task-7")).status_code == 404
    assert (result.exit_code, "outside its rollout" in result.stderr) == (0, True)
