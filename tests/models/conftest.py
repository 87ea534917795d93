import os

from tests.verify.conftest import requests_file, run  # noqa: F401

# Each file here downloads a real model and starts a vLLM for it, so only `make test-models` runs them.
collect_ignore_glob = [] if os.environ.get("TEST_MODELS") else ["test_*.py"]
