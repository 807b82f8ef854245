import io
import os
import shutil
from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from foveal import Caption, InputError, set_caption
from foveal.store import catalogue
from foveal.store.captions import CaptionTables
from foveal.store.database import open_store
from foveal.tasks import review
from foveal.tasks.caption import store_captions
from foveal.tasks.caption.stored import captioner_key, stored_caption
from foveal.tasks.search import Hit
from foveal.web import uploads
from foveal.web.browser import Browser, NotFound

from support import RELEASED
from support.serving import MARKUP, PATCH, ids_by_name, index_without_models, marked, red_box, save

RUN = RELEASED / "run-1-fineformer"
ODD = os.fsdecode(b"50% \xff")
DATES = {"a.jpg": "2021:05:02", "trip/b.jpg": "2020:01:01", "trip/day 1/c.jpg": "2021:05:01", "trip2/d.jpg": None}


@pytest.fixture
def browser(home, tmp_path):
    folder = tmp_path / "photos"
    for shade, name in enumerate([*DATES, f"{ODD}/{MARKUP}.jpg"]):
        save(marked(20 * shade), folder / name, taken=DATES.get(name) and f"{DATES[name]} 23:59:59")
    shutil.copy(folder / "a.jpg", folder / "copy.jpg")
    save(marked(5), tmp_path / "photos2" / "other.jpg")
    index_without_models(tmp_path / "photos2")
    return Browser(index_without_models(folder), runs=[RUN], device="cpu")


@pytest.fixture(params=[0, 10_000], ids=["by index", "by sorting"])
def either_plan(request, monkeypatch):
    monkeypatch.setattr(catalogue, "FEW", request.param)


def names(browser, *arguments, **options):
    """Every page's names, fetched one at a time."""
    found, cursor = [], None
    while True:
        page = browser.page(*arguments, cursor=cursor, limit=1, **options)
        found += [photo.name for photo in page.photos]
        if not (cursor := page.next):
            return found


def test_pages_hold_each_file_of_the_folder_once(browser):
    assert names(browser) == sorted([*DATES, "copy.jpg", f"{ODD}/{MARKUP}.jpg"])
    assert browser.overview().images == 6
    assert {name: browser.photo(key).name for name, key in ids_by_name(browser).items()} == {
        n: n for n in names(browser)
    }


def test_subfolders_are_chosen_by_what_is_listed(browser):
    top = browser.subfolders()
    assert [folder.name for folder in top] == [ODD, "trip", "trip2"]
    assert names(browser, within=top[0].within.encode().decode()) == [f"{ODD}/{MARKUP}.jpg"]
    assert names(browser, within="trip") == ["trip/b.jpg", "trip/day 1/c.jpg"]
    assert [folder.within for folder in browser.subfolders("trip")] == ["trip/day 1"]


@pytest.mark.parametrize("within", ["..", "../photos2", "trip/../..", "%2e%2e/photos2", "/", "tri", "a.jpg", "\0"])
def test_no_other_folder_can_be_chosen(browser, within):
    for name in (within, str(browser.folder.with_name("photos2"))):
        with pytest.raises(NotFound):
            browser.page(within=name)


def test_dates_include_both_days_and_order_by_time(browser, either_plan):
    assert names(browser, since=date(2021, 5, 1), until=date(2021, 5, 2)) == ["trip/day 1/c.jpg", "a.jpg", "copy.jpg"]
    assert names(browser, until=date(2021, 5, 1), within="trip") == ["trip/b.jpg", "trip/day 1/c.jpg"]
    assert names(browser, since=date(2021, 5, 3)) == []


def test_nothing_outside_the_folder_is_served(browser):
    elsewhere = browser.folder.with_name("photos2")
    [foreign] = ids_by_name(Browser(elsewhere, device="cpu")).values()
    (browser.folder / "link.jpg").symlink_to(elsewhere / "other.jpg")
    (browser.folder / "linked").symlink_to(elsewhere)
    index_without_models(browser.folder)
    assert (len(browser.page().photos), browser.page().outside) == (6, 2)
    with pytest.raises(NotFound):
        browser.picture(foreign)

    key = ids_by_name(browser)["trip/b.jpg"]
    browser.picture(key)
    (browser.folder / "trip/b.jpg").rename(elsewhere / "b.jpg")
    (browser.folder / "trip/b.jpg").symlink_to(elsewhere / "b.jpg")
    with pytest.raises(NotFound):
        browser.picture(key)


def test_work_on_a_file_that_has_moved_or_gone_never_lands_on_its_copy(browser):
    key, file = ids_by_name(browser)["trip/b.jpg"], browser.folder / "trip/b.jpg"
    shutil.copy(file, browser.folder / "0 copy.jpg")
    moved = file.rename(browser.folder / "moved.jpg")
    index_without_models(browser.folder)
    assert browser.file(key) == moved
    moved.unlink()
    with pytest.raises(NotFound):
        browser.file(key)


def test_an_id_follows_a_move_and_never_shows_other_pixels(browser):
    key = ids_by_name(browser)["trip/b.jpg"]
    moved = (browser.folder / "trip/b.jpg").rename(browser.folder / "moved.jpg")
    index_without_models(browser.folder)
    assert browser.file(key) == moved
    save(marked(99), moved)
    with pytest.raises(NotFound):
        browser.picture(key)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_upright_small_and_bare(home, tmp_path, orientation):
    file = save(marked().resize((800, 1200)), tmp_path / "photos" / "a.jpg", orientation, "2020:01:01 00:00:00")
    browser = Browser(index_without_models(file.parent), device="cpu")
    for photo in (*browser.page().photos, browser.upload(file.read_bytes())):
        picture = Image.open(io.BytesIO(browser.picture(photo.id)))
        assert (photo.size_wh, picture.size, dict(picture.getexif())) == ((800, 1200), (320, 480), {})
        assert red_box(picture) == pytest.approx(np.divide(PATCH, (200, 300) * 2), abs=0.01)


def test_the_least_confident_captions_come_first_until_they_are_saved(browser, either_plan):
    assert names(browser, "captions", model=RUN.name) == []
    store, scores = open_store(), {"a.jpg": 0.5, "trip/b.jpg": 0.9, "trip2/d.jpg": 0.1, "../photos2/other.jpg": 0}
    captions = {store.identify(browser.folder / name): (name, score) for name, score in scores.items()}
    CaptionTables(store).add_captions(captioner_key(RUN), captions)
    assert names(browser, "captions", model=RUN.name) == ["trip2/d.jpg", "a.jpg", "copy.jpg", "trip/b.jpg"]
    assert names(browser, "captions") == []
    assert names(browser, "captions", model=RUN.name, until=date(2020, 1, 1)) == ["trip/b.jpg"]

    first = browser.page("captions", model=RUN.name, limit=1)
    assert (first.photos[0].caption.text, first.photos[0].caption.score) == ("trip2/d.jpg", 0.1)
    set_caption(browser.folder / "trip2/d.jpg", "Checked.")
    assert browser.page("captions", model=RUN.name, cursor=first.next).photos[0].name == "a.jpg"
    assert "trip2/d.jpg" not in names(browser, "captions", model=RUN.name)


def test_a_trained_runs_captions_are_kept_for_checking(browser, monkeypatch):
    named = SimpleNamespace(captions=lambda paths: (Caption(path.name, 0.2) for path in paths))
    monkeypatch.setattr("foveal.tasks.caption.captioner_for", lambda *_, **__: named)
    set_caption(browser.folder / "trip/b.jpg", "Mine.")
    assert store_captions(browser.folder / "trip", RUN) == (2, [])
    set_caption(browser.folder / "trip/b.jpg", None)
    assert names(browser, "captions", model=RUN.name) == ["trip/day 1/c.jpg"]
    assert stored_caption(browser.folder / "trip/day 1/c.jpg", RUN) == Caption("c.jpg", 0.2)


def test_runs_go_by_name_and_task(browser, tmp_path):
    twin = shutil.copytree(RUN, tmp_path / RUN.name)
    both = Browser(browser.folder, runs=[RUN, twin, RUN], device="cpu")
    assert both.overview().runs == {"caption": [RUN.name, f"{RUN.name} (2)"]}
    assert both.run("caption", f"{RUN.name} (2)") == twin
    for task, name in (("ground", RUN.name), ("caption", str(RUN))):
        with pytest.raises(NotFound, match="--model"):
            both.run(task, name)


def test_uploads_are_bounded(browser, monkeypatch):
    data = (browser.folder / "a.jpg").read_bytes()
    monkeypatch.setattr(uploads, "HELD_BYTES", 3 * len(data))
    held = uploads.Uploads()
    keys = [held.add(data) for _ in range(4)]
    assert held.get(keys[0]) is None and held.get(keys[-1]) == (data, (200, 300))
    monkeypatch.setattr(uploads, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="megapixels"):
        held.add(data)


def test_no_listing_scans_or_sorts_the_whole_folder(browser, monkeypatch):
    """The work is counted in SQLite's own steps, among 20,000 files."""
    store, captioner = open_store(), captioner_key(RUN)
    (browser.folder / "z").mkdir()
    with store.transaction() as connection:
        connection.execute(
            "CREATE TEMP TABLE many AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)"
            " SELECT i, CAST(printf('%016d', i * 7919 % 20011) AS BLOB) AS key FROM n"
        )
        connection.execute(
            "INSERT INTO files SELECT CAST(printf('%s/z/%d.jpg', ?, i) AS BLOB), 0, 0, 0, 0, key, NULL, 0 FROM many",
            [str(browser.folder)],
        )
        connection.execute(
            "INSERT INTO scenes SELECT NULL, 1, key, 0, datetime(1e9 + 999 * i, 'unixepoch'), 1, 1, '[]', '', '', ''"
            " FROM many"
        )
        connection.execute(
            "INSERT OR IGNORE INTO file_words SELECT NULL, path, taken, '[]' FROM files JOIN scenes USING (content)"
        )
        connection.execute("DELETE FROM stale_words")
        connection.execute("INSERT INTO captions SELECT key, ?, 'A.', i / 2e4 FROM many", [captioner])
    steps = []
    monkeypatch.setattr(catalogue, "FEW", 100)
    connection.set_progress_handler(lambda: steps.append(1), 1000)
    for options in ({}, {"within": "z"}, {"since": date(2001, 1, 1)}, {"show": "captions", "model": RUN.name}):
        assert len(browser.page(cursor=browser.page(**options).next, **options).photos) == 60
    assert browser.page("reviewed").photos == ()
    assert len(browser.page(within="trip", since=date(2001, 1, 1)).photos) == 2
    assert browser.page("captions", model=RUN.name, within="trip").photos == ()
    assert browser.page("captions", model=RUN.name, until=date(2001, 9, 9)).photos
    assert len(browser.subfolders()) == 4
    assert len(steps) < 60


def test_a_result_that_a_deeper_search_ranks_higher_is_not_skipped(browser, monkeypatch):
    def search(query, k, **options):
        ranked = ["trip2/d.jpg"] * (k > 3) + ["a.jpg", "copy.jpg", "trip/b.jpg"]
        return [Hit(browser.folder / name, 0.9, PATCH, None) for name in ranked[:k]]

    monkeypatch.setattr(browser.library, "search", search)
    first = browser.search("red", limit=2)
    for _ in range(2):
        second = browser.search("red", cursor=int(first.next), limit=2)
        shown = [photo.name for photo in first.photos + second.photos]
        assert (shown, second.next) == (["a.jpg", "copy.jpg", "trip2/d.jpg", "trip/b.jpg"], None)


def test_work_is_exported_after_another_program_rewrites_the_file(browser, tmp_path):
    file = browser.folder / "trip2" / "d.jpg"
    set_caption(file, "Mine")
    review.review_box(file, "red", PATCH)
    old_id = ids_by_name(browser)["trip2/d.jpg"]
    save(marked(60), file, taken="2020:01:01 00:00:00")
    with pytest.raises(NotFound):
        browser.picture(old_id)
    assert "trip2/d.jpg" in browser.export_reviews("csv", tmp_path).read_text()
    assert "Mine" in browser.export_captions(tmp_path).read_text()
