"""Search with the real models."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.boxes import iou
from foveal.store.features import get_feature_store
from foveal.tasks.search.scoring import text_term

from support.image_files import turned

pytestmark = pytest.mark.weights
CUP = (170, 17, 412, 300)


@pytest.fixture
def library(photo_folder):
    library = foveal.Library(photo_folder)
    library.update()
    return library


def names(hits):
    return [hit.path.stem for hit in hits]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("cat", "chelsea"),
        ("Katze", "chelsea"),
        ("宇航服", "astronaut"),
        ("a red motorbike parked in a garage", "motorcycle_left"),
        ("floodlit towers at dusk", "rocket"),
    ],
)
def test_a_query_finds_its_photo_and_no_other(library, query, name):
    assert names(library.search(query)) == [name]


def test_a_hit_has_the_box_that_matched(library):
    [hit] = library.search("cups", explain=True)
    assert hit.label == "cup" and iou(hit.box, CUP) > 0.8
    assert hit.explanation.detector_confidence > 0.9 and 0.5 < hit.score <= 1


@pytest.mark.parametrize(
    ("query", "label"),
    [("red motorcycle", "motorcycle"), ("a spoon on a red saucer", "spoon"), ("smiling woman", "person")],
)
def test_a_phrase_has_the_box_of_its_subject(library, query, label):
    assert library.search(query, min_score=0)[0].label == label


def test_a_thing_outside_the_detectors_classes_gets_a_region(library):
    hit = library.search("flag", min_score=0)[0]
    assert hit.path.stem == "astronaut" and hit.label is None and hit.box[2] < 200


@pytest.mark.parametrize(("word", "name"), [("table", "coffee"), ("the sky", "rocket")])
def test_an_everyday_thing_is_found_although_it_is_not_the_subject(library, word, name):
    found = names(library.search(word))
    assert name in found and "chelsea" not in found


@pytest.mark.parametrize(("plural", "one"), [("windows", "window"), ("people", "person"), ("the women", "woman")])
def test_a_plural_finds_what_its_singular_does(library, plural, one):
    many, single = ({hit.path: hit.score for hit in library.search(text, min_score=0)} for text in (plural, one))
    assert many == pytest.approx(single, abs=0.02)


def test_a_plural_with_a_meaning_of_its_own_keeps_it():
    assert text_term(get_feature_store("cpu"), "glasses").text == "glasses"
    assert text_term(get_feature_store("cpu"), "the skis").class_index is not None


def test_an_absent_thing_gives_no_match(library, tmp_path):
    assert library.search("the excavator") == library.search("giraffe") == []
    scores = [hit.score for hit in library.search("the excavator", min_score=0)]
    assert len(scores) == 5 and scores == sorted(scores, reverse=True)
    Image.new("RGB", (300, 200), "white").save(tmp_path / "blank.png")
    blank = foveal.Library(tmp_path)
    blank.update()
    assert blank.search("the excavator") == []


def test_examples_and_exclusions(library, samples):
    mirrored = Image.open(samples["chelsea"]).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert names(library.search(like=mirrored)) == ["chelsea"]
    [hit] = library.search(like=samples["coffee"], like_box=CUP)
    assert iou(hit.box, CUP) > 0.7
    assert names(library.search("cup", exclude="spoon")) == []
    assert names(library.search("cup", exclude=["cat"])) == ["coffee"]


def test_odd_boxes_work_or_are_named(library, samples):
    for box in [(300, 100, 301, 140), (-300, -200, 300, 200)]:
        assert len(library.search(like=samples["coffee"], like_box=box, min_score=0)) == 5
    with pytest.raises(foveal.InputError, match=r"box \(5, 5, 5, 5\) is empty"):
        library.search(like=samples["coffee"], like_box=(5, 5, 5, 5))


def test_query_text(library, caplog):
    assert library.search("cat " * 200, min_score=0) and caplog.text.count("cut to 63 tokens") == 1
    for text, cause in [("", "empty"), (" \n", "empty"), ("x" * 200_000, "over the limit")]:
        with pytest.raises(foveal.InputError, match=cause):
            library.search(text)
    encode = get_feature_store().extractor.text.encode
    plain = encode(["a red car"])[0]
    for batch in (["A Red Car"], ["A Red  Car", "a long sentence about several people who wait for a bus in the rain"]):
        assert encode(batch)[0] @ plain > 0.9999


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_turned_photo_gives_the_same_box(samples, tmp_path, orientation):
    (tmp_path / "a.jpg").write_bytes(turned(Image.open(samples["coffee"]), orientation, "JPEG"))
    scene = foveal.scene(tmp_path / "a.jpg")
    assert scene.size_wh == (600, 400) and iou(scene.boxes[scene.labels.index("cup")], CUP) > 0.8


@pytest.mark.parametrize("size", [(1920, 1080), (1080, 1920)])
def test_an_object_at_the_far_edge_is_found(samples, tmp_path, size):
    canvas = Image.new("RGB", size, (120, 120, 120))
    canvas.paste(Image.open(samples["chelsea"]), (size[0] - 451, size[1] - 300))
    canvas.save(tmp_path / "edge.jpg")
    library = foveal.Library(tmp_path)
    library.update()
    assert iou(library.search("cat")[0].box, (size[0] - 451, size[1] - 300, *size)) > 0.6


@pytest.mark.parametrize("size", [(1, 1), (20000, 20)])
def test_extreme_shapes(size):
    scene = foveal.scene(Image.new("RGB", size, "green"))
    assert scene.size_wh == size and np.isfinite(scene.features).all()
    assert (scene.boxes >= 0).all() and (scene.boxes <= size * 2).all()


def test_an_edited_or_deleted_file_is_no_longer_returned(samples, tmp_path):
    shutil.copy(samples["chelsea"], tmp_path / "a.png")
    shutil.copy(samples["chelsea"], tmp_path / "b.png")
    library = foveal.Library(tmp_path)
    library.update()
    assert names(library.search("cat")) == ["a", "b"]
    shutil.copy(samples["coffee"], tmp_path / "a.png")
    (tmp_path / "b.png").unlink()
    assert library.search("cat") == []
    library.update()
    assert (library.search("cat"), names(library.search("cup"))) == ([], ["a"])


def test_a_quick_index_is_searchable(home, photo_folder):
    library = foveal.Library(photo_folder)
    library.update(quick=True)
    [hit] = library.search("cat")
    assert (hit.path.stem, hit.box, hit.label) == ("chelsea", (0, 0, 451, 300), None)


def test_detail_finds_a_small_object_in_a_large_photo(samples, tmp_path):
    canvas = Image.open(samples["rocket"]).resize((3000, 2000))
    canvas.paste(Image.open(samples["chelsea"]).resize((240, 160)), (2300, 1500))
    canvas.save(tmp_path / "large.jpg")
    hits = []
    for detail in (False, True):
        library = foveal.Library(tmp_path, detail=detail)
        library.update()
        hits += library.search("cat", min_score=0, explain=True)
    assert hits[1].explanation.region_similarity > hits[0].explanation.region_similarity + 0.01
    assert iou(hits[1].box, (2300, 1500, 2540, 1660)) > 0.5
    with pytest.raises(foveal.InputError, match=r"other models or options.*foveal index \S+ --no-detail"):
        foveal.Library(tmp_path, detail=False).search("cup")


def test_the_vector_index_gives_the_exact_results(library, photo_folder, monkeypatch):
    expected = [library.search(query, k=k) for query in ("cat", "a rocket at dusk") for k in (1, None)]
    for name, value in {"EXACT_LIMIT": 2, "SHORTLIST": 1, "SHORTLIST_PER_HIT": 1}.items():
        monkeypatch.setattr(f"foveal.store.view.{name}", value)
    large = foveal.Library(photo_folder)
    assert [large.search(query, k=k) for query in ("cat", "a rocket at dusk") for k in (1, None)] == expected


def test_any_name_stays_intact(samples, tmp_path, cli):
    odd = [os.fsdecode(b"caf\xe9"), "two\nlines", "🐈 100%_\u202fPM", "[red]<b>", "=1+1", "\x1b[31m"]
    for name in odd:
        shutil.copy(samples["chelsea"], tmp_path / f"{name}.png")
    lines = cli("search", "cat", tmp_path, "--json").stdout.splitlines()
    assert {json.loads(line)["path"] for line in lines} == {str(tmp_path / f"{name}.png") for name in odd}
    shown = cli("search", "cat", tmp_path).stdout
    assert len(shown.splitlines()) == len(odd) and "\x1b" not in shown
    assert all(part in shown for part in ["two\\nlines", "🐈 100%_\u202fPM", "[red]<b>", "=1+1"])


def test_search_command(samples, tmp_path, cli):
    unindexed = cli("search", "cat", tmp_path, "--no-update")
    assert unindexed.returncode == 2 and f"foveal index {tmp_path}" in unindexed.stderr
    assert cli("search", "cat", tmp_path).returncode == 1
    shutil.copy(samples["coffee"], tmp_path / "a:b.png")
    assert cli("search", "cup", tmp_path, "--no-update").returncode == 1
    assert "detector_confidence=" in cli("search", "cup", tmp_path, "--explain").stdout
    assert cli("search", tmp_path, "--like", f"{tmp_path}/a:b.png:170,17,412,300", "--all").stdout.endswith("\tcup\n")
    assert cli("search", "cup", tmp_path, "--not", "spoon").returncode == 1
    for bad in (["-k", "0"], ["--min-score", "50"], ["--device", "tpu"], ["--like", "nothing.jpg"]):
        assert cli("search", "cup", tmp_path, *bad).returncode == 2


def test_demo(cli):
    done = cli("demo")
    assert done.returncode == 0 and "chelsea.png" in done.stdout and done.stderr.count("no match") == 1


def test_eval_search(library, photo_folder, tmp_path, cli):
    captions = {
        "chelsea": ["a tabby cat", "a kitten's face"],
        "coffee": ["espresso"],
        "astronaut": ["a woman in a space suit"],
    }
    objects = {"chelsea": ["cat"], "coffee": ["cup", "spoon"], "astronaut": []}
    data = tmp_path / "data.jsonl"

    def score(rows, *options):
        data.write_text("".join(json.dumps({"image": f"{name}.png", **row}) + "\n" for name, row in rows.items()))
        return json.loads(cli("eval", "search", data, "--images", photo_folder, "--json", *options).stdout)

    report = score({name: {"captions": texts} for name, texts in captions.items()}, "--save", tmp_path / "out.jsonl")
    assert (report["queries"], report["text_to_image_r@1"], report["image_to_text_r@1"]) == (4, 100, 100)
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[2])["images"][0].endswith("coffee.png")
    rows = {
        name: {"objects": [{"label": label, "box": [0, 0, 200, 200]} for label in labels]}
        for name, labels in objects.items()
    }
    report = score(rows, "--set", "min_images=1")
    assert (report["map"], report["map_large"], report["no_match_when_present"]) == (100, 100, 0)
    assert "exists, and is kept" in cli("eval", "search", data, "--save", data).stderr
    assert "no option 'colour'" in cli("eval", "search", data, "--set", "colour=red").stderr


def test_negation_in_a_query_leaves_out_what_it_names(library):
    assert library.search("cup without a cat") == library.search("cup", exclude="cat") != []
    assert library.search("a cup with no spoon") == []
    hits = library.search("no people")
    assert sorted(names(hits)) == ["chelsea", "coffee", "motorcycle_left", "rocket"]
    assert all(hit.box[:2] == (0, 0) and hit.label is None for hit in hits)
