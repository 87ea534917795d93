"""What keeps a slow machine, a stall or the turn of a day out of the tests' results."""

import asyncio
import contextlib
import math
import sys
import time
from datetime import datetime
from types import SimpleNamespace

import pytest

TEMPLATES_NOW = datetime(2026, 3, 14, 15, 9, 26)
# The gateway gives these up when they take too long. A test of such a limit sets its own.
_PATIENT_LIMITS = {
    "gateway.checking.checker._MOST_SECONDS": 5,  # one collection of pytest's heap takes longer than the usual
    "gateway.deriving.sampler._MOST_SECONDS": 10,
    "gateway.models.replica_checks._SECONDS_FOR_PROBES": 60,
    "gateway.telemetry.trace_file._CLOSING_SECONDS": 60,
}


@pytest.fixture(scope="session", autouse=True)
def patient_gateway():
    with pytest.MonkeyPatch.context() as patch:
        for name, seconds in _PATIENT_LIMITS.items():
            patch.setattr(name, seconds)
        patch.setattr("gateway.template.chat_template.datetime", SimpleNamespace(now=lambda: TEMPLATES_NOW))
        yield


@contextlib.contextmanager
def time_without_stalls():
    """For the running loop and the gateway, time passes only while the loop has nothing to do.

    So a timeout of milliseconds ends only a wait for something that is not coming, if the fake is in the same loop.
    """
    loop, now = asyncio.get_running_loop(), time.monotonic()
    select = loop._selector.select

    def monotonic():
        nonlocal now
        now += 1e-7  # moments keep their order
        return now

    def select_and_count(timeout):
        nonlocal now
        if (events := select(0)) or timeout == 0:
            return events
        began = time.monotonic()
        events = select(timeout)
        now += min(time.monotonic() - began, math.inf if timeout is None else timeout)
        return events

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "time", monotonic)
        patch.setattr(loop._selector, "select", select_and_count)
        for name, module in list(sys.modules.items()):
            if name.startswith("gateway.") and getattr(module, "monotonic", None) is time.monotonic:
                patch.setattr(module, "monotonic", monotonic)
        yield


@pytest.fixture
async def no_stalls():
    with time_without_stalls():
        yield
