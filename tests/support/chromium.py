"""The machine's own Chromium, driven by Playwright. The browser tests' make targets install that."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

_QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "no chromium on PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_QUIET) as browser:
        yield browser
