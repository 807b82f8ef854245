"""The page in headless Chromium, with the real models."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.boxes import iou
from foveal.tasks.review import reviews

from support.browser import needs_chromium
from support.page import drag, expect, exported, keys, opened, search, seen, share
from support.serving import MARKUP, PATCH, index_without_models, marked, red_box, save

CAT = np.array([10, 20, 461, 320]) / ((600, 800) * 2)  # where the cat's photo lies in the turned picture

pytestmark = needs_chromium


@pytest.fixture
def photos(home, tmp_path, samples):
    """A cup, and a cat in the corner of a photo that is stored on its side."""
    tall = Image.new("RGB", (600, 800), "white")
    tall.paste(Image.open(samples["chelsea"]), (10, 20))
    save(tall, tmp_path / "photos" / "pets" / "turned.jpg", 6, "2021:05:01 12:00:00")
    shutil.copy(samples["coffee"], tmp_path / "photos")
    return tmp_path / "photos"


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
    page.get_by_label("Least score", exact=True).fill("0")
    expect(tiles).to_have_count(2)
    page.reload()
    expect(tiles).to_have_count(2)
    expect(page.get_by_role("searchbox")).to_have_value("cat")

    keys(page, "/", "ArrowDown", "a", "r")
    expect(tiles).to_contain_text(["Accepted", "Rejected"])
    keys(page, "u")
    expect(tiles.last).not_to_contain_text("Rejected")
    keys(page, "ArrowLeft", "Enter")
    opened(page, "pets/turned.jpg")
    keys(page, "e", "ArrowDown", "Shift+ArrowUp", "Shift+ArrowUp", "a", "Escape", "Escape")
    expect(tiles.first).not_to_contain_text("Not saved")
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
    opened(page, "pets/turned.jpg")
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

    drag(page, (60, 48, 420, 280), (600, 800))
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
        opened(page, f"{orientation}.jpg")
        page.mouse.move(0, 0)
        red = red_box(seen(page.get_by_alt_text(f"{orientation}.jpg"))) * (200, 300, 200, 300)
        drag(page, [*red[:2], 140, 210])
        drag(page, [140, 210, *red[2:]])  # by the corner's handle
        page.get_by_label("Label of the box").fill("red")
        keys(page, "Enter")
        expect(page.locator("#boxes")).to_contain_text("Accepted")
        keys(page, "ArrowRight")
    page.get_by_role("button", name="Close").click()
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
    viewer.get_by_role("button", name="Save", exact=True).click()
    expect(viewer.locator("#caption")).to_contain_text("✓ Saved")
    assert foveal.caption(other.path).text == "Mine."
    assert page.locator("img[src=x]").count() == 0 and page.title() != "run"
