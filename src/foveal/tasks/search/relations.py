"""Whether two boxes lie as a sentence says that two things do. `tools/train_relations.py` trains the weights.

The words around two phrases choose the weights of a logistic function of two boxes' geometry. It gives 0.5 where
the boxes say nothing.

N triples, K pairs of fragments, R fragments, F features of a pair.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from foveal.boxes import Floats
from foveal.disk import ASSETS
from foveal.probs import sigmoid
from foveal.tasks.search.attention import Attention
from foveal.text.lexicon import DETERMINERS
from foveal.text.phrases import Triple

FOLDER = ASSETS / "relations"
WEIGHTS, NGRAMS, TRAINING_IMAGES = FOLDER / "model.safetensors", FOLDER / "ngrams.json", FOLDER / "images.json"
TOP_FRAGMENTS = 3  # of each phrase
DETECTED_POWER = 6  # a relation is read from tight boxes, so it leans on detections more than attention does


class BoxPairs(NamedTuple):
    """The likeliest fragments for each triple's subject and object."""

    subjects: np.ndarray  # N x K: indices of fragments
    objects: np.ndarray  # N x K
    weights: Floats  # N x K, with rows that sum to 1
    geometry: Floats  # N x K x F


@dataclass(frozen=True)
class RelationModel:
    indices: dict[str, int]
    table: Floats  # n-grams x F

    def predicates(self, triples: Sequence[Triple]) -> Floats:
        """N x F. Words that were not seen in training say nothing."""
        known = [[self.indices[ngram] for ngram in ngrams(triple) if ngram in self.indices] for triple in triples]
        return np.array([self.table[rows].sum(axis=0) for rows in known], np.float32).reshape(-1, self.table.shape[1])


@cache
def relation_model() -> RelationModel:
    names = json.loads(NGRAMS.read_bytes())
    return RelationModel({name: index for index, name in enumerate(names)}, load_file(WEIGHTS)["table"])


def ngrams(triple: Triple) -> list[str]:
    """Single words and pairs of words, each marked with its side of the phrases. The empty one is the bias."""
    found = [""]
    for side, words in (("before", triple.before), ("between", triple.predicate), ("after", triple.after)):
        said = [word for word in words if word not in DETERMINERS or word == "its"]
        if said:
            found += [f"{side} {word}" for word in said]
            found += [f"{side} {first} {second}" for first, second in pairwise([*said, "$"])]
    return found


def pair_probs(predicates: Floats, pairs: BoxPairs) -> Floats:
    """N x K: the probability that a pair is the two things, and that they lie as the predicate says."""
    return pairs.weights * sigmoid(np.einsum("nkf,nf->nk", pairs.geometry, predicates))


def box_pairs(
    attention: Attention, unit_boxes: Floats, scenes: np.ndarray, subjects: np.ndarray, objects: np.ndarray
) -> BoxPairs:
    """The last three arguments give each triple's index among the attention's scenes, and two among its phrases."""
    top, top_weights = [], []
    for phrases in (subjects, objects):
        weights = attention.weights[scenes, phrases] * np.exp(DETECTED_POWER * attention.detected[scenes, phrases])
        top.append(np.argsort(-weights, axis=1, kind="stable")[:, :TOP_FRAGMENTS])
        top_weights.append(np.take_along_axis(weights, top[-1], axis=1))
    first, second = np.repeat(top[0], TOP_FRAGMENTS, axis=1), np.tile(top[1], TOP_FRAGMENTS)
    weights = np.repeat(top_weights[0], TOP_FRAGMENTS, axis=1) * np.tile(top_weights[1], TOP_FRAGMENTS)
    weights = np.where(first == second, 0.1 * weights, weights)  # two things seldom share a region
    features = geometry(unit_boxes[scenes[:, None], first], unit_boxes[scenes[:, None], second])
    # Boxes that the detector has named can be trusted further than the rest, so each kind has weights of its own.
    sure_first = np.take_along_axis(attention.detected[scenes, subjects], first, axis=1)
    sure_second = np.take_along_axis(attention.detected[scenes, objects], second, axis=1)
    sure = np.sqrt(sure_first * sure_second)[..., None]
    features = np.concatenate([sure * features, (1 - sure) * features], axis=-1)
    return BoxPairs(first, second, weights / weights.sum(axis=1, keepdims=True), features)


def geometry(subjects: Floats, objects: Floats) -> Floats:
    """... x 4 unit boxes give ... x F signed features, each from -1 to 1."""
    (a_low, a_high), (b_low, b_high) = np.split(subjects, 2, axis=-1), np.split(objects, 2, axis=-1)
    a_size, b_size = np.maximum(a_high - a_low, 1e-3), np.maximum(b_high - b_low, 1e-3)
    offset = (a_low + a_high - b_low - b_high) / 2
    overlap = np.minimum(a_high, b_high) - np.maximum(a_low, b_low)  # negative for a gap
    shared, a_area, b_area = (sides.prod(axis=-1, keepdims=True) for sides in (overlap.clip(0), a_size, b_size))
    features = (
        np.ones_like(shared),
        np.tanh(offset / 0.05),
        np.tanh(2 * offset / (a_size + b_size)),
        np.tanh(np.abs(offset) / 0.2),
        np.tanh(overlap / np.minimum(a_size, b_size)),
        np.tanh((a_high - b_high)[..., 1:] / 0.05),  # the nearer thing usually ends lower in the picture
        np.tanh((a_low - b_low)[..., 1:] / 0.05),
        shared / a_area,
        shared / b_area,
        np.tanh(np.log(a_area / b_area) / 2),
    )
    return np.concatenate(features, axis=-1, dtype=np.float32)
