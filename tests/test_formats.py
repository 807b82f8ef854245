"""What a release has stored must open, whole, in every later one. The files in formats/ are never changed."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from synthetic import random_scene
from toy import CASES, ToyLooker

from foveal.models.contract import collate
from foveal.store.captions import CaptionTables
from foveal.store.database import Store
from foveal.training.run import read_run

FORMATS = Path(__file__).with_name("formats")


def test_a_store_of_format_1(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as connection:
        connection.executescript((FORMATS / "store-1.sql").read_text())
    store = Store(tmp_path)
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
    assert [edit.text for edit in tables.edits(path, content)] == ["Mila on the sofa"]
    assert [field.origin for field in tables.sidecar_fields(path, content)] == ["edit"]


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("run-*")), ids=lambda folder: folder.name)
def test_a_run_scores_as_it_did_when_it_was_trained(folder):
    model = read_run(folder).load()
    examples = model.examples(CASES[read_run(folder).model].rows(range(4)), ToyLooker(), False)
    with torch.no_grad():
        score = model.validate([collate(examples)])[model.metric]
    assert (
        score == pytest.approx(json.loads((folder / "metrics.json").read_text())["best"][model.metric]) and score > 90
    )
