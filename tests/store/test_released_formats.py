"""A store that a release has written must open, whole, in every later one. The files in formats/ are never changed."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from foveal.store.captions import CaptionTables
from foveal.store.database import Store
from foveal.store.history import History
from foveal.store.members import members
from foveal.store.reviews import Review
from foveal.store.sidecar_words import words_of
from foveal.store.tracking import Tracker
from foveal.store.words import WordIndex

from support import RELEASED
from support.synthetic import random_scene


def opened(version, folder):
    with closing(sqlite3.connect(folder / "store.sqlite")) as connection:
        connection.executescript((RELEASED / f"store-{version}.sql").read_text())
    return Store(folder)


@pytest.mark.parametrize("version", [1, 3])
def test_a_store_keeps_its_files_scenes_and_captions(tmp_path, version):
    store = opened(version, tmp_path)
    [folder] = store.folders()
    assert (folder.path, folder.pipeline.encoder) == (Path("/photos"), "google/siglip2-base-patch16-224")
    whole, gone, failed = store.listing(folder.path, folder.pipeline)
    assert (whole.stamp.size, gone.missing, gone.quick, failed.error) == (100, True, True, "the file is empty")

    scene = store.packed_scenes([whole.scene_id])[whole.scene_id].unpack()
    expected = random_scene(np.random.default_rng(0), 2, width=16)
    assert (scene.size_wh, scene.labels) == ((64, 48), ("cat", None))
    for part in ("vector", "boxes", "scores", "features"):
        assert getattr(scene, part) == pytest.approx(getattr(expected, part), abs=0.01)

    tables, path, content = CaptionTables(store), Path(whole.path), b"a" * 16
    assert tables.caption(content, "a captioner") == ("A cat.", 0.5)
    [seen] = Tracker(store).under(None)
    work = History(store).annotations(seen.file)
    assert (work.path, work.caption, work.captioned_at) == (path, "Mila on the sofa", "2027-01-02T09:00:00")
    assert [words[2:] for words in words_of(store, seen.file, path)] == [("alt text", "Mila on the sofa", "edit")]


def test_a_store_of_format_3_keeps_its_reviews_and_goes_on_logging_changes(tmp_path):
    store, path = opened(3, tmp_path), Path("/photos/a.jpg")
    work = History(store).annotations(Tracker(store).under(None)[0].file)
    cat, sofa = work.reviews
    assert cat == Review("cat", "accepted", (4, 6, 40, 30), (5.5, 6, 42, 30), 0.75, "2027-01-02T12:00:00+00:00", 1)
    assert (work.size_wh, History(store).counts()) == ((64, 48), (1, 2))
    assert (sofa.label, sofa.verdict, sofa.score) == ("sofa", "rejected", None)

    last = store.last_change()
    assert members(store, 1, path.parent).tolist() == [1]
    store.set_missing(["/photos/b.jpg"], False)
    assert (sorted(members(store, 1, path.parent)), store.last_change()) == ([1, 2], last + 1)


def test_a_store_of_format_9_keeps_its_pages_words_and_history(tmp_path):
    shutil.copy(RELEASED / "store-9.sqlite", tmp_path / "store.sqlite")
    store = Store(tmp_path)
    [folder] = store.folders()
    files = store.listing(folder.path, folder.pipeline)
    assert [file.path for file in files] == ["/photos/harbour.png", "/photos/scan.tif", "/photos/scan.tif#page=2"]
    assert [len(scene) for scene in store.scenes([file.scene_id for file in files]).values()] == [2, 2, 2]

    works = sorted((History(store).annotations(seen.file) for seen in Tracker(store).under(None)), key=lambda w: w.path)
    photo, page = works
    assert photo.caption == "Boats at Oban" and photo.is_complete("boat") and not photo.complete
    assert [(review.label, review.box) for review in photo.accepted] == [("boat", (5, 6, 42, 30))]
    assert [review.label for review in (*photo.rejected, *photo.proposals)] == ["buoy", "gull"]
    assert (page.path.name, page.complete, len(page.reviews)) == ("scan.tif#page=2", True, 0)
    assert "Boats at Oban" in str(WordIndex(store).words_of(["/photos/harbour.png"]))
