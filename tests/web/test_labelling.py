"""Reviewing every instance of a label in the page."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from foveal import review_box
from foveal.boxes import iou
from foveal.tasks.review import NewReview, change_reviews, propose_boxes

from support.browser import DOGS, FRISBEE, needs_chromium
from support.page import (
    boxes,
    click_at,
    drag,
    expect,
    exported,
    hold_back,
    keys,
    on_screen,
    open_image,
    opened,
    stored,
    until,
)
from support.serving import index_without_models

pytestmark = needs_chromium


def test_all_boxes_are_accepted_with_one_key_and_images_are_marked_complete_or_empty(visit, kennel):
    page = open_image(visit(kennel, "?q=dog"), "a.jpg")
    expect(page.locator("#stage .box.proposed")).to_have_count(3)
    for key, following in (("a", "b.jpg"), ("m", "c.jpg"), ("n", "c.jpg")):
        keys(page, key)
        opened(page, following)
    a, b, c = (stored(page, kennel / f"{name}.jpg") for name in "abc")
    assert boxes(a) == boxes(b) == [("dog", "accepted", box) for box in DOGS]
    assert (a.complete_labels, b.complete_labels, c.complete_labels, c.accepted) == ((), ("dog",), ("dog",), ())
    expect(page.get_by_label("Every “dog” has its box")).to_be_checked()

    keys(page, "Escape")
    expect(page.locator(".tile .marks")).to_contain_text(["2 other boxes", "Complete", "Empty"])
    coco = exported(page, "Export accepted")
    assert (len(coco["images"]), len(coco["annotations"])) == (3, 6)
    open_image(page, "b.jpg").get_by_label("Every “dog” has its box").click()
    assert stored(page, kennel / "b.jpg").complete_labels == ()


def test_each_box_is_moved_resized_relabelled_added_and_deleted(visit, kennel):
    review_box(kennel / "c.jpg", "Cat", FRISBEE)
    page = open_image(visit(kennel, "?label=dog"), "a.jpg")
    click_at(page, 50, 70)
    drag(page, (50, 70, 60, 90))
    drag(page, (90, 95, 100, 95))  # by its right side
    click_at(page, 150, 80)
    keys(page, "1")
    click_at(page, 60, 220)
    keys(page, "Delete")
    drag(page, FRISBEE)
    keys(page, "m")
    opened(page, "b.jpg")
    expected = [
        ("dog", "rejected", DOGS[2]),
        ("dog", "accepted", (30, 50, 100, 140)),
        ("Cat", "accepted", DOGS[1]),
        ("dog", "accepted", FRISBEE),
    ]
    assert boxes(stored(page, kennel / "a.jpg")) == expected

    keys(page, "ArrowLeft")
    opened(page, "a.jpg")
    click_at(page, 150, 220)
    drag(page, (150, 220, 140, 210))
    assert boxes(stored(page, kennel / "a.jpg"))[3] == ("dog", "accepted", (120, 190, 170, 240))
    keys(page, "Delete")
    assert boxes(stored(page, kennel / "a.jpg")) == expected[:3]
    keys(page, "u", "u")
    assert boxes(stored(page, kennel / "a.jpg")) == expected
    keys(page, "Shift+U")
    assert boxes(stored(page, kennel / "a.jpg"))[3][2] == (120, 190, 170, 240)


def test_drawing_is_one_step_of_the_history_and_boxes_take_a_label_that_is_typed_later(visit, kennel):
    page = open_image(visit(kennel), "a.jpg")
    for box in DOGS:
        drag(page, box)
    keys(page, "u")
    expect(page.locator("#boxes bdi")).to_have_text(["No label"] * 2)
    keys(page, "m")
    page.keyboard.type("fox\n")
    keys(page, "Escape")
    page.keyboard.type("lhare\n")
    keys(opened(page, "a.jpg"), "m")
    assert boxes(stored(page, kennel / "a.jpg")) == [("fox", "accepted", DOGS[0]), ("hare", "accepted", DOGS[1])]


def test_a_box_drawn_after_zooming_and_panning_lands_on_its_pixels(visit, kennel):
    page = open_image(visit(kennel, "?label=tick"), "a.jpg")
    before, [point] = page.locator("#stage .frame").bounding_box(), on_screen(page, (100, 150))
    page.mouse.move(*point)
    for _ in range(2):
        page.mouse.wheel(0, -400)
    expect(page.locator("#zoom-fit")).to_contain_text("4.0")
    assert page.locator("#stage .frame").bounding_box()["height"] == pytest.approx(4 * before["height"], abs=1)
    drag(page, (100, 150, 100, 135), button="middle")
    assert on_screen(page, (100, 165))[0] == pytest.approx(point, abs=4)
    drag(page, (101, 161, 106, 168))
    keys(page, "a", "0")
    assert boxes(stored(page, kennel / "a.jpg")) == [("tick", "accepted", (101, 161, 106, 168))]
    assert page.locator("#stage .frame").bounding_box() == before


def test_labels_are_the_folders_list_and_ignore_case(visit, kennel):
    review_box(kennel / "b.jpg", "Dog", DOGS[0])
    propose_boxes(kennel / "b.jpg", [("ball", FRISBEE, 0.7)])
    page = open_image(visit(kennel), "b.jpg")
    expect(page.locator("#label-keys bdi")).to_have_text(["ball", "Dog"])
    page.keyboard.type("lDOG\n")
    expect(page.locator("#boxes .verdict")).to_have_text(["✓ Accepted", "Proposed", "Proposed", "Proposed"])
    keys(page, "a")
    work = stored(page, kennel / "b.jpg")
    assert ([review.label for review in work.accepted], work.proposals) == (["Dog", "ball", "Dog", "Dog"], ())


def test_weak_boxes_are_offered_on_request_and_nothing_is_judged_before_it_is_shown(visit, kennel):
    page = visit(kennel, "?label=frisbee")
    waiting = hold_back(page, "/detections")
    page.get_by_role("link", name="a.jpg").click()
    page.get_by_alt_text("a.jpg").evaluate("image => image.decode()")
    keys(page, "m")
    expect(page.locator("#toast")).to_contain_text("still looking")
    until(page, lambda: waiting)[0].continue_()
    opened(page, "a.jpg")
    expect(page.locator("#boxes li")).to_have_count(0)
    page.get_by_label("Least box score").fill("0.25")
    expect(page.locator("#boxes li")).to_contain_text(["frisbee0.30"])
    assert stored(page, kennel / "a.jpg").version == 0


@pytest.mark.weights
def test_a_detector_is_learned_from_reviews_and_offers_its_boxes_on_the_other_images(visit, home, tmp_path):
    folder, truth, random = tmp_path / "rings", {}, np.random.default_rng(0)
    folder.mkdir()
    for number in range(5):
        image = Image.fromarray(random.integers(90, 140, (240, 240, 3), np.uint8))
        corners = random.integers(5, 50, (2, 2)) + np.array([[0, 0], [120, 120]])
        truth[f"{number}.png"] = found = np.hstack([corners, corners + 60]).tolist()
        for box in found:
            ImageDraw.Draw(image).ellipse(box, "yellow", "red", 8)
        image.save(folder / f"{number}.png")
    page = visit(index_without_models(folder), "?view=suggested")
    for name in list(truth)[:3]:
        change_reviews(folder / name, add=[NewReview("ring", box) for box in truth[name]], complete={"ring": True})

    page.locator("#learn").click()
    expect(page.get_by_role("progressbar", name="Learning")).to_be_visible()
    expect(page.locator(".job[role=status]")).to_be_visible()
    expect(page.locator(".job")).to_contain_text("2 images to review", timeout=1)
    expect(page.locator(".tile")).to_have_count(2)
    name = page.locator(".tile .name").first.inner_text()
    keys(open_image(page, name), "m")
    accepted = stored(page, folder / name).accepted
    assert {review.label for review in accepted} == {"ring"}
    assert iou(truth[name], [review.box for review in accepted]).max(axis=1).min() > 0.5
    page.reload()
    expect(page.locator("#count")).to_contain_text("1 image to review")
