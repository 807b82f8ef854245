"""Detection with the shipped weights on the sample photos, and the parts that need no weights."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import foveal
from foveal.boxes import area, as_boxes, intersection, iou
from foveal.data.write import write_jsonl
from foveal.models.open_vocabulary.assets import FOLDER
from foveal.perception.dino import Dino
from foveal.perception.encoder import ImageEncoder
from foveal.perception.tiles import TILES
from foveal.scenes import Scene
from foveal.tasks.detect.classes import WHOLE, FrameDetections, fuse, stored_boxes, tiles_to_look_at
from foveal.tasks.indexed_folder import IndexedFolder

weights = pytest.mark.weights
HELMET, HAIR = (278, 343, 505, 512), (150, 15, 300, 130)
FRONT_WHEEL, BACK_WHEEL = (505, 235, 690, 455), (115, 200, 290, 405)


@weights
def test_things_outside_the_classes_get_a_box_and_a_mask(samples):
    helmet, *_ = found = foveal.detect(samples["astronaut"], "helmet")
    assert iou(helmet.box, HELMET) > 0.5 and helmet.label == "helmet" and helmet.path == samples["astronaut"]
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)
    mask, (x1, y1, x2, y2) = np.asarray(helmet.mask), np.round(helmet.box).astype(int)
    assert mask.shape == (512, 512) and mask.dtype == bool and mask[450, 390]
    assert mask[y1:y2, x1:x2].sum() >= 0.98 * mask.sum() and 0.4 < mask.sum() / area(helmet.box)[0] < 0.98


@weights
def test_each_part_is_found_and_never_the_whole(samples):
    wheels = foveal.detect(samples["motorcycle_left"], "wheel", min_score=0, masks=False)[:2]
    assert (iou([FRONT_WHEEL, BACK_WHEEL], [wheel.box for wheel in wheels]).max(axis=1) > 0.4).all()
    assert wheels[0].score != wheels[1].score
    assert iou(foveal.detect(samples["astronaut"], "hair", min_score=0)[0].box, HAIR) > 0.4


@weights
def test_an_absent_thing_gets_no_match(samples, cli):
    for image in (samples["chelsea"], np.full((1, 1, 3), 255, np.uint8)):
        for text in ("excavator", "giraffe"):
            assert foveal.detect(image, text) == []
            assert foveal.detect(image, text, min_score=0)[0].score < 0.5
    result = cli("detect", samples["chelsea"], "excavator")
    assert (result.returncode, result.stdout) == (1, "") and "No match" in result.stderr


@weights
def test_a_colour_must_match(samples):
    assert foveal.detect(samples["motorcycle_left"], "red motorcycle")[0].label == "red motorcycle"
    assert foveal.detect(samples["motorcycle_left"], "green motorcycle") == []


@weights
def test_a_second_noun_runs_no_image_model(samples, monkeypatch):
    images = (samples["astronaut"], Image.open(samples["astronaut"]))
    first = [foveal.detect(image, "flag", min_score=0)[0].box for image in images]
    monkeypatch.delattr(ImageEncoder, "encode")
    monkeypatch.delattr(Dino, "encode")
    assert all(foveal.detect(image, "helmet") for image in images)
    assert [foveal.detect(image, "flag", min_score=0)[0].box for image in images] == first


@weights
def test_a_crowd_in_a_large_photo_is_not_cut_short(samples):
    cup = Image.open(samples["coffee"]).crop((120, 0, 480, 400))
    photo = Image.new("RGB", (7 * 360, 4 * 400))
    places = as_boxes([(x, y, x + 360, y + 400) for x in range(0, 7 * 360, 360) for y in range(0, 4 * 400, 400)])
    for x, y, _, _ in places.astype(int).tolist():
        photo.paste(cup, (x, y))
    boxes = [one.box for one in foveal.detect(photo, "cups", masks=False)]
    assert (intersection(places, boxes) > 0.9 * area(boxes)).any(axis=1).sum() >= 24


@weights
def test_the_command_a_folder_and_an_export_agree(cli, home, samples, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    astronaut, _ = (shutil.copy(samples[name], folder) for name in ("astronaut", "chelsea"))
    (folder / "broken.jpg").write_bytes(b"not a picture")
    expected = foveal.detect(astronaut, ["helmet", "people"])
    assert {one.label for one in expected} == {"helmet", "person"}

    result = cli("detect", folder, "helmet", "people", "--json")
    printed = [json.loads(line) for line in result.stdout.splitlines()]
    assert "broken.jpg" in result.stderr and {one["path"] for one in printed} == {astronaut}
    assert [(tuple(one["box"]), one["score"]) for one in printed] == [(one.box, one.score) for one in expected]

    assert cli("export", folder, tmp_path / "out.json", "--query=helmet", "--query=people", "--masks").returncode == 0
    exported = json.loads((tmp_path / "out.json").read_text())["annotations"]
    assert [one["segmentation"] for one in exported] == [one["mask"]["polygons"] for one in printed]

    for name, options in (("boxes.png", ()), ("masks.png", ("--masks",))):
        assert cli("detect", astronaut, "helmet", "--draw", tmp_path / name, *options).returncode == 0
    plain, tinted = (Image.open(tmp_path / name) for name in ("boxes.png", "masks.png"))
    assert plain.getpixel((490, 560)) != tinted.getpixel((490, 560))
    assert plain.getpixel((20, 20)) == tinted.getpixel((20, 20))


@weights
def test_a_folder_gives_each_box_of_a_class_whatever_search_thinks(home, samples, tmp_path, monkeypatch):
    folder = tmp_path / "photos"
    folder.mkdir()
    for name in ("coffee", "chelsea"):
        Image.open(samples[name]).resize((1800, 1200)).save(folder / f"{name}.jpg")
    monkeypatch.setattr(IndexedFolder, "search", lambda *_, **__: [])
    found = foveal.detect(folder, ["cup", "cat"], masks=False)
    alone = [one for path in folder.iterdir() for one in foveal.detect(path, ["cup", "cat"], masks=False)]
    assert {one.label for one in found} == {"cup", "cat"} and set(found) == set(alone)


@weights
@pytest.mark.parametrize(("others", "expected"), [((), 2), (("chelsea", "coffee"), 1)])
def test_a_folder_that_is_full_of_a_thing_is_looked_at_whole(home, samples, tmp_path, monkeypatch, others, expected):
    folder = tmp_path / "photos"
    folder.mkdir()
    for name in ("astronaut", *others):
        shutil.copy(samples[name], folder)
    Image.open(samples["astronaut"]).save(folder / "missed by search.jpg", quality=95)
    search = IndexedFolder.search
    monkeypatch.setattr(
        IndexedFolder,
        "search",
        lambda *given, **named: [hit for hit in search(*given, **named) if hit.path.stem == "astronaut"],
    )
    assert len({one.path for one in foveal.detect(folder, "helmet", masks=False)}) == expected


@weights
def test_eval_counts_what_is_found_and_scores_masks(samples, tmp_path):
    x1, y1, x2, y2 = HELMET
    helmet = {"label": "helmet", "box": HELMET, "polygons": [[x1, y1, x2, y1, x2, y2, x1, y2]]}
    objects = [helmet, {"label": "excavator", "box": (0, 0, 3, 3)}]
    write_jsonl(tmp_path / "things.jsonl", [{"image": samples["astronaut"], "objects": objects}])
    report = foveal.evaluate("detect", tmp_path / "things.jsonl", save=tmp_path / "found.json")
    assert (report["found"], report["AP50 helmet"]) == (50, 100) and 40 < report["mask IoU"] < 100
    assert foveal.evaluate("detect", tmp_path / "things.jsonl", predictions=tmp_path / "found.json")["found"] == 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "empty"),
        (["x" * 201], "limit of 200"),
        (["cat", "--min-score", "2"], "from 0 to 1"),
        (["cat", "--model", "nowhere"], "no such folder"),
        (["cat", "--draw", "out.txt"], "must end in"),
    ],
)
def test_bad_input(samples, cli, arguments, message):
    result = cli("detect", samples["chelsea"], *arguments)
    assert result.returncode == 2 and message in result.stderr


def test_one_thing_gets_one_box():
    boxes = np.float32([[0, 0, 10, 10], [0, 0, 10, 16], [0, 0, 10, 10], [6, 0, 16, 10], [0, 0, 10, 10]])
    labels, scores = ("dog", "dog", "cat", "dog", None), np.float32([0.9, 0.8, 0.7, 0.6, 0])
    scene = Scene((20, 20), np.ones(2, np.float32), boxes, labels, scores, np.ones((5, 2), np.float32))
    kept = [(label, round(score, 2)) for label, _, score in stored_boxes(scene)]
    assert kept == [("dog", 0.9), ("cat", 0.7), ("dog", 0.6)]


@given(st.floats(0.1, 0.99))
def test_frames_that_agree_give_one_box_with_a_higher_score(score):
    boxes, scores = as_boxes([(0.1, 0.1, 0.2, 0.3), (0.1, 0.1, 0.21, 0.3)]), np.float32([score, score])

    def looks(first, second):
        """The whole image's detections and a tile's, each given as the classes of its boxes."""
        return [
            FrameDetections(frame, boxes[[index] * len(classes)], scores[: len(classes)], np.array(classes))
            for index, (frame, classes) in enumerate([(WHOLE, first), (TILES[0], second)])
        ]

    [alone], [both] = fuse(looks([0], [])), fuse(looks([0], [0]))
    assert 0.2 < both[2] < 0.21 and alone[4] < both[4] <= score
    assert len(fuse(looks([0], [1]))) == 2 and len(fuse(looks([], []))) == 0


def test_only_tiles_with_small_things_are_looked_at():
    large, corner, middle = (0.1, 0.1, 0.5, 0.5), (0.9, 0.9, 0.95, 0.95), (0.5, 0.5, 0.55, 0.55)
    assert len(tiles_to_look_at(as_boxes([large]), 1)) == len(tiles_to_look_at(as_boxes([]), 1)) == 0
    assert tiles_to_look_at(as_boxes([large, corner, middle]), 1).tolist() == [TILES[3].tolist()]
    assert len(tiles_to_look_at(as_boxes([corner, middle]), 3)) == 0


def test_the_shipped_head_is_small_and_has_its_card():
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 10e6
    assert "train_box_head.py" in (FOLDER / "CARD.md").read_text()
