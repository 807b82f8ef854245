"""Indexing in worker processes, as a GPU does it, run here on the CPU."""

import os
import shutil

import pytest

import foveal
from foveal.perception.extractor import RegionExtractor
from foveal.perception.pipeline import Pipeline
from foveal.store import cluster, ingest
from foveal.store.database import open_store

from support.image_files import with_keyword
from support.serving import marked, save


def scenes_by_name(folder):
    store = open_store()
    files = [file for file in store.listing(folder, Pipeline()) if file.scene_id]
    return {os.path.basename(file.path): store.packed_scenes([file.scene_id])[file.scene_id].unpack() for file in files}


@pytest.mark.weights
def test_processes_give_what_threads_do(tmp_path, samples, monkeypatch):
    folder = tmp_path / "photos"
    folder.mkdir()
    for name in ("chelsea", "coffee"):
        shutil.copy(samples[name], folder / f"{name}.png")
    monkeypatch.setenv("FOVEAL_HOME", str(tmp_path / "threads"))
    foveal.Library(folder, device="cpu").update()
    expected = scenes_by_name(folder)

    monkeypatch.setenv("FOVEAL_HOME", str(tmp_path / "processes"))
    library = foveal.Library(folder, device="cpu")
    library.update(quick=True)
    (folder / "bad.jpg").write_text("hello")
    read_here, read = [], ingest.read_file
    monkeypatch.setattr(ingest, "read_file", lambda path: read_here.append(path) or read(path))
    monkeypatch.setattr(ingest, "gpu_processes", lambda device: 2)
    monkeypatch.setattr(ingest, "PROCESSES_FROM", 1)
    monkeypatch.setattr(ingest, "GPU_BATCH", 1)
    monkeypatch.setattr(RegionExtractor, "extract", None)  # only the workers can look now
    report = library.update()
    assert (report.added, [failure.path.name for failure in report.failed], read_here) == (2, ["bad.jpg"], [])
    scenes = scenes_by_name(folder)
    assert scenes.keys() == expected.keys()
    for name, scene in scenes.items():
        assert scene.labels == expected[name].labels and scene.vector @ expected[name].vector > 0.999
        assert scene.boxes == pytest.approx(expected[name].boxes, abs=1)
        assert ((scene.features * expected[name].features).sum(axis=1) > 0.999).all()

    shutil.copy(folder / "coffee.png", folder / "copy.png")
    monkeypatch.setattr(ingest, "ChildPool", None)  # and now nobody can
    assert library.refresh().added == 1 and scenes_by_name(folder)["copy.png"].labels == scenes["coffee.png"].labels


def test_new_metadata_is_recognised_before_other_processes_start(tmp_path, home, seen, monkeypatch):
    (folder := tmp_path / "photos").mkdir()
    path = save(marked(), folder / "a.jpg")
    foveal.Library(folder).update()
    monkeypatch.setattr(ingest, "gpu_processes", lambda device: 2)
    monkeypatch.setattr(ingest, "PROCESSES_FROM", 1)
    monkeypatch.setattr(ingest, "ChildPool", None)
    monkeypatch.setattr(cluster, "spread", None)
    for ray in (None, "local"):
        with_keyword(path, f"for {ray}")
        assert foveal.Library(folder).update(ray=ray).added == 1 and list(scenes_by_name(folder)) == ["a.jpg"]
    assert len(seen) == 1
