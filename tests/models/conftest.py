import os

import pytest

from tests.support.real_vllm import granite_server
from tests.verify.conftest import requests_file, run  # noqa: F401

# Each file here downloads a real model and starts a vLLM for it, so only `make test-models` runs them.
collect_ignore_glob = [] if os.environ.get("TEST_MODELS") else ["test_*.py"]


@pytest.fixture(scope="session")
def granite():
    """The URL of a vLLM that serves granite-4.0-350m."""
    with granite_server() as url:
        yield url
