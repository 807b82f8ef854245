"""The page never loses or misstates a person's work."""

import re

from foveal import review_box, set_caption
from foveal.tasks.ask.vlm import Answer

from support.browser import DOGS, FRISBEE, needs_chromium
from support.page import (
    boxes,
    click_at,
    drag,
    expect,
    hold_back,
    keys,
    open_image,
    opened,
    search,
    second_tab,
    stored,
    until,
)

pytestmark = needs_chromium


def caption_field(page):
    return page.locator("#caption textarea")


def button(page, name):
    return page.locator("#viewer").get_by_role("button", name=name, exact=True)


def test_a_tab_that_is_behind_gets_a_conflict_and_then_shows_the_others_caption(visit, kennel):
    first = open_image(visit(kennel), "a.jpg")
    second = opened(second_tab(first), "a.jpg")
    button(second, "Write one").click()
    expect(caption_field(second)).to_have_value("The model's words.")
    caption_field(first).fill("The first tab's.")
    keys(first, "Enter")
    assert stored(first, kennel / "a.jpg").caption == "The first tab's."
    keys(second, "Enter")
    expect(second.get_by_role("alert").filter(has_text="Not saved for a.jpg")).to_contain_text("Another tab")
    expect(caption_field(second)).to_have_value("The first tab's.")

    caption_field(first).fill("Better.")
    keys(first, "Enter")
    stored(first, kennel / "a.jpg")
    button(second, "Revert").click()
    expect(caption_field(second)).to_have_value("Better.")
    assert stored(second, kennel / "a.jpg").caption == "Better."


def test_words_typed_over_an_old_caption_need_a_second_save_and_the_other_tab_follows(visit, kennel):
    first = open_image(visit(kennel), "a.jpg")
    second = opened(second_tab(first, told=True), "a.jpg")
    caption_field(second).fill("Slowly typed.")
    caption_field(first).fill("Quickly typed.")
    keys(first, "Enter")
    expect(second.locator("#caption")).to_contain_text("Saved meanwhile: “Quickly typed.”")
    keys(second, "Enter")
    assert stored(second, kennel / "a.jpg").caption == "Quickly typed."
    keys(second, "Enter")
    expect(caption_field(first)).to_have_value("Slowly typed.")


def test_a_tab_that_is_behind_can_neither_adjust_nor_undo_over_the_others_box(visit, kennel):
    first = open_image(visit(kennel, "?q=dog"), "a.jpg")
    second = opened(second_tab(first), "a.jpg")
    keys(second, "]", "a")
    expect(first.locator("#boxes")).to_contain_text("Accepted")
    click_at(first, 50, 70)
    for right, attempt in ((90, lambda: drag(second, (50, 70, 50, 100))), (100, lambda: keys(second, "u", "u"))):
        drag(first, (right - 10, 75, right, 75))
        theirs = boxes(stored(first, kennel / "a.jpg"))
        attempt()
        assert boxes(stored(second, kennel / "a.jpg")) == theirs == [("dog", "accepted", (20, 30, right, 120))]
        expect(second.locator("#coordinates")).to_have_text(f"20, 30, {right}, 120")
    expect(second.locator("#problems p")).to_contain_text(["Not saved", "Could not undo"])


def test_undo_takes_back_the_last_verdict_and_not_the_next_images(visit, kennel):
    review_box(kennel / "b.jpg", "dog", DOGS[0])
    page = visit(kennel, "?q=dog")
    page.locator(".tile").first.focus()
    keys(page, "r", "u")
    assert (stored(page, kennel / "a.jpg").reviews, len(stored(page, kennel / "b.jpg").accepted)) == ((), 1)
    expect(page.locator(".tile").first).to_be_focused()

    keys(open_image(page, "a.jpg"), "a")
    stored(page, kennel / "a.jpg")
    page.reload()
    keys(opened(page, "b.jpg"), "u")
    opened(page, "a.jpg")
    assert (stored(page, kennel / "a.jpg").reviews, len(stored(page, kennel / "b.jpg").accepted)) == ((), 1)


def test_two_new_boxes_under_one_label_are_both_kept(visit, kennel):
    page = open_image(visit(kennel, "?label=ball"), "a.jpg")
    keys(page, "b", "ArrowLeft", "a", "b", "a", "b", "a")
    assert len({review.box for review in stored(page, kennel / "a.jpg").accepted}) == 3


def test_a_relabelled_box_has_one_label_and_the_lists_label_outlives_a_reload(visit, kennel):
    review_box(kennel / "c.jpg", "ball", FRISBEE)
    page = visit(kennel, "?q=dog")
    tiles = page.locator(".tile")
    expect(tiles.last).to_contain_text("1 other box")
    page.get_by_label("Review as").fill("puppy")
    tiles.first.focus()
    keys(page, "a")
    stored(page, kennel / "a.jpg")
    search(page, "cat")
    expect(page.get_by_label("Review as")).to_have_value("cat")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.get_by_label("Review as")).to_have_value("puppy")
        expect(tiles.first).to_contain_text("Accepted")

    click_at(open_image(page, "a.jpg"), 50, 70)
    page.get_by_label("Label of the box").fill("fox")
    keys(page, "Enter", "Shift+A")
    assert [label for label, *_ in boxes(stored(page, kennel / "a.jpg"))] == ["fox", "puppy", "puppy"]


def test_a_double_click_acts_once_and_revert_can_be_undone(visit, kennel):
    set_caption(kennel / "b.jpg", "Mine.")
    page = open_image(visit(kennel, "?q=dog"), "a.jpg")
    page.locator("#accept-all").dblclick(delay=150)
    opened(page, "b.jpg")
    assert (len(stored(page, kennel / "a.jpg").accepted), stored(page, kennel / "b.jpg").accepted) == (3, ())

    caption_field(page).fill("Mine, with a typo")
    button(page, "Discard").dblclick()
    assert caption_field(page).input_value() == stored(page, kennel / "b.jpg").caption == "Mine."
    button(page, "Revert").click()
    assert stored(page, kennel / "b.jpg").caption is None
    button(page, "Undo").click()
    expect(caption_field(page)).to_have_value("Mine.")


def test_a_models_late_caption_displaces_nothing(visit, kennel):
    page = open_image(visit(kennel), "a.jpg")
    waiting = hold_back(page, "/caption", "POST")
    button(page, "Write one").click()
    page.keyboard.type("Mine.")
    keys(page, "Enter")
    stored(page, kennel / "a.jpg")
    with page.expect_request_finished(lambda request: request.method == "POST"):
        until(page, lambda: waiting)[0].continue_()
    keys(page, "Enter")
    assert stored(page, kennel / "a.jpg").caption == caption_field(page).input_value() == "Mine."
    expect(page.locator("#caption")).to_contain_text("✓ Saved")


def test_the_focus_never_falls_to_the_page_and_typing_runs_no_shortcut(visit, kennel):
    set_caption(kennel / "c.jpg", "Mine.")
    page = open_image(visit(kennel, "?q=dog"), "b.jpg")
    expect(page.locator("#stage")).to_have_css("outline-style", "solid")
    button(page, "Write one").click()
    expect(caption_field(page)).to_have_value("The model's words.")
    page.keyboard.type(" a man")
    button(page, "Next image").click()
    opened(page, "c.jpg")
    expect(button(page, "Next image")).to_be_focused()
    button(page, "Revert").click()
    expect(caption_field(page)).to_have_value("")
    page.keyboard.type("a ram")
    expect(caption_field(page)).to_have_value("a ram")
    page.evaluate("document.activeElement.blur()")
    page.keyboard.type("a ram")
    assert stored(page, kennel / "b.jpg").reviews == stored(page, kennel / "c.jpg").reviews == ()


def test_going_back_from_an_example_does_not_offer_its_box_under_the_query(visit, kennel):
    page = open_image(visit(kennel, "?q=dog"), "a.jpg")
    drag(page, FRISBEE)
    keys(page, "f")
    expect(page.locator(".tile .score").first).to_have_text("0.80")
    expect(page.get_by_label("Review as")).to_have_value("")
    page.go_back()
    keys(opened(page, "a.jpg"), "a")
    assert [review.box for review in stored(page, kennel / "a.jpg").accepted] == DOGS


def test_a_tasks_result_goes_with_the_box_or_the_image_that_it_was_for(visit, kennel, monkeypatch):
    monkeypatch.setattr("foveal.web.images.ask", lambda *_, choices, **__: Answer(f"{len(choices)} choices", 0.9))
    page = open_image(visit(kennel, "?q=dog"), "a.jpg")
    keys(page, "]", "d")
    expect(page.locator("#described")).to_contain_text("a red patch")
    keys(page, "]")
    expect(page.locator("#described")).to_be_empty()

    waiting, coordinates = hold_back(page, "/ground"), page.locator("#coordinates")
    page.get_by_role("textbox", name="Point at").fill("the frisbee")
    keys(page, "Enter")
    click_at(page, 60, 220)
    until(page, lambda: waiting).pop().continue_()
    expect(page.locator("#grounded")).to_contain_text("frisbee at")
    expect(coordinates).to_have_text("30, 170, 100, 270")
    page.locator("#grounded .choice").click()
    expect(coordinates).to_have_text("130, 200, 180, 250")
    button(page, "Point").click()
    until(page, lambda: waiting).pop().abort()
    expect(page.locator("#grounded")).to_contain_text("does not answer")
    expect(coordinates).to_have_text("none selected")

    page.get_by_text("More options").click()
    page.get_by_label("Choices").fill("yes\nno")
    page.get_by_text("More options: 2 choices").click()
    button(page, "Next image").click()
    opened(page, "b.jpg").get_by_role("textbox", name="Question").fill("What?")
    keys(page, "Enter")
    expect(page.locator(".answer")).to_have_text("0 choices")


def test_a_failed_save_is_reported_after_moving_on_and_never_looks_saved(visit, kennel):
    review_box(kennel / "a.jpg", "dog", DOGS[0])
    page = open_image(visit(kennel), "a.jpg")
    waiting = hold_back(page, "/(caption|reviews)", "PATCH")
    caption_field(page).fill("Mine.")
    keys(page, "Enter", "Escape", "ArrowRight")
    opened(page, "b.jpg")
    until(page, lambda: waiting).pop().abort()
    alert = page.locator("#problems .problem")
    expect(alert).to_contain_text("Not saved for a.jpg")
    alert.get_by_role("button", name="Open").click()
    expect(caption_field(opened(page, "a.jpg"))).to_have_value("Mine.")

    click_at(page, 50, 70)
    drag(page, (50, 70, 60, 70))
    until(page, lambda: waiting).pop().fulfill(status=500, json={"detail": "the disk is full"})
    expect(alert).to_contain_text("The disk is full")
    expect(page.locator("#boxes .verdict")).to_have_text("Not saved")
    expect(page.locator(".box.current")).not_to_have_class(re.compile("accepted"))
    button(page, "Save").click()
    until(page, lambda: waiting).pop().abort()
    for error in (alert.first, page.locator("#caption .note.error[role=status]")):
        expect(error).to_have_css("color", "rgb(187, 42, 36)")

    page.unroute_all()
    keys(page, "Enter", "Escape", "a")
    work = stored(page, kennel / "a.jpg")
    assert (work.caption, boxes(work)) == ("Mine.", [("dog", "accepted", (30, 30, 90, 120))])
