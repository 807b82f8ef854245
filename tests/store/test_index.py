import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.perception.pipeline import Pipeline
from foveal.store.database import NewScene, Store
from foveal.store.gallery import exact_gallery
from foveal.store.index import VectorIndex, drop_indexes, index_folder
from foveal.store.members import members
from foveal.store.records import FileRecord, PackedScene

from support.synthetic import random_scene


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def add(store, seeds, pipeline=1):
    scenes = [random_scene(np.random.default_rng(seed), seed % 4) for seed in seeds]
    store.save(
        pipeline,
        [],
        [NewScene(b"%d" % seed, False, PackedScene.of(s)) for seed, s in zip(seeds, scenes, strict=True)],
    )
    return scenes


def indexed(store):
    scenes = VectorIndex(store, 1, ["dog", "cat"], 768).current()
    return scenes.gallery(np.arange(len(scenes.scene_ids)))


def test_exact_products_equal_the_float_ones(store):
    scenes = add(store, range(8))
    gallery = exact_gallery(store.packed_scenes(range(1, 9)), ["dog", "cat"])
    wholes, regions = gallery.similarities(scenes[0].vector, 2 * scenes[3].features[1])
    assert wholes == pytest.approx([scene.vector @ scenes[0].vector for scene in scenes], abs=2e-3)
    for row, scene in zip(regions, scenes, strict=True):
        assert row[: len(scene)] == pytest.approx(2 * scene.features @ scenes[3].features[1], abs=4e-3)
        assert np.isneginf(row[len(scene) :]).all()
    assert gallery.classes[3].tolist() == [1, -1, -1]


def test_estimates_follow_the_exact_products(store):
    scenes = add(store, range(200))
    add(store, [1000], pipeline=2)
    estimated, exact = indexed(store), exact_gallery(store.packed_scenes(range(1, 201)), ["dog", "cat"])
    assert np.array_equal(estimated.scene_ids, exact.scene_ids) and np.array_equal(estimated.classes, exact.classes)
    assert estimated.confidences == pytest.approx(exact.confidences, abs=1e-3)
    query = scenes[50].vector, scenes[7].features[2]
    for guess, truth in zip(estimated.similarities(*query), exact.similarities(*query), strict=True):
        real = np.isfinite(truth)
        assert guess.argmax() == truth.argmax() and np.abs(guess[real] - truth[real]).mean() < 0.04


def test_whole_images_and_classes_are_exact(store):
    scenes = add(store, range(50))
    index = VectorIndex(store, 1, ["dog", "cat"], 768).current()
    exact = exact_gallery(store.packed_scenes(range(1, 51)), ["dog", "cat"])
    assert index.whole_products(scenes[4].vector) == pytest.approx(exact.whole_products(scenes[4].vector), abs=1e-4)
    for place in (0, 1):
        best = np.where(exact.classes == place, exact.confidences, 0).max(axis=1)
        assert index.confidences(place) == pytest.approx(best, abs=1e-3)
    some = np.array([3, 4, 22])
    assert np.array_equal(index.gallery(some).classes, exact.classes[some])


@given(
    st.lists(
        st.tuples(st.sampled_from(["put", "quick", "gone", "back", "forget"]), st.integers(0, 5), st.integers(0, 3))
    )
)
def test_kept_members_equal_fresh_ones_after_any_changes(tmp_path_factory, steps):
    store, folder = Store(tmp_path_factory.mktemp("store")), Path("/photos/0")
    pipeline, packed = store.pipeline_id(Pipeline()), PackedScene.of(random_scene(np.random.default_rng(0), 0, width=8))
    with patch.multiple("foveal.store.members", KEEP_FROM=-1, KEEP_EVERY=3):
        for action, number, content in steps:
            path, key = f"/photos/{number % 2}/{number}.jpg", b"%d" % content
            if action in ("put", "quick"):
                new = NewScene(key, action == "quick", packed)
                store.save(pipeline, [FileRecord(path, store.path.stat(), key)], [new])
            elif action == "forget":
                store.forget([path], [])
                store.query("DELETE FROM changes WHERE id < ?", [store.last_change() - content])  # as old entries go
            else:
                store.set_missing([path], action == "gone")
            fresh = [file.scene_id for file in store.listing(folder, Pipeline()) if file.scene_id and not file.missing]
            assert sorted(members(store, pipeline, folder)) == sorted(fresh)


@pytest.mark.parametrize("part", ["regions", "wholes", "scenes"])
def test_the_index_is_extended_and_survives_a_cut_or_its_loss(store, part):
    query = add(store, range(10))[2].vector
    indexed(store)
    [rows] = index_folder(store).glob(f"*.{part}")
    first = rows.read_bytes()
    add(store, range(10, 20))
    expected = indexed(store).similarities(query, query)
    whole = rows.read_bytes()
    assert whole.startswith(first) and len(whole) > len(first)
    for damaged in (whole[:-1], whole[:-150], whole[:333], whole + bytes(500), b""):
        rows.write_bytes(damaged)
        assert indexed(store).similarities(query, query)[0] == pytest.approx(expected[0], abs=1e-2)
        assert rows.stat().st_size >= len(whole)
    drop_indexes(store)
    assert indexed(store).scene_ids.tolist() == list(range(1, 21))


@pytest.mark.parametrize("since", [range(0), range(20, 27)])
def test_the_index_is_made_again_for_a_store_that_is_put_back_from_a_backup(store, tmp_path, since):
    scenes = add(store, range(5))
    store.query("VACUUM INTO ?", [str(tmp_path / "backup")])
    add(store, range(5, 10))
    indexed(store)
    with closing(sqlite3.connect(tmp_path / "backup")) as backup, closing(sqlite3.connect(store.path)) as live:
        backup.backup(live)
    scenes += add(store, since)
    found = indexed(store).whole_products(scenes[-1].vector)
    assert found == pytest.approx([scene.vector @ scenes[-1].vector for scene in scenes], abs=2e-3)


def test_scenes_and_files_are_read_in_bulk(store):
    [scene], paths = (
        add(store, [3], store.pipeline_id(Pipeline())),
        ["/photos/a.jpg", "/photos/b.jpg", "/photos2/a.jpg"],
    )
    store.save(1, [FileRecord(path, store.path.stat(), b"3") for path in paths], [])
    files = store.files_of([1, 2], Path("/photos"))
    assert [[file.path for file in files[scene_id]] for scene_id in (1, 2)] == [paths[:2], []]
    assert store.listing(Path("/photos"), Pipeline(), after=paths[0], limit=5) == files[1][1:]
    [bare] = store.scenes([1, 2], vectors=False).values()
    assert np.array_equal(bare.boxes, scene.boxes) and bare.features.shape == (3, 0)


def test_the_index_is_mended_without_cutting_or_deleting_a_mapped_file(store, monkeypatch):
    """Windows refuses both."""
    add(store, range(5))
    held = VectorIndex(store, 1, ["dog", "cat"], 768).current()
    before = held.parts.wholes.copy()
    [rows] = index_folder(store).glob("*.scenes")
    with rows.open("ab") as file:
        file.write(bytes(5000))
    size = rows.stat().st_size
    add(store, [5])
    assert len(indexed(store).scene_ids) == 6 and rows.stat().st_size == size

    def unlink(path, missing_ok=False):
        if path.exists():
            raise PermissionError(path)

    monkeypatch.setattr(Path, "unlink", unlink)
    with patch.object(VectorIndex, "_fits_store", return_value=False):
        indexed(store)
    assert indexed(store).scene_ids.tolist() == list(range(1, 7)) and len([*rows.parent.glob("*.scenes")]) == 2
    assert np.array_equal(held.parts.wholes, before)
