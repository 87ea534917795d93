import asyncio
import json

import pytest
from click.testing import CliRunner

from gateway.cli.main import main


class Outcome:
    def __init__(self, result):
        self.code, self.text, self.errors = result.exit_code, result.stdout, result.stderr

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def model(self):
        [model] = self.json["models"]
        return model

    def checks(self, name):
        """That check of every conversation."""
        return [conversation["checks"][name] for conversation in self.model["conversations"]]

    @property
    def faults(self):
        places = [place for model in self.json["models"] for place in (model, *model["conversations"])]
        return {c["cause"] for place in places for c in place["checks"].values() if c["verdict"] == "fault"}

    @property
    def departures(self):
        places = [self.model, *self.model["conversations"]]
        return {departure["cause"]: departure for place in places for departure in place["departures"]}


@pytest.fixture
def run(monkeypatch):
    """Runs the `gateway` command in a thread, so that a fake server in the test's loop can answer it."""
    monkeypatch.setattr("logging.Logger.setLevel", lambda *_: None)  # the command's levels are not for other tests

    async def run(*arguments, **options):
        arguments = [str(argument) for argument in arguments]
        return Outcome(await asyncio.to_thread(CliRunner().invoke, main, arguments, catch_exceptions=False, **options))

    return run


@pytest.fixture
def requests_file(tmp_path):
    def write(*requests):
        path = tmp_path / "requests.jsonl"
        path.write_text("".join(json.dumps(request) + "\n" for request in requests))
        return path

    return write
