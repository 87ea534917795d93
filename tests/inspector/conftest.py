import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.inspector.traffic import write_trace

# `make test-inspect` installs what these need, and names the folder.
collect_ignore = ["browser"]


@pytest.fixture(scope="session")
def lines(tmp_path_factory, hyperclovax_folder):
    path = tmp_path_factory.mktemp("traffic") / "trace.jsonl"
    with ThreadPoolExecutor() as thread:  # this one may have an event loop
        thread.submit(asyncio.run, write_trace(hyperclovax_folder, path)).result()
    return path.read_bytes().splitlines(keepends=True)


@pytest.fixture
def trace(tmp_path, lines):
    path = tmp_path / "trace.jsonl"
    path.write_bytes(b"".join(lines))
    return path
