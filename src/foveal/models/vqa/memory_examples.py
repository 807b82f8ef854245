"""The memory network's settings, and a question with its memory as arrays.

B questions, T words, M facts, U distinct wordings of facts, N nodes, A labels, E the sentence encoder's width, and F
the features of a retrieved fact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

import numpy as np

from foveal.answers import Question
from foveal.knowledge.index.facts import FactIndex
from foveal.knowledge.retrieval.picture import ImageMatcher, plain_name
from foveal.knowledge.retrieval.vectors import TextVectors
from foveal.metrics.vqa import normalise
from foveal.models.settings import PositiveInt, Probability, Settings
from foveal.models.spec import DataSpec
from foveal.models.vqa.memory_facts import NOWHERE, REVERSED, Memory, MemoryBuilder, retrieved_memory, wordings
from foveal.nn.padding import Array, pad_ids
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import UNKNOWN

MAX_WORDS = 40


@dataclass(frozen=True)
class MemoryConfig(Settings):
    facts: str = field(default="", metadata={"path": True})  # the file to train with
    width: PositiveInt = 64
    hops: PositiveInt = 3
    linked: bool = True
    pretrained: bool = False  # read text through the frozen sentence encoder, and retrieve where no entity is named
    max_facts: PositiveInt = 600
    max_answers: PositiveInt = 5000
    min_count: PositiveInt = 2  # for a word to be known
    word_dropout: Probability = 0.05
    key_dropout: Probability = 0.5  # of pretrained training questions, which must find their facts by cosine alone
    withheld: Probability = 0.1  # of training questions, which lose their answer's facts to teach saying so


class MemoryBatch(NamedTuple, Generic[Array]):
    """Without `pretrained`, E is 0. So is F where no fact was retrieved."""

    words: Array  # B x T
    word_vectors: Array  # B x T x E
    wordings: Array  # B x U x T; for `pretrained`, B x U x 1, which is 1 for a fact that is read backwards
    wording_vectors: Array  # B x U x E
    wording_ids: Array  # B x M: each fact's index among the wordings
    features: Array  # B x M x F; zero but for retrieved facts
    starts: Array  # B x M: nodes
    ends: Array  # B x M
    mask: Array  # B x M
    targets: Array  # B x (A + N): 1 for each label and node that is a right answer
    memory: Sequence[Memory]
    truth: Sequence[tuple[str, ...]]


class MemoryExamples:
    """Makes examples for one model from one index of facts."""

    def __init__(
        self, config: MemoryConfig, spec: DataSpec, index: FactIndex | None, feature_store: FeatureStore
    ) -> None:
        self.config, self.spec, self.index, self.feature_store = config, spec, index, feature_store
        self.build_memory = MemoryBuilder(index, config.hops, config.max_facts)
        self.vectors = TextVectors(feature_store.device)
        self.label_ids = {label: index for index, label in enumerate(spec.labels)}

    def __call__(self, question: Question, answers: tuple[str, ...] = ()) -> MemoryBatch[np.ndarray]:
        memory = self._memory(question)
        distinct: dict[tuple[str, ...], int] = {}  # many facts share a wording, which is encoded once
        wording_ids = [distinct.setdefault(text, len(distinct)) for text in wordings(memory, self.config.linked)]
        # One fact of padding, so that no axis is ever empty.
        starts, ends = np.array([(slot.start, slot.end) for slot in memory.slots] + [(NOWHERE, NOWHERE)]).T
        features = np.zeros((len(starts), 0), np.float32)
        if memory.features is not None:
            features = np.pad(memory.features, [(0, 1), (0, 0)])
        return MemoryBatch(
            *self._encode_texts(memory.question[:MAX_WORDS], [text[:MAX_WORDS] for text in distinct] or [()]),
            np.array([*wording_ids, 0]),
            features,
            starts,
            ends,
            np.arange(len(starts)) < len(memory.slots),
            self._targets(memory, answers),
            memory,  # type: ignore[arg-type]
            answers,  # type: ignore[arg-type]
        )

    def _memory(self, question: Question) -> Memory:
        if question.entities or not (self.config.pretrained and self.index):
            return self.build_memory(question.text, question.entities)
        image = ImageMatcher(self.feature_store, self.feature_store.scene(question.image))
        return retrieved_memory(self.index, self.vectors, image, question.text)

    def _encode_texts(
        self, question: Sequence[str], facts: Sequence[tuple[str, ...]]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The fields of a `MemoryBatch` from `words` to `wording_vectors`."""
        if not self.config.pretrained:
            ids = np.array(self.spec.vocabulary.encode(question) or [UNKNOWN])
            fact_ids = pad_ids(map(self.spec.vocabulary.encode, facts))
            return ids, np.zeros((len(ids), 0), np.float16), fact_ids, np.zeros((len(facts), 0), np.float16)
        states = self.vectors.token_states(" ".join(question)).astype(np.float16)
        vectors = self.vectors([" ".join(word for word in fact if word != REVERSED) for fact in facts])
        backwards = np.array([[REVERSED in fact] for fact in facts], np.int64)
        return np.full(len(states), UNKNOWN), states, backwards, vectors.astype(np.float16)

    def _targets(self, memory: Memory, answers: Sequence[str]) -> np.ndarray:
        normalised = set(map(normalise, answers))
        labels = np.zeros(len(self.label_ids), np.float32)
        labels[[self.label_ids[answer] for answer in normalised if answer in self.label_ids]] = 1
        if not self.config.linked:
            return labels
        nodes = [bool(name) and normalise(name) in normalised for name in memory.names]
        if memory.features is not None and not any(nodes):  # "zebras" for "zebra" is no reason to give up
            nodes = [bool(name) and plain_name(name) in map(plain_name, answers) for name in memory.names]
        return np.concatenate([labels, nodes], dtype=np.float32)
