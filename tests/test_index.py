import numpy as np
import pytest
from synthetic import random_scene

from foveal.store.database import NewScene, Store
from foveal.store.gallery import exact_gallery
from foveal.store.index import VectorIndex, drop_indexes, index_folder
from foveal.store.records import PackedScene


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def add(store, seeds, pipeline=1):
    scenes = [random_scene(np.random.default_rng(seed), seed % 4) for seed in seeds]
    store.save(
        pipeline,
        [],
        [NewScene(b"%d" % seed, False, None, PackedScene.of(s)) for seed, s in zip(seeds, scenes, strict=True)],
    )
    return scenes


def indexed(store):
    return VectorIndex(store, 1, ["dog", "cat"], 768).gallery()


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


def test_the_index_is_extended_and_survives_a_cut_or_its_loss(store):
    query = add(store, range(10))[2].vector
    indexed(store)
    [rows] = index_folder(store).glob("*.rows")
    first = rows.read_bytes()
    add(store, range(10, 20))
    expected = indexed(store).similarities(query, query)
    whole = rows.read_bytes()
    assert whole.startswith(first) and len(whole) > len(first)
    for damaged in (whole[:-1], whole[:-150], whole[:777], whole + bytes(500), b""):
        rows.write_bytes(damaged)
        assert indexed(store).similarities(query, query)[0] == pytest.approx(expected[0], abs=1e-2)
        assert rows.stat().st_size >= len(whole)
    drop_indexes(store)
    assert indexed(store).scene_ids.tolist() == list(range(1, 21))
