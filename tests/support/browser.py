"""Headless Chromium, on a served folder."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from foveal.web import jobs
from foveal.web.browser import Browser

from support.serving import served

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--disable-sync", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE = 180_000  # milliseconds; a first use converts a model


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def visit(chromium, home, monkeypatch):
    """Serves a folder and opens its page. No script may fail, and nothing may be asked of another host."""
    monkeypatch.setattr(jobs, "NICENESS", 0)
    faults = []
    with ExitStack() as stack:

        def open_page(folder, access=None, update=False, runs=(), **context):
            url = stack.enter_context(served(Browser(folder, runs=runs, device="cpu"), access, update))
            page = stack.enter_context(chromium.new_context(**{"viewport": {"width": 1000, "height": 700}} | context))
            page = page.new_page()
            page.set_default_timeout(PATIENCE)
            page.on("pageerror", faults.append)
            page.on("request", lambda request: url in request.url or faults.append(request.url))
            page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
            page.goto(url)
            return page

        yield open_page
    assert faults == []
