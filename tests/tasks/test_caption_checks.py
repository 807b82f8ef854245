"""What the scene and OCR add to the language model's sentence."""

import numpy as np
import pytest

from foveal.perception.ocr import TextLine
from foveal.scenes import Scene
from foveal.store.features import get_feature_store
from foveal.tasks.caption.check import Checker, caption_score, gender_doubt, presence_log_prob
from foveal.tasks.caption.graphics import KIND_PROMPTS, kind_of, with_kind, with_print
from foveal.tasks.describe.phrasebook import phrasebook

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
        ("The word Fine is painted on a wall.", SIGN, 'Words are painted on a wall, with the text "FIRE STATION 9".'),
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


def test_a_gender_costs_more_the_less_the_scene_shows_it():
    def doubts(*looks):
        book = phrasebook()
        vector = book.noun_vectors[[noun.text in looks for noun in book.nouns]].mean(axis=0)
        scene = Scene((9, 9), vector, np.float32([[0, 0, 9, 9]]), ("person",), np.float32([1]), vector[None])
        return [gender_doubt(scene, text) for text in ("A woman.", "A person and his dog.", "A human.")]

    (woman, man, neither), unclear = doubts("a woman"), doubts("a man", "a woman")
    assert woman == neither == 0 < unclear[0] < doubts("a man")[0] and man > 2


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
