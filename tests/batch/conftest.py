import asyncio
import json
import logging
import re
import subprocess
import threading
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from tests.support import vocabulary
from tests.support.fake_vllm import FakeVllm
from tests.support.processes import GATEWAY


class Echo(FakeVllm):
    """Answers a prompt that holds "row 7" with "answer 7", from a thread of its own."""

    def __init__(self, root):
        super().__init__(root)
        self.loop = asyncio.new_event_loop()
        self.handlers["/v1/completions"] = self._answer
        self.asked = []  # the rows' numbers, as they came
        self.held = set()  # rows that get no answer while they are in here
        self.faults = {}  # row -> function that gives a response, or None to answer after all

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(30)

    @property
    def prompts(self):
        return [vocabulary.decode(request.body["prompt"]) for request in self.received]

    async def _answer(self, request, body):
        prompt = body["prompt"]
        if found := re.search(r"row (\d+)", prompt if isinstance(prompt, str) else vocabulary.decode(prompt)):
            self.asked.append(number := int(found[1]))
            while number in self.held:
                await asyncio.sleep(0.01)
            if number in self.faults and (response := self.faults[number]()) is not None:
                return response
            body = {"vllm_xargs": {"script": vocabulary.encode(f" answer {number}\n<|endoftext|>")}} | body
        return await self.complete(request, body)


@pytest.fixture
def echo(gemma2_folder):
    fake = Echo(gemma2_folder)
    thread = threading.Thread(target=fake.loop.run_forever)
    thread.start()
    fake.call(fake.start())
    yield fake
    fake.call(fake.stop())
    fake.loop.call_soon_threadsafe(fake.loop.stop)
    thread.join()
    fake.loop.close()


@dataclass
class Ended:
    status: int
    stdout: str
    said: str  # standard error and the log


class Batch:
    """`gateway batch` in a folder of its own, by default from in.jsonl to out.jsonl."""

    def __init__(self, folder, caplog):
        self.input, self.output, self.state = folder / "in.jsonl", folder / "out.jsonl", folder / "out.jsonl.resume"
        self.processes = []
        self._caplog = caplog

    def write(self, rows):
        """A count, or rows as objects and as lines of text."""
        rows = [{"id": n, "input": f"row {n}"} for n in range(rows)] if isinstance(rows, int) else rows
        self.input.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))

    @property
    def rows(self):
        return [json.loads(line) for line in self.output.read_bytes().splitlines()]

    @property
    def saved(self):
        """How many results the resume state holds."""
        return max(0, self.state.read_bytes().count(b"\n") - 1) if self.state.exists() else 0

    def answered_all(self, count):
        return self.rows == [{"id": n, "input": f"row {n}", "output": f"answer {n}"} for n in range(count)]

    def run(self, *arguments, source=None, stdin=None):
        self._caplog.clear()
        result = CliRunner().invoke(main, self._words(source, arguments), input=stdin, catch_exceptions=False)
        return Ended(result.exit_code, result.stdout, self._caplog.text + result.stderr)

    def start(self, *arguments, source=None, **options):
        options = {"stderr": subprocess.PIPE, "text": True} | options
        self.processes.append(subprocess.Popen([*GATEWAY, *self._words(source, arguments)], **options))
        return self.processes[-1]

    def _words(self, source, arguments):
        return [str(word) for word in ("batch", source or self.input, "--output", self.output, *arguments)]


@pytest.fixture
def batch(tmp_path, caplog):
    level = logging.getLogger("gateway").level
    batch = Batch(tmp_path, caplog)
    yield batch
    logging.getLogger("gateway").setLevel(level)
    for process in batch.processes:
        process.kill()
        process.wait()
