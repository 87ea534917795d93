"""Tests that take `store` run in memory, and on a real Valkey if VALKEY_SERVER names one, as `make test-store` does."""

import os
import time

import pytest

from tests.stored.valkey import Valkey

_STORES = ["memory", "valkey"] if os.environ.get("VALKEY_SERVER") else ["memory"]


@pytest.fixture
def valkey(tmp_path, monkeypatch):
    if "valkey" not in _STORES:
        pytest.skip("run `make test-store`")
    monkeypatch.setattr("gateway.store.shared._SECONDS", 30)  # for a busy machine
    server = Valkey(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=_STORES)
def store(request):
    """The section `response_store`."""
    return {"url": request.getfixturevalue("valkey").url} if request.param == "valkey" else {}


@pytest.fixture
def let_pass(store, request, monkeypatch):
    """Makes all that is in `store` so many seconds older."""
    passed = 0
    monkeypatch.setattr("gateway.store.memory.monotonic", lambda: time.monotonic() + passed)

    def let_pass(seconds):
        nonlocal passed
        passed += seconds
        if store:
            client = request.getfixturevalue("valkey").client
            for key in set(client.scan_iter()):
                left = client.pttl(key)
                assert left > 0
                client.pexpire(key, left - 1000 * seconds)

    return let_pass
