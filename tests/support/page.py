"""Using the page as a person would."""

import io
import json
import re
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from foveal.tasks.review import annotations

from support.browser import PATIENCE

expect.set_options(timeout=PATIENCE)


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    keys(page, "Enter")


def opened(page, name):
    """Wait until this image is on the screen, with its boxes."""
    expect(page.locator("#viewer[open] #name")).to_have_text(name)
    page.get_by_alt_text(name).evaluate("image => image.decode()")
    expect(page.locator("#finding")).not_to_contain_text("Looking")
    return page


def open_image(page, name):
    page.get_by_role("link", name=name).click()
    return opened(page, name)


def second_tab(page, *, told=False):
    """Another tab at the same address. Unless it is `told`, it learns nothing of what the first does."""
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator("#count")).to_have_text(re.compile(r"\d"))
    if not told:
        other.route(re.compile("/status"), lambda route: None)
    return other


def hold_back(page, pattern, method=None):
    """Requests that match wait in the list that is returned, until the test lets them go on or fails them."""
    waiting = []
    page.route(
        re.compile(pattern),
        lambda route: waiting.append(route) if method in (None, route.request.method) else route.fallback(),
    )
    return waiting


def until(page, condition):
    for _ in range(PATIENCE // 20):
        if result := condition():
            return result
        page.wait_for_timeout(20)
    raise TimeoutError


def stored(page, image):
    """An image's work, once every write that the page has begun is answered."""
    page.evaluate("import('./static/work.js').then((work) => work.written())")
    return annotations(image)


def boxes(work):
    return [(review.label, review.verdict, review.box) for review in sorted(work.reviews, key=lambda review: review.id)]


def on_screen(page, points, size_wh=(200, 300)):
    place = page.locator("#stage .frame").bounding_box()
    return np.reshape(points, (-1, 2)) / size_wh * (place["width"], place["height"]) + (place["x"], place["y"])


def click_at(page, x, y):
    page.mouse.click(*on_screen(page, (x, y))[0])


def drag(page, corners, size_wh=(200, 300), button="left"):
    """From one point of the open image to another."""
    start, end = on_screen(page, corners, size_wh)
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end, steps=2)
    page.mouse.up(button=button)


def share(box, picture):
    """Where a box is on the screen, in fractions of the picture."""
    inner, outer = box.bounding_box(), picture.bounding_box()
    x, y = inner["x"] - outer["x"], inner["y"] - outer["y"]
    return np.array([x, y, x + inner["width"], y + inner["height"]]) / ((outer["width"], outer["height"]) * 2)


def seen(picture):
    """What the screen shows where a picture is, once it has loaded."""
    picture.evaluate("image => image.decode()")
    return Image.open(io.BytesIO(picture.screenshot()))


def exported(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return json.loads(Path(download.value.path()).read_text())
