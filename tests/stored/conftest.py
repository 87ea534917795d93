"""Tests that take `store` run in memory, and on a real Valkey if VALKEY_SERVER names one, as `make test-store` does."""

import os

import pytest

from tests.stored.valkey import Valkey

_STORES = ["memory", "valkey"] if os.environ.get("VALKEY_SERVER") else ["memory"]


@pytest.fixture
def valkey(tmp_path):
    if "valkey" not in _STORES:
        pytest.skip("run `make test-store`")
    server = Valkey(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=_STORES)
def store(request):
    """The section `response_store`."""
    return {"url": request.getfixturevalue("valkey").url} if request.param == "valkey" else {}
