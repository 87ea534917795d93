import re

import pytest
from playwright.sync_api import expect

from tests.support.chromium import chromium
from tests.support.processes import GATEWAY, running, wait_until
from tests.support.vocabulary import ROOT

PATIENCE_MS = 30_000


@pytest.fixture(scope="session")
def followed(tmp_path_factory):
    path = tmp_path_factory.mktemp("inspect") / "trace.jsonl"
    path.touch()
    return path


@pytest.fixture(scope="session")
def address(followed):
    with running([*GATEWAY, "inspect", followed], 0) as inspect:
        yield wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/\w+/", inspect.log), "its address")[0]


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, address, followed, trace, request):
    """Over the usual trace. It fails on a script's error or a foreign request, and leaves a picture in .cache."""
    trace.replace(followed)
    problems = []
    with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith(address) or problems.append(sent.url))
        page.goto(address)
        page.wait_for_selector("#detail h2")
        yield page
        page.screenshot(path=ROOT / ".cache" / "screenshots" / f"{request.node.name}.png")
    assert problems == []
