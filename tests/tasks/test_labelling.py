"""The labelling loop: import, review, train on the reviews, choose the next images, and export."""

import json
import logging
import shutil

import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.boxes import iou
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, Object
from foveal.data.write import write_jsonl
from foveal.errors import InputError, ModelError
from foveal.perception.extractor import RegionExtractor, with_detections
from foveal.tasks.review import NewReview, change_reviews
from foveal.tasks.review.apply import corrected_rows, reviewed_images, unreviewed, with_reviewed_rows
from foveal.tasks.review.suggest import choose, uncertainty
from foveal.training.run import CONFIG, WEIGHTS

from support.synthetic import random_scene
from support.toy_detect import TINY_FEW_SHOT, ColourPatches, blocks, picture

SETTINGS = TINY_FEW_SHOT | {"min_chips": 640, "learning_rate": 0.01}


@pytest.fixture
def folder(tmp_path, home):
    (folder := tmp_path / "photos").mkdir()
    for number in (1, 2, 4, 5, "empty"):
        shutil.copy(picture(number), folder)
    return folder.resolve()


@pytest.fixture
def toy_patches(monkeypatch, tmp_path):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path / "cache"))
    patches = ColourPatches()  # as a property, it also hides the real network that an earlier test has loaded
    monkeypatch.setattr(RegionExtractor, "dino", property(lambda _: patches))
    monkeypatch.setattr("foveal.training.loop.draw_curve", lambda *_: None)


def accept(folder, number, complete=True):
    reviews = [NewReview(colour, box) for colour, box in blocks(number)]
    change_reviews(folder / f"{number}.png", add=reviews, complete={None: complete})


def labelled(path, numbers, name="{}.png"):
    objects = {n: [{"label": colour, "box": box} for colour, box in blocks(n)] for n in numbers}
    write_jsonl(path, [{"image": name.format(n), "objects": objects[n]} for n in numbers])
    return path


def test_imported_boxes_await_a_review_and_change_no_verdict(folder, tmp_path, cli):
    [(colour, box), _] = blocks(1)
    foveal.review_box(folder / "1.png", colour.upper(), box, "rejected")
    data = labelled(tmp_path / "other-tool.jsonl", [1, 2], "C:/elsewhere/{}.png")
    assert json.loads(cli("import", folder, data, "--json").stdout) == {
        "images": 2,
        "added": 3,
        "known": 1,
        "skipped": 0,
    }
    first = foveal.annotations(folder / "1.png")
    assert [review.verdict for review in first.reviews] == ["rejected"] and len(first.proposals) == 1
    assert foveal.import_boxes(folder, data).added == 0
    with pytest.raises(InputError, match="no box has been accepted"):
        foveal.train("few-shot", folder, tmp_path / "run")
    (tmp_path / "other").mkdir()
    with pytest.raises(InputError, match=r"not in|no box for an image under"):
        foveal.import_boxes(tmp_path / "other", labelled(tmp_path / "own.jsonl", [1], str(folder / "{}.png")))


def test_reviews_become_rows_that_say_what_is_known(folder):
    accept(folder, 1, complete=False)
    accept(folder, 2)
    foveal.review_box(folder / "4.png", "RED", (0, 0, 9, 9), "rejected")
    foveal.mark_complete(folder / "empty.png", "blue")
    rows = {row.image.stem: row for row in with_reviewed_rows([], reviewed_images(folder), partial=True)}
    known = {name: (len(row.objects), len(row.rejected), sorted(row.complete_labels)) for name, row in rows.items()}
    assert known == {"1": (2, 0, []), "2": (2, 0, ["blue", "red"]), "4": (0, 1, []), "empty": (0, 0, ["blue"])}
    assert [row.image.stem for row in with_reviewed_rows([], reviewed_images(folder), partial=False)] == ["2"]
    foveal.mark_complete(folder / "2.png", complete=False)
    with pytest.raises(InputError, match="marked as complete"):
        with_reviewed_rows([], reviewed_images(folder), partial=False)


def test_peoples_boxes_take_the_place_of_a_models(folder):
    image = folder / "1.png"
    moved, wrong, renamed, untouched = ((x, 0, x + 20, 20) for x in (0, 30, 60, 90))
    foveal.review_box(image, "Cup", moved, adjusted=(0, 40, 20, 60))
    foveal.review_box(image, "cup", wrong, "rejected")
    foveal.review_box(image, "bowl", renamed)
    labels, boxes = ["cup"] * 4 + ["plate"], [moved, wrong, renamed, untouched, wrong]
    assert unreviewed(labels, boxes, foveal.annotations(image)) == [3, 4]
    [row] = corrected_rows([BoxRow(image, tuple(map(Object, labels, boxes)))], reviewed_images(folder))
    assert [item.label for item in row.objects] == ["cup", "bowl", "cup", "plate"]
    assert unreviewed(labels, boxes, foveal.mark_complete(image, "CUP")) == [4]


def test_a_run_learns_from_reviews_and_suggests_what_is_left(folder, tmp_path, toy_patches, caplog):
    with pytest.raises(InputError, match="no label files and no reviews"):
        foveal.train("few-shot", folder, tmp_path / "run")
    accept(folder, 1)
    accept(folder, 2, complete=False)
    with caplog.at_level(logging.INFO, "foveal"):
        run = foveal.train("few-shot", folder, tmp_path / "run", settings=SETTINGS).run
    assert "expected time about" in caplog.text and "nothing to validate" not in caplog.text
    for colour, box in blocks(4):
        [best, *_] = foveal.detect(folder / "4.png", colour, model=run, min_score=0, masks=False)
        assert iou(best.box, box) > 0.5

    Image.open(folder / "1.png").save(folder / "copy.jpg", quality=100, subsampling=0)
    (folder / "broken.png").write_bytes(b"not a picture")
    suggested = foveal.suggest(folder, run)
    assert sorted(one.path.stem for one in suggested[:3]) == ["4", "5", "empty"]
    assert [(one.path.stem, one.novelty) for one in suggested[3:]] == [("copy", pytest.approx(0, abs=1e-3))]

    (run / CONFIG).write_text((run / CONFIG).read_text().replace('"red"', '"red", "green"'))
    with pytest.raises(ModelError, match="has 2 classes"):
        foveal.suggest(folder, run)
    (run / WEIGHTS).write_bytes((run / WEIGHTS).read_bytes()[:-9])
    with pytest.raises(ModelError, match="cannot be loaded"):
        foveal.suggest(folder, run)


def test_the_next_image_is_doubtful_and_unlike_the_others():
    assert uncertainty([]) == 0 < uncertainty([0.99]) < uncertainty([0.5]) < uncertainty([0.5] * 9) == 1
    known, first, second = np.eye(3, dtype=np.float32)
    assert [index for index, _ in choose([1, 0.2, 0.9, 0.8], [known, second, first, first], [known], 2)] == [2, 1]


def test_a_scene_keeps_every_region_when_it_gains_a_runs():
    scene = random_scene(np.random.default_rng(0), 24)
    boxes, scores = np.array([scene.boxes[0], (1, 1, 4, 4)], np.float32), np.array([1, 0.4], np.float32)
    joined = with_detections(scene, boxes, [scene.labels[0], "flange"], scores)
    old = [index for index, label in enumerate(joined.labels) if label != "flange"]
    assert len(joined) == 25 and joined.scores[0] == 1 and (np.diff(joined.scores) <= 0).all()
    assert sorted(joined.features[old].tolist()) == sorted(scene.features.tolist())
    assert np.linalg.norm(joined.features, axis=1) == pytest.approx(1, abs=1e-3)


@pytest.fixture(scope="module")
def coins(tmp_path_factory, samples):
    """A real run, from six boxes in the top row of scikit-image's coins. Nothing is said of the other rows."""
    folder = tmp_path_factory.mktemp("coins")
    image = shutil.copy(samples["coins"], folder)
    row = [(22, 33, 67, 75), (81, 38, 120, 74), (131, 27, 179, 74), (192, 29, 240, 73), (255, 33, 297, 72)]
    change_reviews(image, add=[NewReview("obol", box) for box in [*row, (305, 16, 365, 72)]])
    return foveal.train("few-shot", folder, folder.parent / "coins-run", settings={"min_chips": 1200}).run


@pytest.mark.weights
def test_six_boxes_teach_it_the_other_coins_and_nothing_else(coins, samples):
    found = foveal.detect(samples["coins"], model=coins, masks=False)
    assert 20 <= len(found) <= 24 and (np.triu(iou(*[[one.box for one in found]] * 2), 1) < 0.1).all()
    assert foveal.detect(samples["rocket"], model=coins) == foveal.detect(samples["chelsea"], model=coins) == []


@pytest.mark.weights
def test_a_run_joins_an_index_without_the_default_models_and_hides_nothing(coins, samples, tmp_path, home, monkeypatch):
    (folder := tmp_path / "photos").mkdir()
    shutil.copy(samples["coins"], folder / "a.png")
    shutil.copy(samples["chelsea"], folder / "b.png")
    # A weak run for a word that search knows: its "whisker" is a coin.
    run = shutil.copytree(coins, tmp_path / "run")
    (run / CONFIG).write_text((run / CONFIG).read_text().replace("obol", "whisker"))
    library = foveal.Library(folder)
    library.update()
    queries = ("whisker", "whiskers", "cat")
    before = [{hit.path.name: hit.score for hit in library.search(query, min_score=0)} for query in queries]

    monkeypatch.setattr(RegionExtractor, "extract", lambda *_: pytest.fail("a default model ran"))
    library = foveal.Library(folder, detector=str(run))
    assert library.update().added == 2
    for query, scores in zip(queries, before, strict=True):
        assert all(hit.score >= scores[hit.path.name] - 1e-3 for hit in library.search(query, min_score=0))
    assert before[0]["a.png"] < 0.5 and ("a.png", "whisker") in [
        (h.path.name, h.label) for h in library.search("whisker")
    ]


@pytest.mark.weights
def test_an_export_applies_the_reviews(samples, tmp_path, home, cli):
    (folder := tmp_path / "photos").mkdir()
    for name in ("chelsea", "coffee", "rocket"):
        shutil.copy(samples[name], folder)

    def exported(name, *options):
        assert cli("export", folder, tmp_path / name, *options).returncode == 0
        rows = read_rows(tmp_path / name, BoxRow, images=folder)
        return {row.image.stem: [(item.label, item.box) for item in row.objects] for row in rows}

    draft = exported("draft.json")
    cat, cup = dict(draft["chelsea"])["cat"], dict(draft["coffee"])["cup"]
    foveal.review_box(folder / "chelsea.png", "cat", cat, "rejected")
    foveal.review_box(folder / "coffee.png", "Cup", cup, adjusted=(170, 20, 410, 280))
    foveal.review_box(folder / "coffee.png", "saucer", (80, 100, 480, 380))
    foveal.mark_complete(folder / "rocket.jpg")
    accepted = [("cup", (170, 20, 410, 280)), ("saucer", (80, 100, 480, 380))]
    others = [one for one in draft["coffee"] if one[0] != "cup"]
    plain = exported("plain.json")
    assert plain["coffee"] == accepted + others and "cat" not in dict(plain["chelsea"]) and not plain["rocket"]
    assert exported("cups.json", "--query", "cup") == {"coffee": accepted[:1]}
    reviewed = exported("reviewed.json", "--reviewed")
    assert reviewed == {"coffee": [("Cup", accepted[0][1]), accepted[1]], "rocket": []}
    assert "--reviewed" in cli("export", folder, tmp_path / "no.json", "--reviewed", "--query", "cup").stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("1.txt", "Tante Zoë".encode("cp1252")),
        ("2.txt", b"1962 at the lake"),
        ("C0001M01.XML", b"<NonRealTimeMeta/>"),
    ],
)
def test_an_archives_other_files_do_not_keep_a_run_from_its_reviews(folder, tmp_path, toy_patches, name, content):
    accept(folder, 1)
    (folder / name).write_bytes(content)
    run = foveal.train("few-shot", folder, tmp_path / "run", settings=TINY_FEW_SHOT | {"max_steps": 1}).run
    assert json.loads((run / CONFIG).read_text())["training"]["rows"] == 1
