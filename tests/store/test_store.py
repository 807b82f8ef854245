"""Keeping a folder and the store in step. A stand-in for the models counts the images that they would see."""

import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import foveal
from foveal.knowledge.index import Sources
from foveal.perception import trained
from foveal.perception.extractor import RegionExtractor
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime import Graph
from foveal.store import ingest
from foveal.store.cache import ArrayCache
from foveal.store.database import Store, open_store
from foveal.store.features import FeatureStore, get_feature_store
from foveal.store.history import History
from foveal.store.records import PackedScene
from foveal.training.run import read_run

from support import RELEASED
from support.stand_ins import scene_of
from support.synthetic import random_scene

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


def put(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)).save(path)
    return path


def fill(folder, count):
    return [put(folder / f"{index}.png", index) for index in range(count)]


def counts(report):
    return report.added, report.unchanged, report.missing, len(report.failed)


def test_bad_files_are_listed_and_their_neighbours_keep_their_own_vectors(folder, seen, samples):
    good = [put(folder / "a.jpg", 0), put(folder / "e.jpg", 1)]
    whole = samples["rocket"].read_bytes()
    (folder / "b.jpg").write_bytes(whole[: len(whole) // 2])
    (folder / "c.jpg").touch()
    (folder / "d.jpg").write_text("hello")
    library = foveal.Library(folder)
    causes = {failure.path.name: failure.cause for failure in library.update().failed}
    assert "truncated" in causes["b.jpg"] and "empty" in causes["c.jpg"] and "not a JPEG" in causes["d.jpg"]
    for path in good:
        assert foveal.scene(path).vector @ scene_of(Image.open(path)).vector > 0.999
    assert len(foveal.status(folder).folders[0].failed) == 3
    assert counts(library.refresh()) == (0, 2, 0, 0)
    put(folder / "c.jpg", 2)
    assert counts(library.update()) == (1, 2, 0, 2)
    assert len(seen) == 3


def test_links_and_unreadable_folders(folder, tmp_path, seen, caplog, monkeypatch):
    put(folder / "real" / "a.png", 0)
    put(folder / "locked" / "b.png", 1)
    put(tmp_path / "elsewhere" / "c.png", 2)
    for name, target in {"dead.jpg": "nowhere", "loop": ".", "alias": "real", "out": "../elsewhere"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.jpg")
    scandir = os.scandir

    def refusing(path):  # permissions would not stop root
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert counts(foveal.Library(folder).update()) == (2, 0, 0, 0)
    stored = [os.path.relpath(file.path, folder) for file in open_store().listing(folder, Pipeline())]
    assert stored == ["out/c.png", "real/a.png"]
    assert "dead.jpg: the link leads nowhere" in caplog.text and "locked: Permission denied" in caplog.text


def test_same_stems_are_different_images(folder, seen):
    for seed, name in enumerate(["a/1.jpg", "b/1.jpg", "a/1.png", "a/2.JPG"]):
        put(folder / name, seed)
    assert counts(foveal.Library(folder).update()) == (4, 0, 0, 0)
    assert foveal.status().scenes == 4


def test_a_folder_holds_neither_its_namesakes_nor_its_wildcards(tmp_path, seen):
    for seed, name in enumerate(["a_%", "a_%2", "ab", "a_%.x", "a_%0"]):
        foveal.Library(put(tmp_path / name / "1.png", seed).parent).update()
    assert [known.images for known in foveal.status().folders] == [1] * 5


def test_own_output_is_not_indexed(folder, seen, monkeypatch):
    monkeypatch.setenv("FOVEAL_HOME", str(folder / "store"))
    put(folder / "a.jpg", 0)
    put(folder / "store" / "x.png", 1)
    put(folder / "@eaDir" / "thumb.jpg", 2)
    (folder / "._a.jpg").write_bytes(b"\0\5\26\7")
    assert counts(foveal.Library(folder).update()) == (1, 0, 0, 0)
    assert counts(foveal.Library(folder).update()) == (0, 1, 0, 0)


def test_moves_and_copies_run_no_model(folder, tmp_path, seen, monkeypatch):
    fill(folder / "old", 3)
    foveal.Library(folder).update()
    (folder / "old").rename(folder / "new")
    with monkeypatch.context() as patch:
        patch.setattr("foveal.store.ingest.read_file", None)  # a renamed folder's files are not even read
        assert counts(foveal.Library(folder).update()) == (3, 0, 3, 0)
    shutil.copytree(folder, tmp_path / "copy")
    assert counts(foveal.Library(tmp_path / "copy").update()) == (3, 0, 0, 0)
    assert len(seen) == 3
    assert foveal.prune() == foveal.tasks.maintenance.PruneReport(files=3, scenes=0)


def test_an_unplugged_drive_loses_nothing_until_a_prune(folder, tmp_path, seen):
    fill(folder, 3)
    library = foveal.Library(folder)
    library.update()
    folder.rename(tmp_path / "away")
    folder.mkdir()
    assert counts(library.update()) == (0, 0, 3, 0)
    assert foveal.status(folder).folders[0].images == 0
    folder.rmdir()
    (tmp_path / "away").rename(folder)
    assert counts(library.update()) == (0, 3, 0, 0)
    assert len(seen) == foveal.status(folder).folders[0].images == 3
    (folder / "0.png").unlink()
    assert foveal.prune(tmp_path / "another").files == 0
    assert (foveal.prune(folder).scenes, foveal.status().scenes) == (1, 2)


def test_a_drive_that_is_unplugged_during_an_update_leaves_no_file_marked_as_bad(folder, tmp_path, seen, monkeypatch):
    fill(folder, 3)
    library, read = foveal.Library(folder), ingest.read_file
    library.update(quick=True)
    put(folder / "new.png", 9)

    def unplugged(path):
        with suppress(FileNotFoundError):
            folder.rename(tmp_path / "away")
        return read(path)

    with monkeypatch.context() as patch:
        patch.setattr(ingest, "read_file", unplugged)
        assert counts(library.update()) == (0, 0, 0, 4)
    (tmp_path / "away").rename(folder)
    assert foveal.status(folder).folders[0].images == 3
    assert counts(library.refresh()) == (1, 3, 0, 0)


@pytest.mark.parametrize("where", ["moved", "above/moved"])
def test_a_moved_folder_keeps_its_models_and_another_in_its_place_does_not(folder, tmp_path, seen, where):
    fill(folder, 3)
    foveal.Library(folder, detail=True).update(quick=True)
    foveal.Library(fill(tmp_path / "above", 1)[0].parent).update()
    moved = folder.rename(tmp_path / where)
    assert counts(foveal.Library(moved).refresh()) == (3, 0, 0, 0) and len(seen) == 4
    other = put(tmp_path / "other" / "0.png", 9).parent
    foveal.Library(other).refresh()
    assert [foveal.status(each).folders[0].pipeline.detail for each in (moved, other)] == [True, False]


def has_detail(folder):
    foveal.Library(folder).refresh()
    return foveal.status(folder).folders[0].pipeline.detail


def test_a_folder_that_is_given_a_few_files_does_not_take_their_folders_options(folder, tmp_path, seen):
    fill(folder / "2024", 5)
    foveal.Library(folder).update()
    path = put(tmp_path / "inbox" / "new.png", 9)
    foveal.Library(path.parent, detail=True).update()
    path.rename(folder / "2024" / path.name)
    assert not has_detail(folder / "2024")


def test_a_moved_folder_is_known_from_a_subfolder_and_after_its_first_files_were_deleted(folder, tmp_path, seen):
    fill(folder / "a", 12), fill(folder / "b", 2)
    foveal.Library(folder, detail=True).update()
    shutil.rmtree(folder / "a")
    foveal.Library(folder).update()
    moved = folder.rename(tmp_path / "moved")
    assert has_detail(moved / "b") and has_detail(moved)


def test_options_that_are_changed_after_a_move_stay_changed(folder, tmp_path, seen):
    fill(folder, 3)
    foveal.Library(folder, detail=True).update()
    foveal.Library(put(tmp_path / "above" / "a.png", 9).parent).update()
    moved = folder.rename(tmp_path / "above" / "moved")
    foveal.Library(moved, detail=False).update()
    assert not has_detail(moved) and not has_detail(moved.rename(tmp_path / "again"))


def test_an_unplugged_folder_keeps_its_options_when_a_copy_is_indexed(folder, tmp_path, seen):
    fill(folder, 3)
    foveal.Library(folder, detail=True).update()
    time.sleep(0.02)  # file times tick slowly
    copy, away = shutil.copytree(folder, tmp_path / "copy"), folder.rename(tmp_path / "away")
    assert has_detail(copy) and has_detail(away.rename(folder))


def test_a_first_index_with_other_options_is_the_folders_even_if_it_is_stopped(folder, seen, monkeypatch):
    fill(folder, 3)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(ingest, "read_file", None)
        foveal.Library(folder, detail=True).update()
    assert foveal.status(folder).folders[0].pipeline.detail


def test_reading_stored_scenes_changes_nothing(folder, seen):
    paths = fill(folder, 3)
    foveal.Library(folder).update()
    before = open_store().revision()
    assert len(get_feature_store().scenes(paths)) == 3 and open_store().revision() == before


def test_a_file_that_changes_as_it_is_read_gets_no_other_pictures_scene(folder, seen, monkeypatch):
    [path], content_of = fill(folder, 1), Store.content_of
    monkeypatch.setattr(Store, "content_of", lambda *arguments: (content_of(*arguments), put(path, 9))[0])
    with pytest.raises(foveal.ImageError, match="changed while"):
        foveal.scene(path)
    assert seen == []


def test_a_folder_that_has_gone_or_been_emptied_is_pruned_only_by_name(folder, tmp_path, seen):
    for each in (folder, emptied := tmp_path / "emptied"):
        [path] = fill(each, 1)
        foveal.Library(each).update()
    path.unlink()
    shutil.rmtree(folder)
    assert [known.present for known in foveal.status().folders] == [True, False]
    (inbox := tmp_path / "inbox").mkdir()
    foveal.Library(inbox, detail=True).update()
    assert (foveal.prune().files, foveal.prune(tmp_path).unreachable) == (0, (emptied, folder))
    assert foveal.prune(folder).files == foveal.prune(emptied).files == 1
    assert [known.path for known in foveal.status().folders] == [inbox]


@pytest.fixture
def no_trained_boxes(monkeypatch):
    monkeypatch.setattr(RegionExtractor, "add_trained", lambda self, scene, read, streams=1: scene)


@pytest.mark.usefixtures("no_trained_boxes")
@pytest.mark.parametrize("drive", ["gone", "empty mount point", "another drive", "mounted inside", "linked inside"])
def test_pruning_leaves_an_unplugged_drive_its_scenes_and_its_detector(folder, tmp_path, seen, models, cli, drive):
    place = folder / "drive" if "inside" in drive else folder
    real = tmp_path / "target" if drive == "linked inside" else place
    fill(real / "2024", 2), put(folder / "own.png", 7)
    if drive == "linked inside":
        place.symlink_to(real)
    run = shutil.copytree(RELEASED / "run-1-faster-rcnn", tmp_path / "run")
    foveal.Library(folder, detector=str(run)).update()
    for file in (copy := trained.kept_folder(trained.run_digest(run))).iterdir():
        os.utime(file, (0, 0))
    real.rename(tmp_path / "away")
    if drive in ("empty mount point", "mounted inside"):
        place.mkdir()
    elif drive == "another drive":
        put(place / "other.png", 9)
    for _ in range(2):
        assert f"may be on an unplugged drive: {place};" in cli("prune").stderr
    assert foveal.status().scenes == 6 and copy.exists()  # with the detector's boxes, and without
    assert foveal.prune(place).scenes == (4 if "inside" in drive else 6)


def test_pruning_forgets_a_deleted_subfolder_and_the_old_name_of_a_renamed_folder(folder, tmp_path, seen):
    fill(folder / "sub", 2), put(folder / "a.png", 9)
    foveal.Library(folder).update()
    shutil.rmtree(folder / "sub")
    assert foveal.prune() == foveal.tasks.maintenance.PruneReport(files=2, scenes=2)
    foveal.Library(folder.rename(tmp_path / "renamed")).update()
    assert foveal.prune().files == 1 and [known.path.name for known in foveal.status().folders] == ["renamed"]


def test_a_file_that_is_no_image_is_never_missing(folder, seen):
    (folder / "a.xmp").write_text("<x/>")
    with pytest.raises(foveal.ImageError):
        foveal.set_caption(folder / "a.xmp", "Words")
    assert counts(foveal.Library(folder).update()) == (0, 0, 0, 0)


def test_pruning_one_folder_keeps_the_scenes_of_an_unplugged_other(folder, tmp_path, seen):
    fill(folder, 2)
    foveal.Library(folder).update()
    folder.rename(tmp_path / "away")
    foveal.Library(put(tmp_path / "here" / "a.png", 9).parent).update()
    assert (foveal.prune(tmp_path / "here").scenes, foveal.status().scenes) == (0, 3)


def test_a_rewrite_is_noticed_even_with_the_same_size_and_time(folder, seen):
    path = put(folder / "a.bmp", 0)
    foveal.Library(folder).update()
    before = path.stat()
    time.sleep(0.02)  # file times tick slowly
    put(path, 1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert counts(foveal.Library(folder).update()) == (1, 0, 0, 0)
    assert foveal.scene(path).vector @ scene_of(Image.open(path)).vector > 0.999


def test_quick_comes_first_and_regions_later(folder, seen):
    fill(folder, 2)
    library = foveal.Library(folder)
    library.update(quick=True)
    put(folder / "new.png", 7)
    assert counts(library.refresh()) == (1, 2, 0, 0)
    assert foveal.status(folder).folders[0].without_regions == 3
    assert counts(library.update()) == (3, 0, 0, 0)
    assert counts(library.update(quick=True)) == (0, 3, 0, 0)
    assert (foveal.status(folder).folders[0].without_regions, foveal.status().scenes) == (0, 3)


def test_a_subfolder_shares_its_parents_index(folder, seen):
    fill(folder / "sub", 2)
    foveal.Library(folder, detail=True).update()
    assert counts(foveal.Library(folder / "sub").update()) == (0, 2, 0, 0)
    assert foveal.status(folder / "sub").folders[0].pipeline.detail
    foveal.Library(folder, detail=False).update()
    assert not foveal.status(folder / "sub").folders[0].pipeline.detail


def test_a_full_disk_loses_nothing_that_was_stored(folder, seen):
    fill(folder, 3)
    library, store = foveal.Library(folder), open_store()
    library.update()
    fill(folder, 9)
    store.query("PRAGMA max_page_count = 1")  # no growth beyond the present size
    with pytest.raises(foveal.FovealError, match="disk is full"):
        library.update()
    assert store.query("PRAGMA integrity_check") == [("ok",)] and foveal.status().scenes == 3
    store.query("PRAGMA max_page_count = 100000")
    library.update()
    assert foveal.status(folder).folders[0].images == 9


SLOW_UPDATE = """
import sys, time
import numpy as np
from support.synthetic import random_scene
import foveal
from foveal.perception.extractor import RegionExtractor
from foveal.store import ingest

def extract(self, pictures, regions, streams):
    time.sleep(float(sys.argv[2]))
    return [(random_scene(np.random.default_rng(0), 24), None) for _ in pictures]

RegionExtractor.extract, RegionExtractor.prepare, ingest.COMMIT_SECONDS = extract, lambda *_: None, 0
foveal.Library(sys.argv[1]).update()
"""


def start_update(folder, delay):
    return subprocess.Popen([sys.executable, "-c", SLOW_UPDATE, folder, str(delay)])


def test_two_updates_at_once_on_a_new_store(folder, home):
    fill(folder, 60)
    assert [update.wait() for update in [start_update(folder, 0.01), start_update(folder, 0.01)]] == [0, 0]
    assert not (home / "store.sqlite-wal").exists()  # so a copy of the one file is a whole backup
    assert foveal.status().scenes == foveal.status().folders[0].images == 60


def test_threads_share_one_library(folder, seen):
    fill(folder, 30)
    library = foveal.Library(folder)
    with ThreadPoolExecutor(3) as pool:
        assert all(not report.failed for report in pool.map(lambda _: library.update(), range(3)))
    assert foveal.status().scenes == 30


def test_a_scene_with_every_region_takes_under_26_kilobytes(folder, seen, monkeypatch):
    monkeypatch.setattr("foveal.store.view.EXACT_LIMIT", 10)  # so that the vector index is counted
    monkeypatch.setattr("foveal.store.features.FeatureStore.class_names", ("cat",))
    monkeypatch.setattr(RegionExtractor, "encoder", type("Encoder", (), {"width": 768}), raising=False)
    sizes = []
    for count in (50, 250):
        for index in range(count - 50 if sizes else 50):
            put(folder / f"{count}-{index}.png", [count, index])
        foveal.Library(folder).update()
        sizes.append(foveal.status().store_bytes)
    assert 20_000 < (sizes[1] - sizes[0]) / 200 < 26 * 1024


def test_packing_keeps_a_scene():
    scene = random_scene(np.random.default_rng(0), 5)
    back = PackedScene.of(scene).unpack()
    assert (back.size_wh, back.labels) == (scene.size_wh, scene.labels)
    assert np.array_equal(back.boxes, scene.boxes) and np.array_equal(back.scores, scene.scores)
    assert (back.features * scene.features).sum(axis=1).min() > 0.9999


def test_a_newer_or_damaged_store_is_refused_and_left_alone(tmp_path):
    Store(tmp_path).query("PRAGMA user_version = 99")
    with pytest.raises(foveal.FovealError, match="format 99, from a newer Foveal"):
        Store(tmp_path)
    assert sqlite3.connect(tmp_path / "store.sqlite").execute("PRAGMA user_version").fetchone() == (99,)
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "store.sqlite").write_text("these are somebody's notes, and no database")
    with pytest.raises(foveal.FovealError, match="not a database"):
        Store(tmp_path / "other")


def test_the_cache_drops_its_oldest_arrays(tmp_path, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE_GB", "0.0002")
    cache = ArrayCache(tmp_path)
    for index in range(30):
        cache.put({(index,): np.full(10_000, index, np.float32)})
    assert cache.get((0,)) is None and cache.get((29,))[0] == 29
    assert 5 <= sum(cache.get((index,)) is not None for index in range(30)) <= 10


@pytest.mark.parametrize("setting", ["lots", "nan", "-1"])
def test_a_bad_cache_limit_is_refused(tmp_path, monkeypatch, setting):
    monkeypatch.setenv("FOVEAL_CACHE_GB", setting)
    with pytest.raises(foveal.InputError, match="must be a number, at least 0"):
        ArrayCache(tmp_path)


def converted(folder, **days):
    """A converted model of one byte a file, each last used so many days ago."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, age in days.items():
        file = folder / (f"{name}.xml" if name == "model" else f"{name}.blob")
        file.write_text("x")
        os.utime(file, (time.time() - age * 86400, 0))
    return folder


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"


def test_pruning_deletes_only_the_converted_models_that_nothing_uses(folder, seen, models, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(models / "no checkpoints"))
    monkeypatch.setattr("foveal.perception.hub._download", None)
    graphs = {detail: Graph("tower", "builder", (detail,)) for detail in (False, True)}
    monkeypatch.setattr(RegionExtractor, "graphs", lambda self, regions=True: [graphs[self.pipeline.detail]])
    fill(folder, 1)
    foveal.Library(folder, detail=True).update()
    default = converted(graphs[False].folder, model=99, first=99, latest=98)
    folders_own = converted(graphs[True].folder, model=99, first=2, latest=1)
    lately, busy, stale, killed = (Graph(title, "builder", ()).folder for title in "abcd")
    converted(lately, model=99, one=1), converted(stale, model=99, one=31)
    busy, killed = (converted(each.with_suffix(".partial"), model=99) for each in (busy, killed))
    with FileLock(busy.with_suffix(".lock")):
        assert foveal.prune().model_bytes == 4
    assert set(models.glob("*/")) == {default, folders_own, lately, busy}
    assert foveal.prune(cache=True).model_bytes == 4
    assert {file.name for file in models.glob("*/*")} == {"model.xml", "latest.blob"}
    assert set(models.glob("*/")) == {default, folders_own}


def test_pruning_leaves_the_models_of_another_cache_alone(models, tmp_path):
    theirs = converted(tmp_path / "theirs" / Graph("stale", "builder", ()).folder.name, model=99)
    models.parent.mkdir()
    models.symlink_to(theirs.parent)
    assert foveal.prune(cache=True).model_bytes == 0 and theirs.exists()


@pytest.mark.parametrize("place", ["cache/models/mine", "cache/knowledge", "home/index"])
def test_peoples_own_files_in_folders_that_share_foveals_names_are_left_alone(folder, seen, models, tmp_path, place):
    (tmp_path / place).mkdir(parents=True)
    (theirs := tmp_path / place / "mine.sqlite").touch()
    os.utime(theirs, (0, 0))
    (tmp_path / "facts.tsv").write_text("Rex\towner\tAda\n")
    Sources.open(facts=tmp_path / "facts.tsv")
    [path] = fill(folder, 1)
    foveal.Library(folder).update()
    path.unlink()
    assert foveal.prune(folder, cache=True).scenes == 1
    assert theirs.exists() and set(models.parent.glob("knowledge/*.sqlite")) <= {theirs}


@pytest.mark.weights
def test_pruning_keeps_all_that_a_download_converted(models, monkeypatch):
    monkeypatch.setattr(
        "foveal.perception.runtime.make_ready", lambda graphs, _: [converted(g.folder, model=99) for g in graphs]
    )
    foveal.download("cpu")
    assert len(list(models.iterdir())) >= 9 and foveal.prune(cache=True).model_bytes == 0


@pytest.mark.usefixtures("no_trained_boxes")
def test_pruning_deletes_a_detectors_copy_once_no_folder_and_no_run_needs_it(folder, tmp_path, seen, models):
    fill(folder, 1)
    copies = []
    for name in ("trained with", "replaced", "current"):
        run = shutil.copytree(RELEASED / "run-1-faster-rcnn", tmp_path / name)
        (run / "model.safetensors").write_text(name)
        foveal.Library(folder, detector=str(run)).update()
        copies.append(trained.kept_folder(trained.run_digest(run)))
    assert foveal.status(folder).folders[0].trained_classes == read_run(run).spec.labels != ()
    trained.hold(copies[0].name)
    assert foveal.prune(cache=True).model_bytes == 0  # an index with it may be under way
    for file in copies[0].parent.glob("*/*"):
        os.utime(file, (0, 0))
    assert foveal.prune().model_bytes > 0 and [copy.exists() for copy in copies] == [True, False, True]


@pytest.mark.weights
def test_crops_are_encoded_once_and_kept_on_disk_only_for_files(folder, models, monkeypatch):
    feature_store, boxes = get_feature_store("cpu"), [(0, 0, 9, 9), (4, 4, 16, 12)]
    vectors = iter(np.random.default_rng(0).random((4, 768), np.float32))
    monkeypatch.setattr(
        feature_store.extractor.encoder, "encode", lambda pixels: [(next(vectors), None) for _ in pixels]
    )
    for image, kept in ((Image.new("RGB", (16, 12)), 0), (put(folder / "a.png", 0), 1)):
        assert np.array_equal(first := feature_store.crops(image, boxes), feature_store.crops(image, boxes))
        assert feature_store.cache._database.query("SELECT count(*) FROM arrays") == [(kept,)]
    assert np.array_equal(FeatureStore(Pipeline(), "cpu").crops(image, boxes), first)
    assert feature_store.crops(folder / "unread.png", []).shape == (0, 768)


def test_index_and_status_commands(folder, seen, cli):
    fill(folder, 2)
    (folder / "bad\n[red].jpg").touch()
    done = cli("index", folder)
    assert (done.returncode, done.stdout) == (0, "2 added, 0 unchanged, 0 missing, 1 failed\n")
    assert "bad\\n[red].jpg: the file is empty" in done.stderr
    assert "2 images (0 without regions), 0 missing, 1 failed" in cli("status").stdout
    assert json.loads(cli("status", "--json").stdout)["folders"][0]["failed"][0]["path"] == str(
        folder / "bad\n[red].jpg"
    )
    assert cli("prune").stdout.startswith("forgot 0 files and 0 scenes")
    refused = cli("index", folder / "nowhere")
    assert refused.returncode == 2 and "nowhere is not a folder" in refused.stderr


@pytest.mark.skipif(not shutil.which("cp"), reason="a copy made by this process would drop its locks")
def test_a_copy_of_the_one_file_has_peoples_work_even_if_the_store_was_never_closed(folder, home, tmp_path):
    [path] = fill(folder, 1)
    for counts, work in [
        ((1, 0), lambda: foveal.set_caption(path, "Noise")),
        ((1, 1), lambda: foveal.review_box(path, "noise", (0, 0, 9, 9))),
    ]:
        work()
        (backup := tmp_path / f"backup {counts}").mkdir()
        subprocess.run(["cp", home / "store.sqlite", backup], check=True)
        assert History(Store(backup)).counts() == counts


def test_pruning_keeps_peoples_edits(folder, tmp_path, seen):
    [path] = fill(folder, 1)
    foveal.Library(folder).update()
    foveal.set_caption(path, "Noise")
    path.rename(tmp_path / "away.png")
    assert (foveal.prune(folder).scenes, foveal.status().edits, foveal.status().reviews) == (1, 1, 0)
    assert foveal.caption(tmp_path / "away.png").text == "Noise"
