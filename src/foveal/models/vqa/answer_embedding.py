"""Answer embeddings (Hu, Chao and Sha, CVPR 2018): an image with its question, and any answer, share one space.

B questions, R regions, A answers, L words of an answer, E the text encoder's width.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.answers import RANKED, Answer, Question
from foveal.errors import InputError
from foveal.metrics.vqa import normalise
from foveal.models.settings import PositiveFloat, PositiveInt, Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.models.vqa.base import SMALL_SCHEDULE, PictureAnswerer, QuestionGate, answer_words, scatter_answers
from foveal.models.vqa.examples import PAPER_SETTINGS, SMALL_SETTINGS, AnswerConfig, QuestionBatch
from foveal.nn.attention import additive_logits, pool
from foveal.nn.layers import Recurrent, dot_products
from foveal.nn.masking import masked_max, masked_mean, masked_softmax
from foveal.nn.padding import pad_ids
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import PAD, UNKNOWN

GLIMPSES = 2  # attention maps, side by side


@dataclass(frozen=True)
class AnswerEmbeddingConfig(AnswerConfig):
    """`width` is the shared space's."""

    encoder: Literal["mlp", "san"] = "san"
    answer_encoder: Literal["mean", "lstm"] = "mean"
    hidden: PositiveInt = 256
    groups: PositiveInt = 1  # of the MLP's second layer
    temperature: PositiveFloat = 0.07
    candidates: PositiveInt = 3000  # answers in a step's softmax: the batch's own, and random others

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % math.lcm(2, self.groups) or self.hidden % self.groups:
            raise InputError(f"width must be even, and groups={self.groups} must divide width and hidden")


class Mlp(nn.Module):
    """Two layers. The second is a convolution of width 1, since nn.Linear has no groups."""

    def __init__(self, input_width: int, config: AnswerEmbeddingConfig) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Linear(input_width, config.hidden), nn.LeakyReLU(), nn.Dropout(config.dropout))
        self.second = nn.Conv1d(config.hidden, config.width, 1, groups=config.groups)

    def forward(self, values: Tensor) -> Tensor:
        """B x input_width -> B x width."""
        return self.second(self.first(values).T[None])[0].T


class AnswerEmbedding(PictureAnswerer[AnswerEmbeddingConfig]):
    """Embeds answers by their words, so it can choose one that it never saw in training."""

    presets: ClassVar = {
        "small": Preset(AnswerEmbeddingConfig(**SMALL_SETTINGS), {"answers": SMALL_SCHEDULE}),
        "paper": Preset(
            AnswerEmbeddingConfig(
                **PAPER_SETTINGS,
                width=1024,
                word_width=300,
                dropout=0.5,
                min_votes=1,
                max_answers=30_000,
                answer_encoder="lstm",
                hidden=4096,
                groups=64,
                temperature=0.01,
            ),
            {"answers": Schedule(epochs=50, batch_size=128, learning_rate=1e-3, decay="exponential")},
        ),
    }

    def __init__(self, config: AnswerEmbeddingConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        half = config.width // 2
        question_width = config.width if self.attends else config.word_width
        if self.attends:
            self.question = Recurrent(config.word_width, half, "lstm", bidirectional=True)
            self.keys = nn.Linear(self.region_width, half, bias=False)
            self.query = nn.Linear(config.width, half)
            self.maps = nn.Linear(half, GLIMPSES, bias=False)
        self.joint = Mlp((GLIMPSES if self.attends else 1) * self.region_width + question_width, config)
        if config.answer_encoder == "mean":
            self.answer_mlp = Mlp(config.word_width, config)
        else:
            widths = config.word_width, config.width
            self.answer_layers = nn.ModuleList(Recurrent(width, half, "lstm", bidirectional=True) for width in widths)
        self.question_gate = QuestionGate(question_width) if self.zero_shot else None

    @property
    def attends(self) -> bool:
        return self.config.encoder == "san"

    def encode_questions(self, batch: QuestionBatch) -> tuple[Tensor, Tensor]:
        """f(i, q), whose dot product with g(a) is a logit; and the weight of each region."""
        inputs = self.embed_inputs(batch)
        if self.attends:
            question = self.question(inputs.words, inputs.word_mask)[1]
            logits = additive_logits(self.maps, self.keys(inputs.regions), self.query(question)[:, None], F.leaky_relu)
            maps = masked_softmax(logits[:, 0].mT + inputs.attention_bias[:, None], inputs.mask[:, None])
        else:
            question = F.normalize(masked_mean(inputs.words, inputs.word_mask), dim=-1) * self.config.word_width**0.5
            maps = masked_softmax(inputs.attention_bias[:, None], inputs.mask[:, None])
        image, weights = pool(maps, inputs.regions), maps.mean(1)
        vectors = F.normalize(self.joint(torch.cat([image, question], -1)).float(), dim=-1) / self.config.temperature
        if self.question_gate:
            vectors = torch.cat([vectors, self.question_gate(question, pool(weights, inputs.scaled))], -1)
        return vectors, weights

    def encode_answers(self, words: Tensor, mask: Tensor) -> Tensor:
        """g(a), from centred word vectors, A x L x E, and their mask."""
        mean = F.normalize(masked_mean(words, mask), dim=-1)
        if self.config.answer_encoder == "mean":
            vectors = self.answer_mlp(self.embed(mean))
        else:
            states = self.embed(words)
            for layer in self.answer_layers:
                states = layer(states, mask)[0]
            vectors = masked_max(states, mask[..., None], dim=1)[0]
        vectors = F.normalize(vectors.float(), dim=-1)
        return torch.cat([vectors, mean], -1) if self.question_gate else vectors

    def encode_labels(self, indices: Tensor | slice = slice(None)) -> Tensor:
        words = self.label_words[indices]
        return self.encode_answers(self.word_table[words], words != PAD)

    def encode_texts(self, texts: Sequence[str], feature_store: FeatureStore) -> Tensor:
        """g(a) for any answers. New words are encoded in memory, and never cached."""
        tokenised = [answer_words(normalise(text) or text) for text in texts]
        words = list(dict.fromkeys(word for answer in tokenised for word in answer))
        ids = self.spec.vocabulary.encode(words)
        vectors = self.word_table[ids]
        if new := [row for row, word_id in enumerate(ids) if word_id == UNKNOWN]:
            vectors[new] = self.centred(feature_store.extractor.text.encode([words[row] for row in new]))
        local_ids = {word: number for number, word in enumerate(words, 1)}  # 0 is padding
        padded = pad_ids([local_ids[word] for word in answer] for answer in tokenised)
        indices = torch.from_numpy(padded - 1).to(vectors.device)
        return self.encode_answers(vectors[indices], indices >= 0)

    def forward(self, batch: QuestionBatch) -> tuple[Tensor, Tensor]:
        """B x A logits, and the B x R weights of the regions."""
        vectors, weights = self.encode_questions(batch)
        return dot_products(vectors, self.encode_labels()), weights

    def loss(self, batch: QuestionBatch, stage: str) -> Tensor:
        vote_shares = scatter_answers(batch, batch.vote_shares, len(self.spec.labels))
        in_batch = vote_shares.any(0)
        # The batch's own answers get keys above 1, so that all are chosen, and random others fill the rest.
        count = min(max(self.config.candidates, int(in_batch.sum())), len(in_batch))
        chosen = (in_batch + torch.rand_like(vote_shares[0])).topk(count).indices
        logits = dot_products(self.encode_questions(batch)[0], self.encode_labels(chosen))
        return F.cross_entropy(logits, vote_shares[:, chosen])

    def answer_batch(
        self,
        questions: Sequence[Question],
        scenes: Sequence[Scene],
        batch: QuestionBatch,
        feature_store: FeatureStore,
    ) -> list[Answer]:
        vectors, attention = self.encode_questions(batch)
        choice_sets = {question.choices for question in questions}
        encoded = {
            choices: self.encode_texts(choices, feature_store) if choices else self.encode_labels()
            for choices in choice_sets
        }
        answers = []
        for question, vector, evidence in zip(questions, vectors, self.evidence(scenes, attention), strict=True):
            probs = self.probs(dot_products(vector, encoded[question.choices])).tolist()
            scores = zip(question.choices or self.spec.labels, probs, strict=True)
            answers.append(Answer.best_of(scores, evidence, keep=len(question.choices) or RANKED))
        return answers
