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


CAL = read_calibration("caption", CaptionCalibration)
EVIDENT = 1.0  # search's log odds, above which a thing is as good as certain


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


def weakest(evidence: list[float]) -> float:
    return min([*evidence, EVIDENT])


def caption_score(evidence: list[float], similarity: float) -> float:
    return float(sigmoid(CAL.weakest_thing * weakest(evidence) + CAL.similarity * similarity + CAL.bias))
