"""What the trained answerers over regions share: word vectors, the embedding of a batch, validation and serving.

B questions, R regions, T words, A answers, D features, E the text encoder's width.
"""

import logging
from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.answers import Answer, Evidence, Question
from foveal.boxes import Floats
from foveal.data.rows import QuestionRow
from foveal.metrics.vqa import votes
from foveal.models.base import Model, collate, subsample
from foveal.models.settings import Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.models.vqa.answering import METRIC, answer_labels, attended, choose, covering_votes, score
from foveal.models.vqa.examples import AnswerConfig, ExampleBuilder, QuestionBatch
from foveal.models.vqa.hints import ATTENTION_INIT
from foveal.nn.layers import FeatureScaler
from foveal.nn.masking import masked_max, masked_mean
from foveal.nn.padding import pad_ids
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import PAD, UNKNOWN, Vocabulary, commonest
from foveal.text.words import split_words

log = logging.getLogger("foveal")
Config = TypeVar("Config", bound=AnswerConfig)
STATISTICS_EXAMPLES = 2000
EVIDENCE_REGIONS = 5
MIN_EVIDENCE_WEIGHT = 0.05  # of the attention, for a region to be given as evidence
HINT_GAIN = 4.0  # a few hints must count beside hundreds of features
SMALL_SCHEDULE = Schedule(
    epochs=12, batch_size=64, learning_rate=3e-3, weight_decay=0.1, warmup_steps=20, clip_norm=5, min_steps=200
)


class EmbeddedInputs(NamedTuple):
    """A batch, ready for an architecture."""

    regions: Tensor  # B x R x region_width
    mask: Tensor  # B x R
    attention_bias: Tensor  # B x R: to be added to attention logits; it comes from the hints
    scaled: Tensor  # B x R x D: centred features, still in the text encoder's space
    words: Tensor  # B x T x word_width
    word_mask: Tensor  # B x T


class PictureAnswerer(Model[Config, QuestionBatch]):
    """An architecture supplies `forward` and `loss`.

    Words are the text encoder's vectors, centred and frozen, in the place of the papers' GloVe vectors.
    """

    task = "ask"
    reads = QuestionRow
    metric = METRIC

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.zero_shot = config.zero_shot and config.image and spec.aligned
        self.region_width = config.region_width or spec.feature_width
        self.scaler = FeatureScaler(spec.feature_width)
        self.word_table: Tensor = nn.Buffer(torch.zeros(len(spec.vocabulary), spec.text_width))
        self.word_mean: Tensor = nn.Buffer(torch.zeros(spec.text_width))
        tokenised = pad_ids(spec.vocabulary.encode(answer_words(label)) for label in spec.labels)
        self.label_words: Tensor = nn.Buffer(torch.from_numpy(tokenised), persistent=False)
        self.project_words = nn.Linear(spec.text_width, config.word_width)
        self.project = nn.Linear(spec.feature_width, config.region_width) if config.region_width else None
        self.embed_hints = nn.Linear(len(ATTENTION_INIT), self.region_width, bias=False) if config.hints else None
        self.hint_attention = nn.Parameter(torch.tensor(ATTENTION_INIT)) if config.hints and self.attends else None
        self.dropout = nn.Dropout(config.dropout)
        self.feature_dropout = nn.Dropout(config.feature_dropout)

    @property
    def attends(self) -> bool:
        """Whether the architecture weighs the regions by the question."""
        return True

    @abstractmethod
    def forward(self, batch: QuestionBatch) -> tuple[Tensor, Tensor]:
        """A logit for each label, B x A, and the weight of each region, B x R."""

    def probs(self, logits: Tensor) -> Tensor:
        return logits.float().softmax(-1)

    @classmethod
    def resolve_preset(
        cls, preset: Preset[Config], rows: Sequence[Any], overridden: Collection[str], fresh: bool
    ) -> Preset[Config]:
        """A paper's `min_votes` is for hundreds of thousands of questions. On fewer it would leave hardly an answer."""
        min_votes = preset.config.min_votes
        if not fresh or "min_votes" in overridden or min_votes <= AnswerConfig.min_votes:
            return preset
        lowered = max(covering_votes(rows), AnswerConfig.min_votes)
        if lowered >= min_votes:
            return preset
        log.info("min_votes is %d, since %d would leave out the answers to too many questions.", lowered, min_votes)
        return preset.changed({"min_votes": lowered})

    @classmethod
    def build_spec(cls, config: Config, rows: Sequence[QuestionRow], feature_store: FeatureStore) -> DataSpec:
        labels = answer_labels(rows, config.min_votes, config.max_answers)
        common = commonest((word for row in rows for word in split_words(row.question)), config.min_count)
        words = tuple(dict.fromkeys([*common, *(word for label in labels for word in answer_words(label))]))
        width = len(feature_store.scenes([rows[0].image])[0].vector)
        text_width = feature_store.phrases(words[:1]).shape[1]
        return DataSpec(width, Vocabulary(words), labels, text_width, aligned=feature_store.pipeline.features is None)

    def examples(
        self, rows: Sequence[QuestionRow], feature_store: FeatureStore, training: bool
    ) -> Sequence[QuestionBatch[np.ndarray]]:
        builder = ExampleBuilder(self.config, self.spec, feature_store)
        if training:  # a question with none of its answers among the labels teaches nothing
            rows = [row for row in rows if any(answer in builder.label_ids for answer in votes(row.answers))]
        return builder.examples(rows)

    def init_from_data(
        self,
        rows: Sequence[QuestionRow],
        examples: Sequence[QuestionBatch[np.ndarray]],
        feature_store: FeatureStore,
        fresh: bool,
    ) -> None:
        if not fresh:
            return
        sample = subsample(examples, STATISTICS_EXAMPLES)
        self.scaler.fit([example.features for example in sample])

        # The biases start at the answers' log frequencies. Otherwise the first steps bend every layer towards those.
        totals = np.full(len(self.spec.labels), 0.5)
        for example in sample:
            totals[example.answers] += example.vote_shares
        for module in self.modules():
            if isinstance(module, Classifier):
                module.linear.bias.data.copy_(torch.from_numpy(np.log(totals / totals.sum())))

        vectors = feature_store.phrases(self.spec.vocabulary.words)
        self.word_mean.copy_(torch.from_numpy(vectors.mean(0)))
        self.word_table[UNKNOWN + 1 :] = self.centred(vectors)  # the special tokens keep a zero vector

    def centred(self, vectors: Floats | Tensor) -> Tensor:
        """The text encoder's vectors without what all words share, at length 1."""
        return F.normalize(torch.as_tensor(vectors).to(self.word_mean) - self.word_mean, dim=-1)

    def embed(self, vectors: Tensor) -> Tensor:
        """... x E -> ... x word_width."""
        return self.project_words(vectors * vectors.shape[-1] ** 0.5)

    def label_vectors(self) -> Tensor:
        """A x E: the mean of each label's word vectors, at length 1."""
        return F.normalize(masked_mean(self.word_table[self.label_words], self.label_words != PAD), dim=-1)

    def embed_inputs(self, batch: QuestionBatch) -> EmbeddedInputs:
        vectors, mask = self.word_table[batch.words], batch.words != PAD
        if self.config.open_vocabulary:
            is_new = (batch.words == UNKNOWN) & batch.word_vectors.any(-1)
            vectors[is_new] = self.centred(batch.word_vectors[is_new])
        scaled = self.scaler(batch.features)
        regions = self.feature_dropout(scaled)
        regions = self.project(regions) if self.project else regions
        attention_bias = torch.zeros_like(scaled[..., 0])
        if self.embed_hints:
            similarity = torch.zeros_like(attention_bias)  # of each region with its closest word
            if self.zero_shot:
                similarity = masked_max(scaled @ vectors.mT, mask[:, None])[0]
            hints = torch.cat([batch.hints, similarity[..., None] / HINT_GAIN], -1)
            regions = regions + self.embed_hints(HINT_GAIN * hints)
            if self.hint_attention is not None:
                attention_bias = hints @ self.hint_attention
        return EmbeddedInputs(regions, batch.mask, attention_bias, scaled, self.dropout(self.embed(vectors)), mask)

    def rate_factor(self, parameter_name: str) -> float:
        """The wide projections would otherwise learn the training images by heart first."""
        return 0.2 if parameter_name.startswith("project.") else 1.0

    def validate(self, batches: Iterable[QuestionBatch]) -> dict[str, float]:
        predictions: list[str] = []
        truth: list[tuple[str, ...]] = []
        for batch in batches:
            predictions += [self.spec.labels[best] for best in self(batch)[0].argmax(-1).tolist()]
            truth += batch.truth
        return score(predictions, truth)

    def answer(self, questions: Sequence[Question], feature_store: FeatureStore, sources: Any = None) -> list[Answer]:
        builder = ExampleBuilder(self.config, self.spec, feature_store)
        scenes = feature_store.scenes([question.image for question in questions])
        examples = [builder.example(scene, question.text) for scene, question in zip(scenes, questions, strict=True)]
        answers = self.answer_batch(questions, scenes, collate(examples, self.word_table.device), feature_store)
        return [
            answer if (example.words != UNKNOWN).any() else Answer.none("this run knows none of the question's words")
            for answer, example in zip(answers, examples, strict=True)
        ]

    def answer_batch(
        self,
        questions: Sequence[Question],
        scenes: Sequence[Scene],
        batch: QuestionBatch,
        feature_store: FeatureStore,
    ) -> list[Answer]:
        """The best of the labels, or of a question's choices."""
        logits, attention = self(batch)
        scored = zip(questions, self.probs(logits).tolist(), self.evidence(scenes, attention), strict=True)
        return [choose(self.spec.labels, scores, question.choices, evidence) for question, scores, evidence in scored]

    def evidence(self, scenes: Sequence[Scene], attention: Tensor) -> list[list[Evidence]]:
        if not self.config.image:
            return [[] for _ in scenes]
        return [
            attended(scene, weights, EVIDENCE_REGIONS, MIN_EVIDENCE_WEIGHT)
            for scene, weights in zip(scenes, attention.tolist(), strict=True)
        ]


class Classifier(nn.Module):
    """A logit for each label. With `zero_shot`, it also reads the labels' words, and how the image matches them."""

    def __init__(self, width: int, question_width: int, model: PictureAnswerer[Any]) -> None:
        super().__init__()
        self.linear = nn.Linear(width, len(model.spec.labels))
        self.to_words = nn.Linear(width, model.spec.text_width, bias=False) if model.config.zero_shot else None
        self.question_gate = QuestionGate(question_width) if model.zero_shot else None

    def forward(self, hidden: Tensor, question: Tensor, pooled: Tensor, labels: Tensor) -> Tensor:
        """B x width, B x question_width, attended features B x D and label vectors A x E give B x A."""
        logits = self.linear(hidden)
        if self.to_words:
            logits = logits + self.to_words(hidden) @ labels.T
        if self.question_gate:
            logits = logits + self.question_gate(question, pooled) @ labels.T
        return logits


class QuestionGate(nn.Module):
    """Scales attended features by how far a question's answer can be seen: a sport can, but a yes cannot."""

    def __init__(self, question_width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(question_width, 1)

    def forward(self, question: Tensor, pooled: Tensor) -> Tensor:
        """B x question_width and B x D give B x D."""
        return 2 * torch.sigmoid(self.gate(question)) * pooled


def answer_words(answer: str) -> list[str]:
    return split_words(answer) or [answer]


def scatter_answers(batch: QuestionBatch, values: Tensor, labels: int) -> Tensor:
    """Numbers for the annotators' answers, B x K, among all the labels: B x A."""
    return values.new_zeros(len(values), labels).scatter_add(1, batch.answers, values)
