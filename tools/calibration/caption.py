"""How the scene checks a caption, from COCO training images.

An image's own captions are right. Wrong ones name a thing that it lacks, and that captions of the most similar images
name: like the model's errors, it suits the setting. They are those captions, or its own with that thing added.
"""

from pathlib import Path

import numpy as np

from calibration.regression import logistic
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow, CaptionRow
from foveal.metrics.absent import named_objects
from foveal.store.features import get_feature_store
from foveal.tasks.caption.check import CaptionCalibration, Checker, gender_features, weakest
from foveal.tasks.describe.people import GENDERED_WORDS, genders_named
from foveal.tasks.describe.phrasebook import with_article

CAPTIONS, NEIGHBOURS = 2, 3  # of each image
WRONG_THINGS, WRONG_CAPTIONS = 0.04, 0.15  # the priors, as shares of what an unchecked model writes


def fit(data: Path) -> CaptionCalibration:
    features = get_feature_store("cpu")
    boxes = {row.image: row.objects for row in read_rows(data / "coco/boxes-all.train.jsonl", BoxRow)}
    rows = [row for row in read_rows(data / "coco/captions-all.train.jsonl", CaptionRow) if row.image in boxes]
    scenes, checker = features.scenes([row.image for row in rows]), Checker.of(features)
    vectors = np.array([scene.vector for scene in scenes])
    things, captions = [], []
    for row, scene in zip(rows, scenes, strict=True):
        evidence, own = checker.evidence(scene), list(row.captions[:CAPTIONS])
        present = {thing.label for thing in boxes[row.image]}.union(*map(named_objects, row.captions))
        neighbours = np.argsort(-vectors @ scene.vector)[1 : NEIGHBOURS + 1]
        nearby = [text for index in neighbours for text in rows[index].captions[:CAPTIONS]]
        named = sorted(set().union(*map(named_objects, own + nearby)))
        things += [([log_odds], name in present) for name in named for log_odds in evidence(name)]
        wrong = [text for text in nearby if named_objects(text) - present][:1]
        wrong += [f"{own[0].rstrip('. ')} with {with_article(name)}." for name in named if name not in present][:2]
        for text, vector in zip(own + wrong, features.phrases(own + wrong), strict=True):
            captions.append(([weakest(evidence(text)), vector @ scene.vector], text in own))
    return CaptionCalibration(
        *with_prior(things, WRONG_THINGS), *with_prior(captions, WRONG_CAPTIONS), *gender_weights(rows, scenes)
    )


def gender_weights(rows, scenes):
    """Of the images whose captions name any gender: which do they name?"""
    cases = [
        (gender_features(scene, gender), gender in named)
        for row, scene in zip(rows, scenes, strict=True)
        if (named := genders_named(" ".join(row.captions)))
        for gender in GENDERED_WORDS
    ]
    weights, bias = logistic(*map(np.array, zip(*cases, strict=True)))
    return *weights, bias


def with_prior(cases, wrong_share):
    features, right = (np.array(column) for column in zip(*cases, strict=True))
    weights, bias = logistic(features, right)
    return *weights, bias - np.log(right.sum() / (~right).sum()) + np.log((1 - wrong_share) / wrong_share)
