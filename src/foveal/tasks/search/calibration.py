"""The numbers that turn cosines into search's scores, and the threshold that each word has."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from safetensors.numpy import load_file

from foveal.boxes import Floats
from foveal.calibration import read_calibration
from foveal.disk import ASSETS

WORD_PRIOR = ASSETS / "search_bank" / "word_prior.safetensors"
# Outside these, a word's predicted log frequency says no more about how likely its thing is to be in a picture.
RARE, COMMON = 1.0, 2.7


@dataclass(frozen=True)
class SearchCalibration:
    """A midpoint is the evidence that scores 0.5, and a slope is the log odds for each unit of evidence."""

    runner_up: float  # the second-best region's share of the region evidence
    word_region_share: float  # of the evidence; the whole image has the rest
    sentence_region_share: float
    text_slope: float
    phrase_midpoint: float  # it rises towards the sentence's as a text gets longer
    sentence_midpoint: float
    # A single word's midpoint.
    word_bias: float
    word_mean_similarity: float
    word_frequency: float
    # The log odds of a text that names one of the detector's classes.
    class_evidence: float
    class_confidence: float
    class_bias: float
    synonym_cosine: float  # "sofa" and "couch" are above it, "goat" and "sheep" below
    plural_cosine: float  # "windows" and "window" are above it, "glasses" and "glass" below
    whole_only_discount: float  # how far a whole image's cosine runs above the evidence of a scene with regions
    detail_discount: float  # the best of twice as many regions is this much better by chance
    # Search by example.
    image_midpoint: float
    image_slope: float
    box_midpoint: float
    box_slope: float


CAL = read_calibration("search", SearchCalibration)


@dataclass(frozen=True)
class WordPrior:
    """Two linear functions of a word's vector, so that they serve any word in any language."""

    mean_image: Floats
    frequency_weight: Floats
    frequency_bias: Floats

    def features(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Each word's mean cosine with images, and the log of how often people use it about them."""
        frequency = np.clip(vectors @ self.frequency_weight + self.frequency_bias[0], RARE, COMMON)
        return vectors @ self.mean_image, frequency


def word_midpoint(vector: Floats) -> float:
    """An everyday thing, such as a wall, is in many pictures and the subject of few, so it needs less evidence."""
    mean_similarity, frequency = _word_prior().features(vector)
    return float(CAL.word_bias + CAL.word_mean_similarity * mean_similarity + CAL.word_frequency * frequency)


@cache
def _word_prior() -> WordPrior:
    return WordPrior(**load_file(WORD_PRIOR))
