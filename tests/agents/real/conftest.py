import asyncio
import contextlib
import json
import os
import signal
import subprocess
import time

import pytest

from tests.agents.real.programs import KEY, PROGRAMS
from tests.agents.scripted import MODEL, TEMPLATE, scripted_gateway
from tests.support import vocabulary
from tests.support.processes import GATEWAY

_reports = []


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("prompt tokens of each turn, and the share of them found in the prefix cache")
    for line in _reports:
        terminalreporter.line(line)


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    up = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, text=True, check=True).stdout
    if [line.split(": ")[1] for line in up.splitlines()] != ["lo"]:
        pytest.exit("The agents run only where loopback is the whole network. Use `make test-agents`.")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return vocabulary.write_checkpoint(tmp_path_factory.mktemp("coder"), TEMPLATE)


class Job:
    """One agent in an empty home and project, started by `gateway launch`."""

    def __init__(self, program, folder, vllm, gateway):
        self.program = program
        self.vllm = vllm
        self.gateway = gateway
        self.home, self.project, temporary = folder / "home", folder / "project", folder / "tmp"
        for each in (self.home, self.project, temporary):
            each.mkdir()
        for name, text in program.own_settings.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        self.environment = program.offline | {
            "PATH": f"{os.environ['AGENTS_BIN']}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "PWD": str(self.project),
            "TMPDIR": str(temporary),
            "GATEWAY_API_KEY": KEY,
            # Where it is about noon: the agents put the date in their prompts.
            "TZ": f"Etc/GMT{time.gmtime().tm_hour - 12:+d}",
        }
        self.launch_options = []
        self.error_codes = []
        observer = gateway.pipeline.observer
        request_ended = observer.request_ended

        def note_error(record):
            if record.error_code and record.api != "other":
                self.error_codes.append(record.error_code)
            request_ended(record)

        observer.request_ended = note_error

    def opencode_provider(self, package):
        """The options that make opencode use the gateway through another of its APIs."""
        options = {"baseURL": f"{self.gateway.url}/v1", "apiKey": KEY}
        provider = {"npm": package, "options": options, "models": {MODEL: {}}}
        self.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps({"provider": {"own": provider}})
        return ["--model", f"own/{MODEL}"]

    async def run(self, prompt, *steps, resume=False, options=(), statuses=(0,)):
        """What the agent printed. It must end well, and have asked for every step."""
        self.vllm.steps.extend(steps)
        arguments = self.program.arguments(prompt, resume, options)
        status, output = await self.execute(
            *GATEWAY, "launch", self.program.name, "--url", self.gateway.url, *self.launch_options, "--", *arguments
        )
        assert status in statuses and not self.vllm.steps, output
        return output

    async def execute(self, *command, seconds=120):
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), seconds)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return process.returncode, output.decode(errors="replace")


@pytest.fixture(params=PROGRAMS, ids=lambda program: program.name)
def program(request):
    return request.param


@pytest.fixture
async def start_job(program, checkpoint, tmp_path, request):
    async with contextlib.AsyncExitStack() as stack:

        async def start(context_length=131_072, **settings):
            serving = scripted_gateway(checkpoint, context_length, api_keys=[KEY], **settings)
            vllm, gateway = await stack.enter_async_context(serving)
            stack.callback(lambda: _reports.append(_report(request.node.name, vllm.asked)))
            return Job(program, tmp_path, vllm, gateway)

        yield start


def _report(name, asked):
    turns = [
        f"{each.tokens} {each.cache_share:.1%}" + (" (summary)" if each.kind == "summary" else "")
        for each in asked
        if each.kind != "aside"
    ]
    return f"{name}: {', '.join(turns)}"
