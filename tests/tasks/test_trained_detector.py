"""A trained detector, from its run folder to the index, search and grounding."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import foveal
from foveal.boxes import iou
from foveal.data.write import write_jsonl
from foveal.errors import InputError, ModelError
from foveal.models.detection.faster_rcnn import FasterRcnn
from foveal.perception.image import read_image
from foveal.perception.pipeline import Pipeline
from foveal.perception.pyramid import UncachedLook
from foveal.perception.runtime.torch_runner import TorchRunner
from foveal.perception.trained import (
    kept_detector,
    kept_folder,
    load_detector,
    run_digest,
)
from foveal.store.features import get_feature_store
from foveal.training.fit import fit
from foveal.training.run import CONFIG, WEIGHTS

from support.toy_detect import TINY, ColourPatches, PatchFeatureStore, ProposingFeatureStore, blocks, box_rows, picture

LABELS = {"red": "flange", "blue": "Cup"}  # one that the default detector lacks, and one of its own in another case
SETTINGS = {key: value for key, value in TINY.items() if key in FasterRcnn.presets["small"].flat()}
SETTINGS |= {"epochs": 160, "learning_rate": 0.005, "holdout": 0, "flip": False, "precision": "fp32"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rows = [
        {"image": picture(n), "objects": [{"label": LABELS[colour], "box": box} for colour, box in blocks(n)]}
        for n in range(4)
    ]
    write_jsonl(path := tmp_path_factory.mktemp("data") / "boxes.jsonl", rows)
    return path


@pytest.fixture(scope="module")
def run(data):
    return foveal.train("faster-rcnn", data, data.parent / "run", settings=SETTINGS, device="cpu").run


def look_at(number):
    return UncachedLook(read_image(picture(number)), ColourPatches())


def in_pytorch(run, svd_rank=None, device="cpu"):
    """The detector as a GPU runs it."""
    detector = load_detector(run, run_digest(run), device, svd_rank)
    runner = TorchRunner(detector.network.graph.build().module, device)
    detector.network = lambda *inputs, streams: runner(*inputs)
    return detector


def test_the_runtime_scores_a_run_and_its_saved_predictions_score_the_same(run, data, tmp_path, cli):
    options = ["--save", tmp_path / "found.json", "--set", "training_images=true", "--json"]
    result = cli("eval", "detect", data, "--model", run, *options)
    report = json.loads(result.stdout)
    assert report["AP50"] == report["AP50 flange"] == pytest.approx(100) and report["AP"] > 60
    assert foveal.evaluate("detect", data, predictions=tmp_path / "found.json")["AP"] == pytest.approx(report["AP"])
    (tmp_path / "other.jsonl").write_text(data.read_text().replace("Cup", "pipe"))
    report = foveal.evaluate("detect", tmp_path / "other.jsonl", model=run, training_images=True)
    assert (report["classes that the detector lacks"], report["classes with no true box"]) == ("pipe", "Cup")


def test_full_rank_svd_changes_nothing_and_a_low_rank_does(run):
    whole, full, low = (in_pytorch(run, rank).detect(look_at(1)).scores[:2] for rank in (0, 128, 1))
    assert full == pytest.approx(whole, abs=1e-4) and low != pytest.approx(whole, abs=0.01)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_a_gpu_finds_what_the_cpu_does(run):
    on_gpu, on_cpu = (in_pytorch(run, device=device).detect(look_at(1)) for device in ("cuda", "cpu"))
    assert (iou(on_cpu.unit_boxes[:2], on_gpu.unit_boxes[:2]).max(axis=1) > 0.9).all()


def test_the_fast_mode_classifies_only_the_boxes_that_it_is_given(tmp_path):
    preset = FasterRcnn.presets["small"].changed(SETTINGS | {"mode": "fast", "epochs": 60})
    fit("faster-rcnn", preset, box_rows([1, 2]), None, ProposingFeatureStore(), tmp_path)
    detector, image = in_pytorch(tmp_path), Image.open(picture(1))
    for colour, box in blocks(1):
        [(label, found, score), *_] = detector.detect(look_at(1), np.add(box, 3) / (image.size * 2)).listed(image.size)
        assert label == colour and score > 0.5 and iou(found, box) > 0.7
    assert not detector.detect(look_at(1), []).labels


def test_it_trains_and_serves_on_frozen_patches(tmp_path):
    preset = FasterRcnn.presets["small"].changed(SETTINGS | {"backbone": "dinov2-small", "epochs": 200})
    fit("faster-rcnn", preset, box_rows([1, 2]), None, PatchFeatureStore(), tmp_path)
    found = in_pytorch(tmp_path).detect(look_at(1)).listed(look_at(1).size_wh)
    for colour, box in blocks(1):
        assert iou(next(one[1] for one in found if one[0] == colour), box) > 0.7


def test_a_pipeline_follows_a_runs_content_and_not_its_place(run, tmp_path, home):
    assert "trained" not in Pipeline().to_json()
    pipeline = Pipeline().changed(detector=str(run))
    assert pipeline.detector == Pipeline.detector and Pipeline.from_json(pipeline.to_json()) == pipeline
    assert pipeline.changed(detail=True).trained == pipeline.trained
    moved = shutil.copytree(run, tmp_path / "moved")
    assert Pipeline().changed(detector=str(moved)) == pipeline
    (moved / WEIGHTS).write_bytes((moved / WEIGHTS).read_bytes()[:-1] + b"\1")
    assert pipeline.changed(detector=str(moved)).trained not in (None, pipeline.trained)

    copy = kept_folder(pipeline.trained)
    assert pipeline.index_command("photos", Pipeline()) == f"foveal index photos --detector {copy}"
    assert Pipeline().index_command("photos", pipeline) == f"foveal index photos --detector {Pipeline.detector}"
    shutil.copy(moved / WEIGHTS, copy)
    with pytest.raises(ModelError, match="has changed"):
        kept_detector(pipeline.trained, "cpu").network.graph.build()
    shutil.rmtree(copy)
    with pytest.raises(ModelError, match="--detector again"):
        kept_detector(pipeline.trained, "cpu")


def test_what_is_not_a_trained_detector_is_refused(run, data, tmp_path):
    (tmp_path / CONFIG).write_text((run / CONFIG).read_text())
    with pytest.raises(ModelError, match="--resume"):
        Pipeline().changed(detector=str(tmp_path))
    (tmp_path / CONFIG).write_text((run / CONFIG).read_text().replace('"detect"', '"caption"'))
    with pytest.raises(ModelError, match="not a detector"):
        Pipeline().changed(detector=str(tmp_path))
    (tmp_path / "other.jsonl").write_text(data.read_text().replace("flange", "valve").replace("Cup", "pipe"))
    with pytest.raises(InputError, match="none of the data's classes"):
        foveal.evaluate("detect", tmp_path / "other.jsonl", model=run, training_images=True)
    with pytest.raises(InputError, match="'pipe' is not among them"):
        foveal.train("faster-rcnn", tmp_path / "other.jsonl", tmp_path / "next", start=run)


@pytest.mark.weights
def test_search_and_ground_know_its_classes_after_the_run_is_deleted(run, tmp_path, home, samples, cli):
    folder, mine = tmp_path / "photos", shutil.copytree(run, tmp_path / "run")
    folder.mkdir()
    shutil.copy(samples["coffee"], folder)
    assert cli("index", folder, "--detector", mine).returncode == 0
    shutil.rmtree(mine)
    image, truth = shutil.copy(picture(1), folder), dict(blocks(1))

    library = foveal.Library(folder)
    assert library.update().added == 1
    [hit] = [hit for hit in library.search("flange") if hit.path.name == "1.png"]
    assert hit.label == "flange" and iou(hit.box, truth["red"]) > 0.7
    [match, *_] = foveal.ground(image, "the flange")
    assert match.label == "flange" and iou(match.box, truth["red"]) > 0.7
    renamed = folder.rename(tmp_path / "renamed")
    assert foveal.ground(renamed / "1.png", "the flange")[0] == match
    renamed.rename(folder)

    outside = shutil.copy(image, tmp_path)
    assert foveal.ground(folder / ".." / "1.png", "the flange") == foveal.ground(outside, "the flange")

    default, scene = (get_feature_store(None, p).scene(image) for p in (None, Pipeline().changed(detector=str(run))))
    assert {"flange", "cup"} <= set(scene.labels) and "flange" not in default.labels
    assert (iou(default.boxes, scene.boxes).max(axis=1) > 0.7).all() and (np.diff(scene.scores) <= 0).all()
    foveal.Library(folder, detector=Pipeline.detector).update()
    assert all(hit.label != "flange" for hit in foveal.Library(folder).search("flange", min_score=0))
