"""When people name a gender or an age, from the referring expressions of COCO training images.

The describer's other numbers were chosen by trial, and keep their values.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from calibration.regression import logistic
from foveal.boxes import iou
from foveal.data.read import read_rows
from foveal.data.rows import ExpressionRow
from foveal.store.features import get_feature_store
from foveal.tasks.describe.calibration import CAL, DescribeCalibration
from foveal.tasks.describe.people import (
    GENDERED_WORDS,
    child_leaning,
    male_leaning,
)
from foveal.text.words import words

SAME_PERSON = 0.6  # IoU
AGES = {"child": {"boy", "kid", "child", "baby", "toddler"}, "adult": {"man", "woman", "lady", "guy"}}  # "girl" is both


def fit(data: Path) -> DescribeCalibration:
    people = described_people(get_feature_store("cpu"), read_rows(data / "coco/expressions.train.jsonl", ExpressionRow))
    male_slope, male_bias = fit_pair(people, male_leaning, GENDERED_WORDS["male"], GENDERED_WORDS["female"])
    child_slope, child_bias = fit_pair(people, child_leaning, AGES["child"], AGES["adult"])
    return replace(CAL, male_slope=male_slope, male_bias=male_bias, child_slope=child_slope, child_bias=child_bias)


def described_people(feature_store, rows):
    """Each detected person's vector, with all the words of the expressions that refer to that person."""
    people = {}
    for row in rows:
        scene = feature_store.scene(row.image)
        overlaps = iou(row.box, scene.boxes)[0] * [label == "person" for label in scene.labels]
        if overlaps.max() >= SAME_PERSON:
            index = overlaps.argmax()
            people.setdefault((row.image, index), (scene.features[index], set()))[1].update(words(row.expression))
    return list(people.values())


def fit_pair(people, leaning, first, second):
    """The slope and bias for `first` against `second`, with neither taken to be the commoner."""
    cases = [(vector, bool(said & first)) for vector, said in people if bool(said & first) != bool(said & second)]
    vectors, labels = map(np.array, zip(*cases, strict=True))
    print(f"{labels.sum()} people against {(~labels).sum()}")
    [slope], bias = logistic(leaning(vectors)[:, None], labels)
    return slope, bias - np.log(labels.sum() / (~labels).sum())
