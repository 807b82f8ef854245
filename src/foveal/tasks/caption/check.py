"""What an image's scene says of a sentence: whether the things that it names are there, and whether it is right."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from foveal.calibration import read_calibration
from foveal.metrics.absent import named_objects
from foveal.probs import log_sigmoid, sigmoid
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.store.gallery import exact_gallery
from foveal.store.records import PackedScene
from foveal.tasks.describe.people import genders_named, male_leaning
from foveal.tasks.search.scoring import Term, score_term, text_term


@dataclass(frozen=True)
class CaptionCalibration:
    # The log odds that a thing which a caption names is there, from search's log odds for it.
    presence_slope: float
    presence_bias: float
    # The log odds that a caption is right.
    weakest_thing: float  # times search's log odds for the least evident thing that it names
    similarity: float  # times its cosine with the image
    bias: float
    # The log odds that people's captions name a gender. `gender_features` gives what the first three multiply.
    gender_whole_image: float
    gender_best_person: float
    gender_male: float
    gender_bias: float


CAL = read_calibration("caption", CaptionCalibration)
EVIDENT = 1.0  # search's log odds, above which a thing is as good as certain
CLEAR_GENDER = 0.8  # the probability above which the language model is left to judge
MIN_CONFIDENCE = 0.7  # of a detected person whose appearance counts


@dataclass(frozen=True)
class Checker:
    """It needs no store, so another machine can use it."""

    terms: dict[str, Term]  # for each of the detector's classes

    @classmethod
    def of(cls, feature_store: FeatureStore) -> "Checker":
        named = zip(feature_store.class_names, feature_store.class_vectors, strict=True)
        return cls({name: text_term(feature_store, name, vector) for name, vector in named})

    def evidence(self, scene: Scene) -> Callable[[str], list[float]]:
        """A function from a text to search's log odds for each class that it names."""
        gallery = exact_gallery({0: PackedScene.of(scene)}, tuple(self.terms))

        @cache
        def log_odds(name: str) -> float:
            return float(score_term(gallery, self.terms[name]).log_odds[0])

        return lambda text: [log_odds(name) for name in named_objects(text) & self.terms.keys()]


def presence_log_prob(evidence: list[float]) -> float:
    """That every named thing is there."""
    return float(log_sigmoid(CAL.presence_slope * np.array(evidence) + CAL.presence_bias).sum()) if evidence else 0.0


def gender_features(scene: Scene, gender: str) -> tuple[float, float, float]:
    """How far the whole image leans to a gender, how far its likeliest person does, and 1 for male or -1."""
    sign = 1 if gender == "male" else -1
    people = (np.array(scene.labels, object) == "person") & (scene.scores >= MIN_CONFIDENCE)
    best_person = max(sign * male_leaning(scene.features[people]), default=0.0)
    return float(sign * male_leaning(scene.vector)), float(best_person), sign


def gender_doubt(scene: Scene, text: str) -> float:
    """For each gender that a text names, how far the log-probability that people would name it falls short."""
    weights = CAL.gender_whole_image, CAL.gender_best_person, CAL.gender_male
    log_odds = [np.dot(weights, gender_features(scene, gender)) + CAL.gender_bias for gender in genders_named(text)]
    return float((np.log(CLEAR_GENDER) - log_sigmoid(np.array(log_odds))).clip(min=0).sum())


def weakest(evidence: list[float]) -> float:
    return min([*evidence, EVIDENT])


def caption_score(evidence: list[float], similarity: float) -> float:
    return float(sigmoid(CAL.weakest_thing * weakest(evidence) + CAL.similarity * similarity + CAL.bias))
