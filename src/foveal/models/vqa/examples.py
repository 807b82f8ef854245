"""A question and its image's scene as the arrays that a trained answerer reads.

B questions, R regions, D features, H hints, T words, E text features, K answers that annotators gave.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from cachetools import LRUCache, cached

from foveal.boxes import Floats
from foveal.data.rows import QuestionRow
from foveal.models.regions import read_regions
from foveal.models.settings import PositiveInt, Probability, Settings
from foveal.models.spec import DataSpec
from foveal.models.vqa.answering import targets
from foveal.models.vqa.hints import region_hints
from foveal.nn.padding import Array
from foveal.scenes import OnDemand, Scene
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import UNKNOWN
from foveal.text.words import split_words

CACHE_BYTES = 256 * 2**20  # of examples already built
Example = TypeVar("Example", bound=tuple)


@dataclass(frozen=True)
class AnswerConfig(Settings):
    """The settings that every answerer over regions has."""

    width: PositiveInt = 128
    word_width: PositiveInt = 128
    region_width: int = 128  # regions are first projected to this; 0 takes them as they are
    dropout: Probability = 0.3
    feature_dropout: Probability = 0.3
    min_votes: PositiveInt = 6  # for an answer to be learned
    max_answers: PositiveInt = 3129
    min_count: PositiveInt = 2  # for a question's word to be known
    open_vocabulary: bool = False  # any other word is read too, through the text encoder
    max_words: PositiveInt = 14
    max_regions: int = 16
    image: bool = True  # false gives the question-only baseline
    hints: bool = True  # each region's box and confidence, whether the question names it, and the count of those
    zero_shot: bool = True  # learn a residual on how well regions match words, where features are aligned with text


# A run that is older than a setting gets the default above, so what came later is turned on here.
SMALL_SETTINGS: dict[str, Any] = {"open_vocabulary": True}
# What the published systems do, where the defaults above differ.
PAPER_SETTINGS: dict[str, Any] = {
    "open_vocabulary": True,  # GloVe has a vector for nearly any word
    "region_width": 0,
    "feature_dropout": 0.0,
    "min_count": 1,
    "max_regions": 100,
    "hints": False,
    "zero_shot": False,
}


class QuestionBatch(NamedTuple, Generic[Array]):
    """Region 0 is the whole image."""

    features: Array  # B x R x D
    hints: Array  # B x R x H
    mask: Array  # B x R
    words: Array  # B x T
    word_vectors: Array  # B x T x E: the text encoder's for words outside the vocabulary, and 0 for the others
    answers: Array  # B x K: indices among the labels
    vote_shares: Array  # B x K: of the votes for labels; 0 at padding
    accuracies: Array  # B x K: each one's VQA accuracy; 0 at padding
    truth: Sequence[tuple[str, ...]]  # B tuples of answers, as the annotators wrote them


class ExampleBuilder:
    """Makes examples for one model."""

    def __init__(self, config: AnswerConfig, spec: DataSpec, feature_store: FeatureStore) -> None:
        self.config, self.vocabulary, self.feature_store = config, spec.vocabulary, feature_store
        self.label_ids = {label: index for index, label in enumerate(spec.labels)}
        self.class_names = feature_store.class_names if config.hints and feature_store.pipeline.features is None else ()
        self.text_width = spec.text_width
        self.new_words: dict[str, Floats] = {}

    def examples(self, rows: Sequence[QuestionRow]) -> Sequence[QuestionBatch[np.ndarray]]:
        scenes = self.feature_store.scenes([row.image for row in rows])
        self.encode_new_words([row.question for row in rows], self.feature_store.phrases)
        return cached_examples(len(rows), lambda i: self.example(scenes[i], rows[i].question, rows[i].answers))

    def encode_new_words(self, questions: Sequence[str], encode: Callable[[Sequence[str]], Floats]) -> None:
        """With `open_vocabulary`, find a vector for each word that has none yet."""
        if not self.config.open_vocabulary:
            return
        words = [*dict.fromkeys(word for question in questions for word in self._words(question))]
        pairs = zip(words, self.vocabulary.encode(words), strict=True)
        if new := [word for word, word_id in pairs if word_id == UNKNOWN and word not in self.new_words]:
            self.new_words.update(zip(new, encode(new), strict=True))

    def _words(self, question: str) -> list[str]:
        return split_words(question)[: self.config.max_words]

    def example(self, scene: Scene, question: str, answers: tuple[str, ...] = ()) -> QuestionBatch[np.ndarray]:
        features, boxes, mask = read_regions(scene, slice(self.config.max_regions if self.config.image else 0))
        features = features.astype(np.float16)
        hints = region_hints(scene, boxes, question, self.class_names)
        if not self.config.image:
            features, hints = np.zeros_like(features), np.zeros_like(hints)
        # A user's words are encoded in memory, since `phrases` would write them to disk.
        self.encode_new_words([question], lambda new: self.feature_store.extractor.text.encode(new))
        words = self._words(question)
        ids = np.array(self.vocabulary.encode(words) or [UNKNOWN])
        vectors = np.zeros((len(ids), self.text_width), np.float16)
        for index, word in enumerate(words):
            vectors[index] = self.new_words.get(word, 0)
        return QuestionBatch(features, hints, mask, ids, vectors, *targets(answers, self.label_ids), answers)  # type: ignore[arg-type]


def cached_examples(count: int, build: Callable[[int], Example]) -> Sequence[Example]:
    """Examples that are built on demand from their index. The latest are kept, up to `CACHE_BYTES`."""
    return OnDemand(range(count), cached(LRUCache(CACHE_BYTES, _array_bytes))(build))


def _array_bytes(value: object) -> int:
    """Of an array, or of the arrays in nested tuples."""
    if isinstance(value, tuple):
        return sum(map(_array_bytes, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0
