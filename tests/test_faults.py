"""Faults that image tools are known for, each followed from the files to all that a user sees of them.

The parts have their own tests. Here a stand-in for the models finds whatever is red, and notes what it is given.
"""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.perception.extractor import RegionExtractor
from foveal.perception.pipeline import Pipeline
from foveal.scenes import Grid
from foveal.store.features import FeatureStore

from support import RELEASED, SUPPORT
from support.browser import CHROMIUM
from support.image_files import fill
from support.serving import PATCH, client_of, marked, red_box, save
from support.synthetic import random_scene

pytestmark = pytest.mark.usefixtures("home")
NAMES = [os.fsdecode(b"caf\xe9"), "two\nlines", "🐈", "100%", "a_b", "[red]", "<b>", "=1+1"]
# The system then refuses a write part way, as it does on a full disk.
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (800_000, 800_000))"


@pytest.fixture
def seen(monkeypatch):
    pictures = []

    def scene_of(picture):
        random = np.random.default_rng(zlib.crc32(picture.image.tobytes()))
        scene = random_scene(random, 1, size_wh=picture.size_wh)
        if (np.asarray(picture.image) @ [1, -1, -1] > 200).any():
            scene = replace(scene, boxes=np.float32([red_box(picture.image) * (picture.size_wh * 2)]))
        return scene

    def extract(self, batch, regions=True, streams=1):
        pictures.extend(batch)
        return [(scene_of(picture), Grid(*np.zeros((2, 1, 768), np.float32))) for picture in batch]

    monkeypatch.setattr(RegionExtractor, "extract", extract)
    monkeypatch.setattr(RegionExtractor, "prepare", lambda self, regions=True: None)
    monkeypatch.setattr(FeatureStore, "class_names", ("cat",))
    return pictures


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


def on_the_page(folder):
    """For each name, the picture that the page shows and its first region's box."""
    client = client_of(foveal.Browser(folder, device="cpu"))
    return {
        photo["name"]: (
            Image.open(io.BytesIO(client.get(f"/api/images/{photo['id']}/picture?size=large").content)),
            client.get(f"/api/images/{photo['id']}/regions").json()[0]["box"],
        )
        for photo in client.get("/api/images").json()["photos"]
    }


def in_yolo(library, out):
    """For each name, the copy as a tool that knows nothing of EXIF or profiles opens it, and its labels."""
    library.export(out)
    return {
        name: (Image.open(out / "images" / copy), np.loadtxt((out / "labels" / copy).with_suffix(".txt")))
        for copy, name in json.loads((out / "sources.json").read_text()).items()
    }


def in_csv(library, out):
    with library.export(out).path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def in_a_child(*arguments, before="", launcher=()):
    """The command line in a process of its own, with other stand-ins. `before` is code that restricts it."""
    script = f"import sys; from support import mortal; mortal.stand_in(); {before}\nfrom foveal.cli import main; main()"
    command = [*launcher, sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_orientation_has_the_same_box_in_the_scene_on_the_page_and_in_exports(folder, tmp_path, seen):
    boxes = {save(marked(), folder / f"{turn}.jpg", turn).name: PATCH for turn in range(1, 9)}
    shutil.copy(SUPPORT / "portrait.heic", folder)
    library = foveal.Library(folder)
    library.update()
    _, top, _, bottom = foveal.scene(folder / "portrait.heic").boxes[0]
    assert top == 0 and bottom < 48
    boxes["portrait.heic"] = 0, 0, 64, bottom

    page, yolo = on_the_page(folder), in_yolo(library, tmp_path / "yolo")
    rows = {row["image"]: row for row in in_csv(library, tmp_path / "out.csv")}
    coco = json.loads(library.export(tmp_path / "out.json").path.read_text())
    names = {image["id"]: image.get("foveal_original", image["file_name"]) for image in coco["images"]}
    bboxes = {names[found["image_id"]]: found["bbox"] for found in coco["annotations"]}
    for name, box in boxes.items():
        scene, (x, y, width, height), centred = foveal.scene(folder / name), bboxes[name], yolo[name][1][1:]
        sides = scene.size_wh * 2
        assert scene.size_wh == ((64, 96) if name.endswith("heic") else (200, 300))
        for found in (
            scene.boxes[0],
            page[name][1],
            red_box(page[name][0]) * sides,
            (x, y, x + width, y + height),
            [float(rows[name][column]) for column in ("x1", "y1", "x2", "y2")],
            red_box(yolo[name][0]) * sides,
            np.r_[centred[:2] - centred[2:] / 2, centred[:2] + centred[2:] / 2] * sides,
        ):
            assert tuple(found) == pytest.approx(box, abs=2)


def test_deep_cmyk_lab_and_clear_files_look_like_srgb_to_the_models_the_page_and_exports(folder, tmp_path, seen):
    colour, grey, logo = marked(), marked().convert("L"), Image.new("RGBA", (200, 300))
    deep, on_white = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), Image.new("L", logo.size, "white")
    for image in (logo, on_white):
        image.paste("black", PATCH)
    files = {"cmyk.jpg": (colour.convert("CMYK"), colour), "lab.tif": (colour.convert("LAB"), colour)}
    files |= {"deep.png": (deep, grey), "deep.tif": (deep.rotate(180), grey.rotate(180))}  # no two alike
    files |= {"palette.png": (logo.convert("P"), on_white), "rgba.png": (logo.rotate(180), on_white.rotate(180))}
    for name, (image, _) in files.items():
        image.save(folder / name)
        foveal.scene(folder / name)
    library = foveal.Library(folder)
    library.update()
    page, yolo = on_the_page(folder), in_yolo(library, tmp_path / "yolo")
    for (name, (_, expected)), picture in zip(files.items(), seen, strict=True):
        for image in (picture.image, page[name][0], yolo[name][0]):
            assert np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"))).mean() < 3, name


@pytest.mark.weights
def test_every_task_takes_one_pixel_and_odd_boxes(folder, samples):
    Image.new("RGB", (1, 1), "green").save(dot := folder / "dot.png")
    library = foveal.Library(folder)
    assert library.update().added == 1
    best = library.search("a dot", min_score=0)[0], foveal.ground(dot, "a dot", min_score=0)[0]
    assert all(0 <= side <= 1 for found in [*best, *foveal.describe(dot)] for side in found.box)
    assert len(foveal.interpret(dot, ["I should buy paint", "I should rest"])) == 2
    assert foveal.ask(dot, "What colour is it?").text
    cat = samples["chelsea"]
    for box, kept in [((300, 100, 301, 140),) * 2, ((-200, -100, 200, 100), (0, 0, 200, 100))]:
        assert foveal.describe(cat, box=box)[0].box == foveal.review_box(cat, "cat", box)[-1].box == kept
    with pytest.raises(foveal.InputError, match=r"box \(5, 5, 5, 5\) is empty"):
        foveal.describe(cat, box=(5, 5, 5, 5))


def test_what_may_not_be_read_is_named_and_not_taken_for_gone(folder):
    launcher = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if launcher and not (shutil.which("setpriv") and subprocess.run([*launcher, "true"]).returncode == 0):
        pytest.skip("root reads everything, and cannot give that up here")
    fill(fill(folder, [0]) / "locked", [1])
    assert "2 added" in in_a_child("index", folder).stdout
    for path in (fill(folder, [2, 3]) / "02.png", folder / "locked"):
        path.chmod(0)
    done, pruned = (in_a_child(command, folder, launcher=launcher) for command in ("index", "prune"))
    (folder / "locked").chmod(0o700)
    assert done.stdout.endswith("1 added, 1 unchanged, 1 missing, 1 failed\n")
    assert "locked: Permission denied" in done.stderr and "02.png: Permission denied" in done.stderr
    assert pruned.stdout.startswith("forgot 0 files and 0 scenes")


@pytest.fixture
def oddly_named(folder, seen):
    names = sorted(save(marked(shade), folder / f"{name}.png").name for shade, name in enumerate(NAMES))
    foveal.Library(folder).update()
    return names


def test_any_name_is_intact_in_exports_in_the_api_and_in_a_list_of_failures(folder, tmp_path, oddly_named, cli):
    library = foveal.Library(folder)
    coco = json.loads(library.export(tmp_path / "out.json").path.read_text())
    assert sorted(image["file_name"] for image in coco["images"]) == oddly_named
    assert sorted(on_the_page(folder)) == sorted(in_yolo(library, tmp_path / "yolo")) == oddly_named
    cells = {row["image"] for row in in_csv(library, tmp_path / "out.csv")}
    assert cells ^ set(oddly_named) == {"=1+1.png", "./=1+1.png", f"{NAMES[0]}.png", "caf\\xe9.png"}

    for name in oddly_named:
        (folder / name).write_bytes(b"")
    done = cli("index", folder, "--json")
    assert sorted(Path(failure["path"]).name for failure in json.loads(done.stdout)["failed"]) == oddly_named
    assert len(done.stderr.splitlines()) == len(NAMES)
    assert all(f"{name}.png: the file is empty" in done.stderr for name in ["two\\nlines", *NAMES[2:]])


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_any_name_is_text_on_the_page(visit, folder, oddly_named):
    page = visit(folder)
    tiles = page.locator(".tile")
    tiles.nth(len(NAMES) - 1).wait_for()
    shown = json.loads(tiles.evaluate_all("tiles => JSON.stringify(tiles.map(tile => tile.textContent))"))
    assert sorted(shown) == oddly_named and tiles.locator("b").count() == 0


@pytest.mark.weights
def test_after_a_full_disk_what_was_stored_is_found_and_a_rerun_does_the_rest(folder, seen):
    done = in_a_child("index", fill(folder, range(40)), before=FULL_DISK)
    assert done.returncode == 2 and "store.sqlite" in done.stderr and "Traceback" not in done.stderr
    library, kept = foveal.Library(folder), foveal.status().scenes
    found = library.search(like=folder / foveal.Browser(folder).page().photos[0].name, k=None, min_score=0)
    assert 0 < len(found) == kept < 40
    assert library.update().added == len(seen) == 40 - kept


def test_a_full_disk_leaves_a_sidecar_as_it_was(folder):
    sidecar = fill(folder, [0]) / "00.png.xmp"
    in_a_child("caption", folder, "--write", "xmp")
    sidecar.write_text(words := sidecar.read_text().replace("<rdf:RDF", f"<!--{' ' * 900_000}--><rdf:RDF"))
    done = in_a_child("caption", folder / "00.png", "--set", "Mine", "--write", "xmp", before=FULL_DISK)
    assert done.returncode == 2 and "00.png.xmp: File too large" in done.stderr
    assert sidecar.read_text() == words and len(os.listdir(folder)) == 2
    assert foveal.caption(folder / "00.png", write="xmp").text == "Mine" and sidecar.read_text().count(">Mine<") == 2


def test_a_run_of_another_encoder_is_never_given_the_stored_scenes(folder, tmp_path, monkeypatch):
    encoders = []

    def extract(self, pictures, *_):
        encoders.append(self.pipeline.encoder)
        return [(random_scene(np.random.default_rng(0), 2, width=32), None) for _ in pictures]

    monkeypatch.setattr(RegionExtractor, "extract", extract)
    monkeypatch.setattr(RegionExtractor, "prepare", lambda self, regions=True: None)
    image, run = fill(folder, [0]) / "00.png", RELEASED / "run-1-fineformer"
    foveal.Library(folder).update()
    other = shutil.copytree(run, tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    (other / "config.json").write_text(json.dumps(config | {"pipeline": config["pipeline"] | {"encoder": "an/other"}}))
    assert all(foveal.caption(image, model=model).text for model in (run, other))
    assert encoders == [config["pipeline"]["encoder"], "an/other"]


@pytest.mark.weights
def test_half_a_converted_model_is_made_again(tmp_path, monkeypatch):
    head, states = RegionExtractor(Pipeline(), "cpu").encoder.head, np.ones((1, 768), np.float32)
    [expected] = head(states)
    whole = head.graph.folder
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path))
    for file in shutil.copytree(whole, head.graph.folder).iterdir():
        os.truncate(file, file.stat().st_size // 2)
    assert RegionExtractor(Pipeline(), "cpu").encoder.head(states)[0] == pytest.approx(expected)


@pytest.fixture
def score(cli, tmp_path):
    """Scores saved predictions with the command, which reads no image."""

    def run(task, truths, predictions):
        for name, rows in (("data", truths), ("saved", predictions)):
            (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        done = cli("eval", task, tmp_path / "data.jsonl", "--predictions", tmp_path / "saved.jsonl", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_one_caption_with_a_line_break_is_scored_without_java(score, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    truth, saved = {"captions": ["A dog runs\r\non the grass"]}, {"caption": "A dog\r\nruns on the grass\r\n"}
    report = score("caption", [{"image": "a.jpg", **truth}], [{"image": "a.jpg", **saved}])
    assert (report["BLEU-4"], report["ROUGE-L"], report["CIDEr-D"]) == pytest.approx((100, 100, 0), abs=0.01)
    assert "one image" in report["note"]


def test_an_answers_score_comes_with_its_protocol(score):
    asked = [{"image": "a.jpg", "question": question} for question in ("What colour?", "How many?")]
    truths = [row | {"answers": [answer] * 10} for row, answer in zip(asked, ("black", "none"), strict=True)]
    report = score("ask", truths, [row | {"answer": text} for row, text in zip(asked, ("Black.", "none"), strict=True)])
    assert report["protocol"].startswith("official")
    assert (report["accuracy"], report["accuracy if always normalised"]) == (50, 100)


def test_a_box_on_an_image_with_no_objects_counts_against_a_detector(score):
    dog = {"label": "dog", "box": [0, 0, 10, 10]}
    truths = [{"image": "a.jpg", "objects": [dog]}, {"image": "b.jpg", "objects": []}]
    saved = [{"image": name, "objects": [dog | {"score": sure}]} for name, sure in (("a.jpg", 0.5), ("b.jpg", 0.9))]
    assert score("detect", truths, saved)["AP50"] == pytest.approx(50)
