"""How far a picture shows the things that facts and articles name."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from foveal.answers import Evidence
from foveal.boxes import Box, Floats, to_box
from foveal.data.rows import NamedEntity
from foveal.perception.phrase_table import phrase_table
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.text.lexicon import DETERMINERS, FUNCTION_WORDS, IRREGULAR_PLURALS
from foveal.text.words import singular, words

SURE_LABEL = 0.7  # the detector's confidence from which a label counts
SEEN_WORDS = 12
MAX_NAME_WORDS = 3  # a longer phrase is taken for no visible thing
SCALE = 10  # brings the cosines of a text and a region to about 1


class ImageScores(NamedTuple):
    """How far a picture shows a named thing. Cosines are less that of the mean word."""

    region: float  # its cosine with the best region
    image: float  # and with the whole image
    label: float  # the detector's confidence in it
    listed: float  # whether it is among `ImageMatcher.seen`


class ImageMatcher:
    def __init__(self, feature_store: FeatureStore, scene: Scene) -> None:
        self.feature_store, self.scene = feature_store, scene
        self._regions = np.vstack([scene.vector, scene.features])
        self._words, self._vectors = _common_words(feature_store)
        self._baseline = self._regions @ self._vectors.mean(axis=0)
        self._confidence: dict[str, float] = {}
        self._boxes: dict[str, Box] = {}
        for label, score, box in zip(scene.labels, scene.scores, scene.boxes, strict=True):  # the most confident first
            if label:
                self._confidence.setdefault(plain_name(label), score)
                if score >= SURE_LABEL:
                    self._boxes.setdefault(label, to_box(box))
        self.labels = list(self._boxes)

    @property
    def detected(self) -> list[NamedEntity]:
        """Each kind of thing that the detector is sure of, at its best box."""
        return [NamedEntity(label, box) for label, box in self._boxes.items()]

    def evidence(self, *names: str) -> list[Evidence]:
        """Where the detector has found the things of these names."""
        return [Evidence.of_entity(entity) for entity in self.detected if entity.name in map(plain_name, names)]

    @cached_property
    def seen(self) -> list[str]:
        """The detector's labels, and the common words that best fit the image or one of its regions."""
        scores = self._regions @ self._vectors.T - self._baseline[:, None]
        best = [*np.argsort(-scores[0])[: SEEN_WORDS // 2], *np.argsort(-scores.max(axis=0))[:SEEN_WORDS]]
        return list(dict.fromkeys([*self.labels, *(plain_name(self._words[index]) for index in best)]))

    def scores(self, names: Sequence[str], encoded: int = 0) -> Floats:
        """N x 4: the `ImageScores` of each name.

        Common words have their vectors at hand. Of the other names, only the first `encoded` are worth the encoder's
        time, and the rest score 0.
        """
        plain = [plain_name(name) for name in names]
        short = [name for name in dict.fromkeys(plain) if 0 < len(name.split()) <= MAX_NAME_WORDS]
        estimate = self.feature_store.extractor.text.estimate
        vectors = {name: vector for name in short if (vector := estimate(name)) is not None}
        if rare := [name for name in short if name not in vectors][:encoded]:
            vectors.update(zip(rare, self.feature_store.phrases(rare), strict=True))
        scores = np.zeros((len(names), len(ImageScores._fields)), np.float32)
        for row, name in enumerate(plain):
            if name in vectors:
                cosines = SCALE * (self._regions @ vectors[name] - self._baseline)
                scores[row] = ImageScores(cosines.max(), cosines[0], self._confidence.get(name, 0), name in self.seen)
        return scores

    def visibility(self, names: Sequence[str]) -> Floats:
        """The mean of each name's `region` and `image` scores."""
        return self.scores(names)[:, :2].mean(axis=1)

    def name_of(self, text: str) -> str:
        """What the detector has found is named in the singular: "Zebras" gives "zebra"."""
        plain = plain_name(text)
        return plain if plain in self.labels and words(text)[-1] != plain.split()[-1] else text


@lru_cache(2**16)
def plain_name(text: str) -> str:
    """In lower case and in the singular, and without a leading article."""
    parts = words(text)
    while parts and parts[0] in DETERMINERS:
        parts.pop(0)
    if parts:
        parts[-1] = IRREGULAR_PLURALS.get(parts[-1]) or singular(parts[-1])
    return " ".join(parts)


@cache
def _common_words(feature_store: FeatureStore) -> tuple[list[str], Floats]:
    """The shipped table's words with their vectors, or for another encoder the detector's classes."""
    if not (table := phrase_table(feature_store.pipeline.encoder_revision)):
        return list(feature_store.class_names), feature_store.class_vectors
    texts = [text for text in table.rows if text.isalpha() and text not in FUNCTION_WORDS]
    return texts, np.stack([table[text] for text in texts])
