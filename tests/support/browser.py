"""Headless Chromium, on a served folder."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from foveal import Caption, Detection, Library
from foveal.tasks.search import Hit
from foveal.web import jobs
from foveal.web.browser import Browser
from foveal.web.guard import Access

from support.serving import blotchy, index_without_models, save, served

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# No name is looked up, so the browser can reach nothing but the test's own server.
RULES = "MAP photos.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
FLAGS += ["--disable-sync", "--no-first-run", "--no-proxy-server", f"--host-resolver-rules={RULES}"]
PATIENCE = 180_000  # milliseconds; a first use converts a model
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

# What the stand-in models find in each picture of 200 x 300 pixels.
DOGS = [(20, 30, 80, 120), (110, 40, 180, 130), (30, 170, 100, 270)]
FRISBEE = (130, 200, 180, 250)
MODULE = {"name": "subject", "weight": 1, "score": 0.9, "words": [["the", 0], ["frisbee", 1]]}


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def visit(chromium, home, monkeypatch):
    """Serves a folder, or takes an address, and opens its page. No script may fail, or ask anything of another host."""
    monkeypatch.setattr(jobs, "NICENESS", 0)
    faults = []
    with ExitStack() as stack:

        def open_page(folder, address="", access=None, update=False, viewport=(1000, 700), dark=False, **options):
            cookies = []
            if isinstance(folder, Path):
                rules = access or Access()
                url = stack.enter_context(served(Browser(folder, device="cpu", **options), rules, update))
                if access is None:  # otherwise the test gives the token itself
                    cookies = [{"name": rules.cookie, "value": rules.session, "url": url}]
            else:
                url = folder
            size = dict(zip(("width", "height"), viewport, strict=True))
            context = stack.enter_context(chromium.new_context(viewport=size, color_scheme="dark" if dark else "light"))
            context.add_cookies(cookies)
            context.set_default_timeout(PATIENCE)
            context.on("weberror", lambda fault: faults.append(fault.error))
            context.on("request", lambda request: url in request.url or faults.append(request.url))
            context.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
            page = context.new_page()
            page.goto(f"{url}/{address}")
            return page

        yield open_page
    assert faults == []


@pytest.fixture
def kennel(home, tmp_path, monkeypatch):
    """A folder with a.jpg, b.jpg and c.jpg. Stand-in models find three dogs in each, and a frisbee by its example."""
    for number, name in enumerate("abc"):
        save(blotchy(number), tmp_path / "photos" / f"{name}.jpg", taken=f"202{number}:01:01 12:00:00")

    def search(library, query, k, *, like=None, min_score=None, within=None, **_):
        paths = sorted((within or library.folder).rglob("*.jpg"))[:k]
        if like and not query:
            return [Hit(path, 0.8, FRISBEE, None) for path in paths]
        score = 0.9 if query == "dog" and not like else 0.1
        return [Hit(path, score, DOGS[0], None) for path in paths if score >= (0.5 if min_score is None else min_score)]

    def detect(image, what, **_):
        boxes = {"dog": zip(DOGS, (0.9, 0.8, 0.6), strict=True), "frisbee": [(FRISBEE, 0.3)]}.get(what.lower(), ())
        return [Detection(what, box, score) for box, score in boxes]

    stand_ins = {
        "detect": detect,
        "caption": lambda *_, **__: Caption("The model's words.", 0.4),
        "describe": lambda *_, box, **__: [{"text": "a red patch", "box": box, "score": 0.7}],
        "ground": lambda *_, **__: [{"box": FRISBEE, "label": "frisbee", "score": 0.9, "modules": [MODULE]}],
    }
    monkeypatch.setattr(Library, "search", search)
    for name, function in stand_ins.items():
        monkeypatch.setattr(f"foveal.web.images.{name}", function)
    return index_without_models(tmp_path / "photos")
