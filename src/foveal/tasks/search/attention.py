"""Where in a scene each phrase of a sentence looks.

G scenes, Q phrases, R fragments (the whole image, then the regions), D features.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foveal.boxes import Floats, to_unit
from foveal.models.retrieval.matching import Encode
from foveal.nn.focus import RELATION_SHARPNESS, focus
from foveal.probs import softmax
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.store.gallery import NO_LABEL
from foveal.tasks.search.scoring import class_indices, common_direction, head_class
from foveal.text.lexicon import BASIC_COLOURS, NUMBER_OF

SHARPNESS = 60  # of attention, for each unit of cosine
LABEL_PULL = 4  # on the attention of a phrase that names the region's class
SUPPORT = 0.5  # see `focus`


class Phrases(NamedTuple):
    vectors: Floats  # Q x D, less the direction that all nouns share
    classes: np.ndarray  # Q: the detector's class that the phrase ends in, or NO_LABEL
    counts: np.ndarray  # Q: how many of that class it asks for, or 0
    colours: np.ndarray  # Q x BASIC_COLOURS: which ones it names


class Fragments(NamedTuple):
    vectors: Floats  # G x R x D
    mask: np.ndarray  # G x R
    unit_boxes: Floats  # G x R x 4
    classes: np.ndarray  # G x R
    confidences: Floats  # G x R


class Attention(NamedTuple):
    weights: Floats  # G x Q x R
    cosines: Floats  # G x Q x R
    detected: Floats  # G x Q x R: the detector's confidence that the region is of the phrase's class
    pooled_cosines: Floats  # G x Q: with the weighted mean of the fragments


def attend(phrases: Phrases, fragments: Fragments) -> Attention:
    vectors, mask = fragments.vectors, fragments.mask[:, None]
    cosines, gram = phrases.vectors @ vectors.mT, vectors @ vectors.mT
    same = (fragments.classes[:, None] == phrases.classes[:, None]) & (phrases.classes != NO_LABEL)[:, None]
    detected = same * fragments.confidences[:, None]
    weights = softmax(SHARPNESS * cosines + LABEL_PULL * detected, mask)
    weights *= focus(weights, softmax(RELATION_SHARPNESS * gram, mask), mask, SUPPORT)
    weights /= weights.sum(-1, keepdims=True)
    pooled = (weights * cosines).sum(-1) / np.sqrt((weights @ gram * weights).sum(-1))
    return Attention(weights, cosines, detected, pooled)


class Batcher:
    """Lays phrases and scenes out as arrays, with the detector's classes by their indices."""

    def __init__(self, feature_store: FeatureStore) -> None:
        self.feature_store = feature_store

    def phrases(self, texts: Sequence[str], encode: Encode) -> Phrases:
        class_vectors = self.feature_store.class_vectors
        estimates = {text: self.feature_store.extractor.text.estimate(text) for text in texts}
        known = {text: vector for text, vector in estimates.items() if vector is not None}
        known |= {name: class_vectors[index] for name, index in self._class_indices.items()}
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, encode(new), strict=True))
        vectors = np.array([known[text] for text in texts], np.float32).reshape(-1, class_vectors.shape[1])
        lines = [text.replace("gray", "grey").split() for text in texts]
        classes = np.array([head_class(words, self._class_indices) for words in lines], int)
        colours = np.array([[colour in words[:-1] for colour in BASIC_COLOURS] for words in lines], bool)
        # "A black man" is not about a colour in the picture.
        colours = colours.reshape(-1, len(BASIC_COLOURS)) & (classes != self._class_indices.get("person"))[:, None]
        counts = np.array([NUMBER_OF.get(words[0], 0) for words in lines], int)
        return Phrases(vectors - common_direction(self.feature_store), classes, counts, colours)

    def fragments(self, scenes: Sequence[Scene]) -> Fragments:
        lengths = np.array([len(scene) for scene in scenes])
        mask = np.arange(1 + max(2, lengths.max())) <= lengths[:, None]
        vectors = np.zeros((*mask.shape, len(scenes[0].vector)), np.float32)
        unit_boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (*mask.shape, 1))
        classes, confidences = np.full(mask.shape, NO_LABEL), np.zeros(mask.shape, np.float32)
        for index, scene in enumerate(scenes):
            regions = index, slice(1, 1 + len(scene))
            vectors[index, 0], vectors[regions], confidences[regions] = scene.vector, scene.features, scene.scores
            unit_boxes[regions] = to_unit(scene.boxes, scene.size_wh)
            classes[regions] = [self._class_indices.get((label or "").lower(), NO_LABEL) for label in scene.labels]
        return Fragments(vectors, mask, unit_boxes, classes, confidences)

    @cached_property
    def _class_indices(self) -> dict[str, int]:
        return class_indices(self.feature_store)
