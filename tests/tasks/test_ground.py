"""Grounding with the shipped weights, on the sample photos."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.boxes import iou
from foveal.errors import InputError
from foveal.perception.encoder import ImageEncoder
from foveal.tasks.draw import Mark, draw_boxes, save_drawing
from foveal.tasks.ground.shipped import DEFAULT_RUN

weights = pytest.mark.weights
CAT = (0, 0, 451, 300)


@pytest.fixture(scope="module")
def cups(tmp_path_factory, samples):
    """Three cups of coffee in a row, each in a third of the picture."""
    cup = Image.open(samples["coffee"]).crop((120, 0, 480, 400)).resize((216, 240))
    picture = Image.new("RGB", (720, 300), "white")
    for place in range(3):
        picture.paste(cup, (12 + 240 * place, 30))
    path = tmp_path_factory.mktemp("cups") / "cups.png"
    picture.save(path)
    return path


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    return path


def third(match):
    return int((match.box[0] + match.box[2]) / 2 // 240)


@weights
@pytest.mark.parametrize(
    ("text", "place"),
    [("left cup", 0), ("second cup from the left", 1), ("The cup on the RIGHT", 2), ("middle cup", 1)],
)
def test_look_alikes_are_told_apart(cups, text, place):
    best = foveal.ground(cups, text)[0]
    assert (third(best), best.label) == (place, "cup") and 0.5 <= best.score <= 1


@weights
def test_a_plural_gets_one_box_around_the_group(cups):
    x1, _, x2, _ = foveal.ground(cups, "three cups")[0].box
    assert x1 < 120 and x2 > 600


@weights
@pytest.mark.parametrize(("text", "box"), [("the flag", (0, 0, 100, 420)), ("her hair", (150, 15, 300, 130))])
def test_things_outside_the_detector_s_classes(samples, text, box):
    assert iou(foveal.ground(samples["astronaut"], text)[0].box, box) > 0.4


@weights
def test_a_part_gets_the_box_that_detect_gives_it(samples):
    wheels = [found.box for found in foveal.detect(samples["motorcycle_left"], "wheel", masks=False)]
    left, right = (foveal.ground(samples["motorcycle_left"], f"the {side} wheel")[0].box for side in ("left", "right"))
    assert left[2] < right[0] and (iou([left, right], wheels).max(axis=1) > 0.9).all()


@weights
def test_the_score_covers_colours_and_other_things(samples):
    image = samples["motorcycle_left"]
    assert foveal.ground(image, "the red motorcycle") and foveal.ground(image, "the motorcycle in front of the bench")
    assert foveal.ground(image, "the green motorcycle") == foveal.ground(image, "the motorcycle by the giraffe") == []


@weights
def test_the_viewer_is_no_thing_to_look_for(samples):
    for text in ("the cat closest to the camera", "cat in the middle of the frame"):
        assert foveal.ground(samples["chelsea"], text)[0].label == "cat"


@weights
def test_a_neighbour_that_is_there_does_not_vouch_for_the_subject(samples):
    assert foveal.ground(samples["coffee"], "the excavator next to the cup") == []


@weights
def test_a_neighbour_need_not_be_one_of_the_classes(cups, samples):
    flag = Image.open(samples["astronaut"]).crop((0, 0, 100, 300)).resize((160, 300))
    for flag_x, cups_x, place in ((0, 160, 0), (720, 0, 2)):
        picture = Image.new("RGB", (880, 300))
        picture.paste(flag, (flag_x, 0)), picture.paste(Image.open(cups), (cups_x, 0))
        best = foveal.ground(picture, "the cup by the flag", min_score=0)[0]
        assert (int((best.box[0] - cups_x + 20) // 240), best.neighbour.label) == (place, "flag")


@weights
def test_an_absent_thing_gets_no_match(samples, cli):
    blank = np.full((1, 1, 3), 255, np.uint8)
    for image in (samples["chelsea"], blank):
        for text in ("the excavator", "the person on the left", "a giraffe"):
            assert foveal.ground(image, text) == []
            assert foveal.ground(image, text, min_score=0)[0].score < 0.5
    result = cli("ground", samples["chelsea"], "the excavator")
    assert (result.returncode, result.stdout) == (1, "") and "--min-score 0" in result.stderr


@weights
def test_a_second_phrase_runs_no_image_model(samples, cups, monkeypatch):
    images = (cups, Image.open(samples["chelsea"]))
    for image in images:
        foveal.ground(image, "left cup")
    monkeypatch.setattr(ImageEncoder, "encode", None)
    assert third(foveal.ground(images[0], "rightmost cup")[0]) == 2
    assert foveal.ground(images[1], "the cat")[0].label == "cat"


@weights
def test_explain_json_and_draw(cups, cli, tmp_path):
    text = "the cup on the left"
    shown = cli("ground", cups, text, "--explain", "--draw", tmp_path / "out.png").stdout
    assert all(word in shown for word in ("subject", "location", "relationship", "neighbour"))
    assert Image.open(tmp_path / "out.png").height > 300
    best = json.loads(cli("ground", cups, text, "--json").stdout.splitlines()[0])
    assert sum(module["weight"] for module in best["modules"]) == pytest.approx(1, abs=1e-3)
    assert max(best["modules"][1]["words"], key=lambda pair: pair[1])[0] == "left"
    assert best["box"] == list(foveal.ground(cups, text)[0].box) != best["neighbour"]["box"]


@weights
def test_the_converted_head_agrees_with_pytorch(cups, tmp_path):
    copy = shutil.copytree(DEFAULT_RUN, tmp_path / "copy")
    for text in ("cup", "the brown table behind the second cup from the right", " ".join(["left"] * 200), "?!"):
        ours, eager = (foveal.ground(cups, text, min_score=0, model=model)[0] for model in (None, copy))
        assert ours.box == eager.box
        assert [part.score for part in ours.modules] == pytest.approx([part.score for part in eager.modules], abs=2e-3)


@weights
def test_a_warm_process_does_not_import_torch(cups):
    foveal.ground(cups, "left cup", device="cpu")
    call = f"foveal.ground({str(cups)!r}, 'left cup', device='cpu')"
    code = f"import sys, foveal; assert {call}; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"


@weights
def test_eval_scores_saves_and_rescores(samples, tmp_path):
    seen = shutil.copy(samples["chelsea"], tmp_path / json.loads((DEFAULT_RUN / "images.json").read_text())[0])
    cat = {"image": samples["chelsea"], "expression": "the cat", "box": CAT, "source": "a"}
    rows = [
        cat,
        cat | {"expression": "the excavator", "source": "b"},
        cat | {"box": (0, 0, 9, 9)},
        cat | {"image": seen},
    ]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    report = foveal.evaluate("ground", data, save=tmp_path / "saved.jsonl")
    assert (report["expressions"], report["rows left out as training images"], report["Acc@0.5 a"]) == (3, 1, 50)
    assert report["refused"] == pytest.approx(100 / 3) == report["Acc@0.5 with refusals"]
    assert foveal.evaluate("ground", data, predictions=tmp_path / "saved.jsonl")["Acc@0.5"] == 50

    bare = write_rows(tmp_path / "bare.jsonl", [{"image": samples["chelsea"], "expression": "the cat"}])
    assert "Acc@0.5" not in foveal.evaluate("ground", bare, save=tmp_path / "out.jsonl")
    assert iou(json.loads((tmp_path / "out.jsonl").read_text())["box"], CAT) > 0.5


@weights
def test_eval_with_given_candidates(cups, tmp_path):
    objects = [{"label": "cup", "box": (20 + 240 * place, 40, 220 + 240 * place, 260)} for place in range(3)]
    row = {"image": cups, "expression": "right cup", "box": objects[2]["box"]}
    data = write_rows(tmp_path / "rows.jsonl", [row | {"candidates": objects}])
    assert foveal.evaluate("ground", data, candidates="given", save=tmp_path / "out.jsonl")["Acc@0.5"] == 100
    assert json.loads((tmp_path / "out.jsonl").read_text())["box"] == list(objects[2]["box"])
    with pytest.raises(InputError, match="annotated objects"):
        foveal.evaluate("ground", write_rows(data, [row]), candidates="given")


@weights
def test_eval_on_boxes_counts_refusals(samples, tmp_path):
    rows = [
        {"image": samples[name], "objects": [{"label": label, "box": CAT}]}
        for name, label in [("chelsea", "cat"), ("coffee", "cup")]
    ]
    report = foveal.evaluate("ground", write_rows(tmp_path / "boxes.jsonl", rows))
    assert (report["absent asked"], report["absent refused"], report["present refused"]) == (2, 100, 0)


@weights
def test_a_user_s_run_learns_new_names(cups, tmp_path, cli):
    names = {"alpha": "right cup", "beta": "left cup"}
    rows = [
        {"image": cups, "expression": name, "box": foveal.ground(cups, text)[0].box} for name, text in names.items()
    ]
    data, run = write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "run"
    settings = ["--set=epochs=30", "--set=synthetic=0", "--set=validate_every=30"]
    assert cli("train", "mattnet", data, "--out", run, "--from", "default", *settings).returncode == 0
    assert foveal.evaluate("ground", data, model=run, training_images=True)["Acc@0.5"] == 100
    assert [third(foveal.ground(cups, name, model=run, min_score=0)[0]) for name in names] == [2, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "empty"),
        (["cat", "--min-score", "2"], "from 0 to 1"),
        (["cat", "--model", "nowhere"], "not a run folder"),
        (["cat", "--draw", "out.txt"], "must end in"),
    ],
)
def test_bad_input(samples, cli, arguments, message):
    result = cli("ground", samples["chelsea"], *arguments)
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize("name", ["out.png", "out.jpg", "out.webp"])
def test_a_drawing_replaces_only_an_earlier_drawing(tmp_path, name):
    photo = Image.new("RGB", (2000, 1000), "white")
    drawing = draw_boxes(photo, [Mark((1000, 500, 2000, 1000), "x\n\udcff", (255, 0, 0))])
    assert drawing.size == (1600, 800) and drawing.getpixel((1598, 600)) == (255, 0, 0)
    save_drawing(drawing, tmp_path / name)
    save_drawing(drawing, tmp_path / name)
    photo.save(tmp_path / name)
    with pytest.raises(InputError, match="not one of Foveal's drawings"):
        save_drawing(drawing, tmp_path / name)
    assert Image.open(tmp_path / name).size == photo.size


def test_a_long_note_is_cut_and_a_narrow_picture_is_centred():
    drawing = draw_boxes(
        Image.new("RGB", (320, 640), "white"), [Mark((0, 0, 160, 640), "", (255, 0, 0))], ["word " * 9999]
    )
    assert drawing.width == 640 and drawing.height < 800
    assert [drawing.getpixel((x, 300)) for x in (159, 160, 479)] == [(24, 24, 24), (255, 0, 0), (255, 255, 255)]


def test_the_shipped_run_is_small_and_has_its_card():
    assert sum(path.stat().st_size for path in DEFAULT_RUN.iterdir()) < 10e6
    assert "foveal train mattnet" in (DEFAULT_RUN / "README.md").read_text()
