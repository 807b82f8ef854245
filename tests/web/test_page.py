"""The page, in headless Chromium."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import foveal
from foveal.boxes import iou
from foveal.tasks.review import reviews
from foveal.web.guard import Access

from support import RELEASED
from support.browser import CHROMIUM, PATIENCE
from support.serving import MARKUP, PATCH, index_without_models, marked, red_box, save

# No name is looked up, so the browser can reach nothing but the test's own server.
CAT = np.array([10, 20, 461, 320]) / ((600, 800) * 2)  # where the cat's photo lies in the turned picture

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=PATIENCE)


@pytest.fixture
def photos(home, tmp_path, samples):
    """A cup, and a cat in the corner of a photo that is stored on its side."""
    tall = Image.new("RGB", (600, 800), "white")
    tall.paste(Image.open(samples["chelsea"]), (10, 20))
    save(tall, tmp_path / "photos" / "pets" / "turned.jpg", 6, "2021:05:01 12:00:00")
    shutil.copy(samples["coffee"], tmp_path / "photos")
    return tmp_path / "photos"


def share(box, picture):
    """Where a box is on the screen, in fractions of the picture."""
    inner, outer = box.bounding_box(), picture.bounding_box()
    x, y = inner["x"] - outer["x"], inner["y"] - outer["y"]
    return np.array([x, y, x + inner["width"], y + inner["height"]]) / ((outer["width"], outer["height"]) * 2)


def seen(picture):
    """What the screen shows where a picture is, once it has loaded."""
    picture.evaluate("image => image.decode()")
    return Image.open(io.BytesIO(picture.screenshot()))


def drag(page, picture, fractions):
    place = picture.bounding_box()
    start, end = np.reshape(fractions, (2, 2)) * (place["width"], place["height"]) + (place["x"], place["y"])
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()


def exported(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return json.loads(Path(download.value.path()).read_text())


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


@pytest.mark.weights
def test_indexing_search_filters_review_and_export(visit, photos):
    page = visit(photos, update=True)
    tiles = page.locator(".tile")
    expect(page.get_by_role("progressbar", name="Indexing")).to_be_visible()
    expect(page.locator(".job")).to_contain_text("2 added")
    expect(tiles).to_have_count(2)

    search(page, "cat")
    expect(tiles).to_contain_text(["turned.jpg"])
    expect(tiles).to_have_count(1)
    assert iou(share(tiles.locator(".box"), tiles.locator("img")), CAT) > 0.7
    on_screen = np.asarray(seen(tiles.locator("img")).convert("L").resize((3, 4)))
    assert on_screen[0, 0] < 180 and on_screen[3].min() > 240

    page.get_by_label("From", exact=True).fill("2021-05-02")
    expect(page.get_by_role("heading", name="No match")).to_be_visible()
    page.get_by_label("From", exact=True).fill("")
    page.get_by_label("Least score").fill("0")
    expect(tiles).to_have_count(2)
    page.reload()
    expect(tiles).to_have_count(2)
    expect(page.get_by_role("searchbox")).to_have_value("cat")

    for key in ("/", "ArrowDown", "a", "r"):
        page.keyboard.press(key)
    expect(tiles).to_contain_text(["Accepted", "Rejected"])
    for key in ("ArrowLeft", "e", "ArrowDown", "Shift+ArrowUp", "Shift+ArrowUp", "a"):
        page.keyboard.press(key)
    expect(page.locator("#name")).to_have_text("coffee.png")
    page.keyboard.press("u")
    expect(page.locator("#reviews li")).to_have_count(0)
    page.keyboard.press("Escape")
    coco, [hit] = exported(page, "Export accepted"), foveal.Library(photos).search("cat")
    assert [(image["file_name"], image["height"]) for image in coco["images"]] == [("pets/turned.jpg", 800)]
    x1, y1, x2, y2 = hit.box
    assert coco["annotations"][0]["bbox"] == pytest.approx([x1, y1 + 8, x2 - x1, y2 - y1 - 16], abs=0.11)

    page.get_by_role("combobox", name="Folder").select_option("pets")
    expect(tiles).to_have_count(1)
    page.go_back()
    expect(tiles).to_have_count(2)


@pytest.mark.weights
def test_regions_grounding_a_drawn_box_and_a_question(visit, photos):
    foveal.Library(photos).update()
    page = visit(photos)
    with page.expect_response(re.compile("/regions")):
        page.get_by_role("link", name="turned.jpg").click()
    picture, current = page.get_by_alt_text("pets/turned.jpg"), page.locator(".box.current")
    page.locator("#stage .frame").hover(position={"x": 150, "y": 120})
    expect(page.locator(".box.region")).to_contain_text("cat")

    page.get_by_label("Point at").first.fill("the cat")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="subject")).to_contain_text("cat")
    assert iou(share(current, picture), CAT) > 0.7
    page.get_by_label("Point at").first.fill("the excavator")
    page.keyboard.press("Enter")
    expect(page.locator("#grounded")).to_contain_text("No match")

    page.get_by_role("textbox", name="Question").fill("What animal is this?")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_contain_text("cat", ignore_case=True)

    drag(page, picture, [0.1, 0.06, 0.7, 0.35])
    page.keyboard.press("d")
    expect(page.locator("#described")).to_contain_text("cat")
    page.keyboard.press("f")
    expect(page.locator("#count")).to_contain_text("match")
    expect(page.locator(".tile").first).to_contain_text("turned.jpg")

    page.locator("#upload-file").set_input_files(photos / "coffee.png")
    page.get_by_role("button", name="Write one").click()
    expect(page.get_by_label("Caption of upload")).to_have_value(re.compile("coffee|cup"))


def test_a_box_drawn_on_a_turned_photo_is_exported_upright(visit, tmp_path):
    for orientation in (6, 7):
        save(marked(orientation), tmp_path / "photos" / f"{orientation}.jpg", orientation)
    page = visit(index_without_models(tmp_path / "photos"))
    page.locator(".tile").first.click()
    for orientation in (6, 7):
        picture = page.get_by_alt_text(f"{orientation}.jpg")
        page.mouse.move(0, 0)
        red = red_box(seen(picture))
        drag(page, picture, [*red[:2], 0.7, 0.7])
        drag(page, picture, [0.7, 0.7, *red[2:]])  # by the corner's handle
        page.get_by_role("textbox", name="Label").fill("red")
        page.keyboard.press("Enter")
        expect(page.locator("#reviews")).to_contain_text("Accepted")
        page.keyboard.press("ArrowRight")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Reviewed").click()
    expect(page.locator(".tile .box")).to_have_count(2)
    boxes = [found["bbox"] for found in exported(page, "Export accepted")["annotations"]]
    assert np.array(boxes) == pytest.approx(np.tile([20, 30, 60, 90], (2, 1)), abs=2)
    assert reviews(tmp_path / "photos" / "6.jpg")[0].box == pytest.approx(PATCH, abs=2)


@pytest.mark.weights
def test_captions_are_written_checked_edited_and_exported(visit, photos):
    (photos / "coffee.png").rename(photos / f"{MARKUP}.png")
    page = visit(index_without_models(photos))
    page.get_by_role("link", name="Captions").click()
    page.locator("#state").get_by_role("button", name="Caption this folder").click()
    expect(page.locator(".job")).to_contain_text("2 captioned")
    rows = page.locator(".captioned")
    expect(rows).to_have_count(2)
    weakest, other = sorted(foveal.caption_files(photos), key=lambda caption: caption.score)
    expect(rows.first.get_by_role("textbox")).to_have_value(weakest.text)
    rows.first.get_by_role("textbox").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(rows.first).to_contain_text("Saved")
    expect(rows.last.get_by_role("textbox")).to_be_focused()
    assert foveal.caption(weakest.path).text == MARKUP == exported(page, "Export saved captions")["captions"][0]

    rows.last.get_by_role("link").click()
    viewer = page.get_by_role("dialog")
    field = viewer.get_by_label("Caption of")
    expect(field).to_have_value(other.text)
    field.fill("Mine.")
    viewer.get_by_role("button", name="Previous image").click()
    expect(field).to_have_value(MARKUP)
    viewer.get_by_role("button", name="Revert").click()
    expect(field).to_have_value(weakest.text)
    viewer.get_by_role("button", name="Next image").click()
    expect(field).to_have_value("Mine.")
    viewer.get_by_role("button", name="Save").click()
    expect(viewer.locator("#caption")).to_contain_text("✓ Saved")
    assert foveal.caption(other.path).text == "Mine."
    assert page.locator("img[src=x]").count() == 0 and page.title() != "run"


def test_a_phone_in_the_dark_with_a_token_and_many_pages(visit, tmp_path):
    for number in range(70):
        save(marked(number).resize((20, 30)), tmp_path / "photos" / f"{number:02}{MARKUP}.png")
    folder, run = index_without_models(tmp_path / "photos"), RELEASED / "run-1-mattnet"
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    page = visit(folder, Access(token="0123456789abcdef"), runs=[run], **phone)
    for token, outcome in (
        ("wrong", page.get_by_text("not accepted")),
        ("0123456789abcdef", page.get_by_text("70 images", exact=True)),
    ):
        page.get_by_role("textbox", name="Token").fill(token)
        page.keyboard.press("Enter")
        expect(outcome).to_be_visible()
    tiles = page.locator(".tile")
    expect(tiles).to_have_count(60)
    assert seen(tiles.first.locator("img")).width > 50
    assert not tiles.last.locator("img").evaluate("image => image.naturalWidth")
    assert max(Image.open(io.BytesIO(page.screenshot())).getpixel((2, 400))[:3]) < 40
    tiles.last.scroll_into_view_if_needed()
    expect(tiles).to_have_count(70)
    expect(tiles.last).to_have_text(f"69{MARKUP}.png")

    page.get_by_role("button", name="Settings").click()
    page.get_by_role("combobox", name="Point at").select_option(run.name)
    page.get_by_role("button", name="Done").click()
    tiles.first.click()
    page.route(re.compile("/ground"), lambda route: route.abort())
    page.get_by_role("textbox", name="Point at").fill("red")
    with page.expect_request(re.compile("/ground")) as asked:
        page.keyboard.press("Enter")
    assert asked.value.post_data_json["model"] == run.name
    expect(page.locator("#grounded")).to_contain_text("does not answer")
    assert page.evaluate("[document.documentElement, viewer].every(e => e.scrollWidth <= 360)")
    nameless = "c => !(c.labels?.length || c.ariaLabel || c.hidden || c.matches('button'))"
    assert page.evaluate(f"[...document.querySelectorAll('input, select, textarea')].filter({nameless}).length") == 0
