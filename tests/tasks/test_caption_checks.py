"""What the scene and OCR add to the language model's sentence."""

import pytest

from foveal.perception.ocr import TextLine
from foveal.store.features import get_feature_store
from foveal.tasks.caption.check import Checker, caption_score, presence_log_prob
from foveal.tasks.caption.graphics import KIND_PROMPTS, kind_of, with_kind, with_print

SIGN = [
    TextLine("FIRE", (0, 0, 300, 60)),
    TextLine('"STATION" 9', (0, 70, 300, 125)),
    TextLine("est. 1901", (0, 130, 90, 142)),
]


@pytest.mark.parametrize(
    ("sentence", "lines", "expected"),
    [
        ("A red building.", SIGN, 'A red building, with the text "FIRE STATION 9".'),
        ('A sign that says "Fine Nation".', SIGN, 'A sign, with the text "FIRE STATION 9".'),
        ("A sign that says fine nation on it.", [], "A sign."),
        ('A sign that says "Fire Station".', SIGN, 'A sign that says "Fire Station".'),
        ('A "Stop" sign on a pole.', [], "A sign on a pole."),
        ('A car with the number plate "TC29".', [], "A car."),
        ("A man reads a book.", [], "A man reads a book."),
        ("A red building.", SIGN[2:], "A red building."),
        ("A page.", [TextLine(f"line {n} of many", (0, 0, 300, 60)) for n in range(9)], "A page."),
    ],
)
def test_only_print_that_was_read_is_quoted(sentence, lines, expected):
    assert with_print(sentence, lines, (640, 480)) == expected


def test_a_kind_is_named_once():
    assert with_kind("Two cats.", "a drawing") == "A drawing: two cats."
    assert with_kind("A poster of a cat.", "an advertisement") == "A poster of a cat."
    assert with_kind("Two cats.", None) == "Two cats."


@pytest.mark.weights
def test_a_page_is_a_document_and_a_photo_has_no_kind(samples):
    features = get_feature_store("cpu")
    kinds = [
        kind_of(features.scene(samples[name]).vector, features.phrases(KIND_PROMPTS)) for name in ("page", "coffee")
    ]
    assert kinds == ["a document", None]


@pytest.mark.weights
def test_a_caption_that_names_an_absent_thing_is_penalised_and_scores_low(samples):
    features = get_feature_store("cpu")
    scene, texts = features.scene(samples["coffee"]), ["A cup of coffee.", "A cup of coffee beside a laptop."]
    right, wrong = map(Checker.of(features).evidence(scene), texts)
    assert presence_log_prob(wrong) < -0.5 < presence_log_prob(right)
    scores = list(map(caption_score, (right, wrong), features.phrases(texts) @ scene.vector))
    assert scores[1] < 0.5 < scores[0]
