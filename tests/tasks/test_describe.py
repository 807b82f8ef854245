import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import foveal
from foveal.boxes import intersection, iou
from foveal.data.write import write_jsonl
from foveal.metrics.dense import dense_map, merge_regions, stem_match
from foveal.models.registry import architecture
from foveal.scenes import Scene, l2_normalise
from foveal.store.features import get_feature_store
from foveal.tasks.describe.people import evident_noun
from foveal.tasks.describe.phrasebook import modified, phrasebook
from foveal.tasks.describe.regions import Description, _best_noun, told_apart
from foveal.tasks.draw import PALETTE, _tag_box, draw_legend
from foveal.training.fit import fit
from foveal.training.run import read_run

from support.toy_detect import CASES

LEFT, RIGHT = (0, 0, 10, 10), (20, 0, 30, 10)
boxes = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), *[st.integers(0, 50)] * 2, *[st.integers(1, 50)] * 2)


@pytest.mark.parametrize(
    ("candidate", "reference", "expected"),
    [
        ("a dog", "a dog", 1),
        ("cat", "a dog", 0),
        ("dogs", "dog", 0.6),
        ("a cat", "a dog", 0.25 * 0.4),
        ("dog", "a dog", 0.75 / (0.85 + 0.15 * 0.75) * 0.4),
        ("a dog running", "a dog", (4 / 7) / (0.85 * 4 / 7 + 0.15) * (1 - 0.6 * 0.5**0.2)),
    ],
)
def test_stem_match_follows_meteors_formula(candidate, reference, expected):
    assert stem_match(candidate.split(), reference.split()) == pytest.approx(expected)


def test_true_boxes_that_coincide_share_their_phrases():
    merged, phrases = merge_regions([(RIGHT, "c"), (LEFT, "a"), ((0, 0, 10, 12), "b")])
    assert merged.tolist() == [[0, 0, 10, 11], list(RIGHT)] and phrases == [["a", "b"], ["c"]]


@pytest.mark.parametrize(
    ("predicted", "expected", "located"),
    [
        ([(LEFT, "a dog", 0.9), (RIGHT, "grass", 0.8)], 1, 1),
        ([], 0, 0),
        ([(LEFT, "a dog", 0.9)], 51 / 101, 51 / 101),
        ([(LEFT, "grass", 0.9), (RIGHT, "dog", 0.8)], 0, 1),
        ([(LEFT, "a dog", 0.9), (LEFT, "a dog", 0.8), (RIGHT, "grass", 0.7)], *[(51 + 50 * 2 / 3) / 101] * 2),
        ([((0, 0, 1, 1), "a dog", 0.9), (LEFT, "a dog", 0.8)], 0, 0),  # a weak overlap uses the box up
        ([((0, 0, 10, 5.5), "a dog", 0.9)], *[3 / 5 * 51 / 101] * 2),
    ],
)
def test_map(predicted, expected, located):
    figures = dense_map([predicted], [[(LEFT, "a dog"), (RIGHT, "grass")]])
    assert figures == pytest.approx({"mAP": 100 * expected, "localisation mAP": 100 * located})


def test_a_box_on_an_image_with_no_regions_is_a_false_positive():
    assert dense_map([[(LEFT, "dog", 0.5)], [(LEFT, "dog", 0.9)]], [[(LEFT, "dog")], []])["mAP"] == 50


def test_saved_predictions_are_scored_without_images(tmp_path):
    regions = [{"box": LEFT, "phrase": "a dog"}]
    (tmp_path / "true.jsonl").write_text(
        "\n".join(json.dumps({"image": n, "regions": regions}) for n in ("a.jpg", "b.jpg"))
    )
    (tmp_path / "said.jsonl").write_text(json.dumps({"image": "b.jpg", "regions": regions}))
    report = foveal.evaluate("describe", tmp_path / "true.jsonl", predictions=tmp_path / "said.jsonl")
    assert report["mAP"] == pytest.approx(5100 / 101) and "stand-in" in report["phrase score"]


def test_a_modifier_keeps_the_article_right():
    pairs = [("an apple", "red {}"), ("a car", "orange {}"), ("jeans", "blue {}"), ("a uniform", "{} in red")]
    assert [modified(*pair) for pair in pairs] == ["a red apple", "an orange car", "blue jeans", "a uniform in red"]


@pytest.mark.parametrize(
    ("noun", "looks", "expected"),
    [
        ("a man", ["a man"], "a man"),
        ("a boy", ["a boy"], "a boy"),
        ("a woman", ["a man", "a woman"], "a person"),
        ("a boy", ["a boy", "a girl", "a child"], "a child"),
        ("a child", ["a man", "a woman"], "a person"),
        ("a dog", ["a dog"], "a dog"),
    ],
)
def test_gender_and_age_are_named_only_where_they_are_clear(noun, looks, expected):
    book = phrasebook()
    vector = book.noun_vectors[[one.text in looks for one in book.nouns]].mean(axis=0)
    assert evident_noun(noun, vector) == expected


def test_like_regions_are_told_apart_by_their_order():
    found = [Description(RIGHT, "a dog", 0.9), Description(LEFT, "a dog", 0.8), Description((1, 1, 9, 9), "a dog", 0.7)]
    assert [one.text for one in told_apart(found)] == ["a dog on the right", "a dog on the left"]


@given(st.lists(st.builds(Description, boxes, st.sampled_from(["a dog", "grass"]), st.just(1.0)), max_size=8))
def test_no_phrase_is_given_twice_and_none_is_lost(found):
    kept = told_apart(found)
    assert len({one.text for one in kept}) == len(kept)
    assert {one.text[:5] for one in kept} == {one.text for one in found}


def test_tags_of_boxes_with_one_corner_do_not_hide_each_other():
    tags = []
    for _ in range(4):
        tags.append(_tag_box((0, 0, 300, 200), (20, 20), 640, tags))
    assert intersection(tags, tags).sum() == 4 * 400 and tags[1] == (20, 0, 40, 20)
    picture = np.asarray(draw_legend(Image.new("RGB", (640, 480)), [((0, 0, 300, 200), "a dog")] * 10))
    assert all((np.abs(picture[480:] - np.array(colour)).max(axis=2) < 30).any() for colour in PALETTE)


@pytest.mark.weights
def test_the_phrasebook_covers_the_detector_and_fits_the_encoder():
    book, feature_store = phrasebook(), get_feature_store()
    assert set(feature_store.class_names) <= {name for noun in book.nouns for name in noun.classes}
    assert {name: len(slot.options) for name, slot in book.slots.items()} == {n: len(v) for n, v in book.shifts.items()}
    fresh = feature_store.phrases([f"a photo of {noun.text}." for noun in book.nouns[::-100]])
    assert len(book.nouns) == len(book.noun_vectors) and (fresh * book.noun_vectors[::-100]).sum(axis=1).min() > 0.99


@pytest.mark.weights
def test_phrases_are_specific_and_regions_distinct(samples, tmp_path):
    found = foveal.describe(samples["motorcycle_left"], draw=tmp_path / "out.png")
    assert found[0].text == "a red motorcycle" and len({one.text for one in found}) == len(found) > 2
    assert np.triu(iou(*[[one.box for one in found]] * 2), 1).max() < 0.6
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)
    assert foveal.describe(samples["motorcycle_left"], k=1) == found[:1]
    assert [one.text for one in foveal.describe(np.zeros((1, 1, 3), np.uint8))] == ["a black background"]


@pytest.mark.weights
def test_a_given_box(cli, samples):
    result = cli("describe", samples["astronaut"], "--box", "-20,0,95,510", "--json")
    [found] = map(json.loads, result.stdout.splitlines())
    assert found["box"] == [0, 0, 95, 510] and "flag" in found["text"]
    for box, cause in (("5,5,5,9", "empty"), ("1,2,3", "four numbers")):
        result = cli("describe", samples["astronaut"], "--box", box)
        assert result.returncode == 2 and cause in result.stderr


@pytest.mark.weights
def test_the_default_beats_labels_and_needs_no_torch(samples, tmp_path):
    shutil.copy(samples["motorcycle_left"], tmp_path / "a.png")
    regions = [{"box": foveal.describe(tmp_path / "a.png")[0].box, "phrase": "the shiny red bike"}]
    (tmp_path / "true.jsonl").write_text(json.dumps({"image": "a.png", "regions": regions}))
    report = foveal.evaluate("describe", tmp_path / "true.jsonl", save=tmp_path / "said.jsonl")
    assert report["mAP"] > report["mAP, labels only"] == 0
    assert (
        foveal.evaluate("describe", tmp_path / "true.jsonl", predictions=tmp_path / "said.jsonl")["mAP"]
        == report["mAP"]
    )
    program = "import foveal, sys; foveal.describe(sys.argv[1], device='cpu'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.png"], check=True)


def test_a_densecap_run_describes_and_is_scored(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("foveal.training.loop.draw_curve", lambda *_: None)
    case, run = CASES["densecap"], tmp_path / "run"
    rows, small = case.rows(range(2)), architecture("densecap").presets["small"]
    settings = {key: value for key, value in case.settings.items() if key in small.flat()}
    fit("densecap", small.changed(settings | {"epochs": 1}), rows, [], case.feature_store, run)
    expected = read_run(run).load().describe(rows[0].image)
    assert foveal.describe(rows[0].image, model=run, k=1)[0].box == expected[0][0]
    assert cli("describe", rows[0].image, "--box", "2,2,20,20", "--model", run).stdout.split("\t")[1] == "2,2,20,20"
    write_jsonl(tmp_path / "true.jsonl", rows)
    report = foveal.evaluate("describe", tmp_path / "true.jsonl", model=run, training_images=True)
    assert report["images"] == 2 and "mAP, whole image's phrase" in report and "mAP, labels only" not in report


@pytest.mark.parametrize(
    ("cup_box", "expected"), [((20, 20, 60, 60), "a table"), ((120, 0, 160, 40), "a cup of coffee")]
)
def test_a_detection_is_not_named_after_a_thing_that_lies_on_it(cup_box, expected):
    texts = [noun.text for noun in phrasebook().nouns]
    cup, table = (phrasebook().noun_vectors[texts.index(text)] for text in ("a cup of coffee", "a table"))
    vector, boxes = l2_normalise(0.7 * cup + 0.3 * table), np.array([(0, 0, 100, 100), cup_box], np.float32)
    scene = Scene((200, 100), vector, boxes, ("dining table", "cup"), np.full(2, 0.8), np.stack([vector, cup]))
    assert texts[_best_noun(vector, scene, 0)[0]] == expected
