"""The page's lists and messages are true, and fit on the screen."""

import re
import shutil
import threading
from contextlib import nullcontext
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

from foveal import Library, review_box
from foveal.tasks.ask.vlm import Answer
from foveal.tasks.search.hits import Hit, Reason
from foveal.web import job_work, jobs
from foveal.web.browser import Browser
from foveal.web.guard import Access

from support.browser import DOGS, FRISBEE, needs_chromium
from support.page import expect, hold_back, keys, open_image, search, second_tab, share, until
from support.serving import MARKUP, ids_by_name, index_without_models, marked, save, served

pytestmark = needs_chromium
TOKEN = "0123456789abcdef"


@pytest.fixture
def job(monkeypatch, seen):
    """Jobs run in this process with the stand-in networks, and only while `job.go` is set."""
    control = SimpleNamespace(go=threading.Event())
    control.go.set()

    class InProcess(nullcontext):
        def __init__(self, niceness, watch):
            super().__init__(self)
            self.watch, self.kill = watch, control.go.set

        def call(self, function, *arguments):
            self.watch("Reading", 1, 4)
            control.go.wait(60)
            return function(*arguments)

    monkeypatch.setattr(jobs, "Child", InProcess)
    return control


def rescan(page):
    page.get_by_role("button", name="Settings").click()
    page.locator("#rescan").click()


def test_looking_for_new_files_reports_and_drops_those_that_have_gone(visit, kennel, job):
    (kennel / "a.jpg").rename(kennel / "first.jpg")
    assert job_work.index(kennel, "cpu").message == "1 moved, 2 unchanged"
    page = visit(kennel)
    page.locator(".tile").first.focus()
    (kennel / "b.jpg").unlink()
    rescan(page)
    expect(page.locator(".job[role=status] p")).to_have_text("Indexing: 1 gone, 2 unchanged")
    expect(page.locator(".tile")).to_have_text(["c.jpg", "first.jpg"])
    expect(page.locator("#count")).to_have_text("2 images")
    rescan(page)
    expect(page.locator(".job[role=status] p")).to_have_text("Indexing: nothing new, 2 unchanged")


def test_a_list_that_was_loading_when_the_folder_changed_catches_up(visit, kennel):
    page = visit(kennel, "?view=reviewed")
    expect(page.get_by_role("heading", name="Nothing reviewed yet")).to_be_visible()
    waiting = hold_back(page, r"/api/images\?")
    page.get_by_role("link", name="Images").click()
    route = until(page, lambda: waiting).pop()
    old = route.fetch()
    save(marked(5), kennel / "d.jpg")
    index_without_models(kennel)
    expect(page.locator("#totals")).to_have_text("4 images.")
    route.fulfill(response=old)
    until(page, lambda: waiting).pop().continue_()
    expect(page.locator(".tile")).to_have_count(4)

    page.unroute_all()
    page.locator(".tile").first.focus()
    (kennel / "d.jpg").unlink()
    index_without_models(kennel)
    page.get_by_role("button", name="Refresh").click()
    expect(page.locator(".tile")).to_have_count(3)


def test_reviewed_images_that_have_moved_are_not_called_unreviewed(visit, kennel, job):
    review_box(kennel / "a.jpg", "dog", DOGS[0])
    (kennel / "sorted").mkdir()
    (kennel / "a.jpg").rename(kennel / "sorted" / "a.jpg")
    page = visit(kennel, "?view=reviewed")
    expect(page.locator("#state")).to_contain_text("1 reviewed image has moved")
    page.locator("#state").get_by_role("button", name="Look for new files").click()
    expect(page.locator(".tile")).to_contain_text(["1 box"])


def test_each_word_of_without_counts_and_the_nearest_images_are_for_one_search(visit, kennel):
    page = visit(kennel, "?q=dog")
    with page.expect_request(re.compile("exclude")) as asked:
        page.get_by_label("Without").fill("laptop, person")
        keys(page, "Enter")
    assert parse_qs(urlsplit(asked.value.url).query)["exclude"] == ["laptop", "person"]
    search(page, "zebra")
    page.get_by_role("button", name="Show the nearest images").click()
    expect(page.locator("#count")).to_have_text("No match; the 3 nearest images")
    search(page, "giraffe")
    expect(page.get_by_role("heading", name="No match")).to_be_visible()


def test_no_match_names_each_of_its_causes(visit, kennel):
    save(marked(5), kennel / "cats" / "d.jpg")
    [example, *_] = ids_by_name(Browser(index_without_models(kennel), device="cpu")).values()
    save(marked(6), kennel / "new.png")
    page = visit(kennel, f"?q=dog&like={example}&within=cats&since=2022-01-01&until=2020-01-01")
    causes = ["1 file is not indexed yet", "Only the subfolder “cats”", "is after “To”", "also look like the example"]
    expect(page.locator("#state p")).to_contain_text(causes)
    for cure in ("Swap the dates", "Clear the dates", "Include all folders", "Drop the example"):
        page.get_by_role("button", name=cure).click()
    expect(page.locator("#count")).to_contain_text("4 matches")


def test_a_job_shows_in_every_tab_stays_in_sight_and_names_the_files_that_failed(visit, kennel, job):
    (kennel / "broken.jpg").write_text("words")
    page = visit(kennel, viewport=(400, 400))
    other = second_tab(page, told=True)
    job.go.clear()
    rescan(page)
    other.locator(".tile").last.scroll_into_view_if_needed()
    expect(other.locator(".job")).to_contain_text("Reading: 1 of 4")
    expect(other.locator(".job")).to_be_in_viewport(ratio=1)
    open_image(other, "c.jpg").get_by_role("button", name="Stop").click(trial=True)
    job.go.set()
    expect(other.get_by_role("list", name="Files that failed")).to_have_text(re.compile("^broken.jpg: .*not a JPEG"))


def test_a_job_does_not_outlive_its_server_and_the_right_token_is_not_called_wrong(visit, kennel, job):
    job.go.clear()
    with served(Browser(kennel, device="cpu"), Access(token=TOKEN), update=True) as url:
        page = visit(url, f"?token={TOKEN}")
        expect(page.get_by_role("progressbar", name="Indexing")).to_be_visible()
        page.context.set_offline(True)  # or the page might see the job being stopped, as it would not after a crash
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_contain_text("does not answer")
    expect(page.locator(".job")).to_have_count(0)

    port, field = urlsplit(url).port, page.get_by_role("textbox", name="Token")
    with served(Browser(kennel, device="cpu"), Access(token=TOKEN), port=port):
        field.fill("wrong")
        keys(page, "Enter")
        expect(page.locator("#sign-in-error")).to_contain_text("not accepted")
    field.fill(TOKEN)
    keys(page, "Enter")
    expect(page.locator("#sign-in-error")).to_contain_text("does not answer")
    with served(Browser(kennel, device="cpu"), Access(token=TOKEN), port=port):
        keys(page, "Enter")
        expect(page.locator("#problems")).to_contain_text("Indexing was cut short")
        expect(page.locator("#offline")).to_be_hidden()


def test_subfolders_dropped_folders_and_blank_statements_get_true_messages(visit, kennel):
    save(marked(5), kennel / "trip " / "d.jpg")
    page = visit(index_without_models(kennel))
    page.get_by_role("combobox", name="Folder").select_option("trip ")
    expect(page.locator(".tile")).to_have_text(["d.jpg"])
    (kennel / "trip ").rename(kennel / "holiday")
    search(page, "dog")
    expect(page.locator("#state")).to_contain_text("The subfolder 'trip ' is not there any more")
    page.get_by_role("button", name="Include all folders").click()
    expect(page.locator("#count")).to_contain_text("3 matches")  # a drop is lost if the list is redrawn under it

    drop = {"x": 500, "y": 300, "data": {"items": [], "files": [str(kennel / "holiday")], "dragOperationsMask": 1}}
    session = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, **drop})
    expect(page.locator("#problems")).to_contain_text("“holiday” is a folder")

    open_image(page, "a.jpg").get_by_text("Interpret an advertisement").click()
    page.get_by_label("Statements").fill(" \n ")
    page.get_by_role("button", name="Rank").click()
    expect(page.locator("#interpreted")).to_have_text("Type at least one statement first.")


def test_a_search_of_a_folder_that_is_not_indexed_says_so_in_the_pages_words(visit, home, tmp_path):
    page = visit(save(marked(), tmp_path / "photos" / "a.jpg").parent, "?q=dog")
    expect(page.locator("#state p")).to_have_text(["1 file is not indexed yet.", "The folder has not been indexed yet"])


def test_a_result_says_which_words_matched_and_copies_are_folded_into_it(visit, kennel, monkeypatch):
    shutil.copy(kennel / "a.jpg", kennel / "copy.jpg")
    caption, sign = Reason("caption", f"Rex {MARKUP}", ("Rex",)), Reason("text", "REX CAFE", ("REX",), FRISBEE)
    hits = [
        Hit(kennel / "a.jpg", 0.9, (0, 0, 200, 300), None, matched=(caption,)),
        Hit(kennel / "b.jpg", 0.8, FRISBEE, None, matched=(sign,)),
        Hit(kennel / "copy.jpg", 0.7, DOGS[0], None),
    ]
    monkeypatch.setattr(Library, "search", lambda *_, **__: hits)
    page = visit(index_without_models(kennel), "?q=rex")
    tiles = page.locator(".tile")
    expect(page.locator("#count")).to_have_text("2 matches, best first; 1 copy folded in")
    expect(tiles.locator(".match")).to_have_text([f"Caption Rex {MARKUP}", "Text REX CAFE"])
    expect(tiles.locator("mark")).to_have_text(["Rex", "REX"])
    expect(tiles.first.locator(".box")).to_have_count(0)
    printed = share(tiles.last.locator(".box"), tiles.last.locator("img"))
    assert printed * (200, 300, 200, 300) == pytest.approx(FRISBEE, abs=2)
    expect(tiles.first).to_contain_text("+1 copy")
    open_image(open_image(page, "a.jpg"), "copy.jpg")


@pytest.mark.parametrize("viewport", [(380, 700), (1366, 650), (320, 568)])
def test_an_answer_lands_on_the_screen_and_no_control_is_cut_off(visit, kennel, monkeypatch, viewport):
    monkeypatch.setattr("foveal.web.images.ask", lambda *_, **__: Answer("three", 0.9, note="A long note. " * 8))
    cut_off = """[...document.querySelectorAll('button, input, select, nav a')]
        .filter((one) => one.checkVisibility() && one.getBoundingClientRect().right > innerWidth)
        .map((one) => one.outerHTML)"""
    page = open_image(visit(kennel, "?q=dog", viewport=viewport), "a.jpg")
    assert page.evaluate(cut_off) == []
    keys(page, "q")
    page.keyboard.type("How many?\n")
    expect(page.locator("#answered")).to_contain_text("three")
    expect(page.locator("#answered")).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize("dark", [False, True])
def test_highlighted_words_can_be_read(visit, kennel, dark):
    page = open_image(visit(kennel, dark=dark), "a.jpg")
    keys(page, "p")
    page.keyboard.type("the frisbee\n")
    colours = page.locator(".word").last.evaluate("""(word) => ['color', 'backgroundColor'].map((name) => {
        const canvas = new OffscreenCanvas(1, 1).getContext('2d');
        const layers = [getComputedStyle(viewer).backgroundColor, getComputedStyle(word)[name]];
        for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
        return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3);
    })""")
    darker, lighter = sorted(((np.array(colours) / 255 + 0.055) / 1.055) ** 2.4 @ (0.2126, 0.7152, 0.0722))
    assert (lighter + 0.05) / (darker + 0.05) >= 4.5  # WCAG's least contrast for text
