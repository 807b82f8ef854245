"""ADVISE (Ye and Kovashka, ECCV 2018): advertisements and statements in one space, shaped by symbols and captions.

Axes: B ads, R regions with the whole image first, S statements, T tokens, K symbols, O kinds of object, D features.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.data.formats.pitt_ads import SYMBOL_CLASS
from foveal.data.rows import AdRow
from foveal.errors import InputError
from foveal.metrics.ads import draw_candidates, ranking_scores
from foveal.metrics.ptb import tokenize
from foveal.models.advise.config import AdviseConfig
from foveal.models.advise.network import AdBatch, AdviseOutput, JointEmbedding
from foveal.models.base import Model, collate
from foveal.models.regions import read_regions
from foveal.models.settings import Preset, RunOptions, Schedule
from foveal.models.spec import DataSpec
from foveal.nn.masking import mean_where
from foveal.nn.padding import pad_ids
from foveal.scenes import OnDemand, Scene
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import Vocabulary, commonest

OBJECT = "object:"  # before a detector's class, in the vocabulary
MAX_STATEMENT_TOKENS = 30
MAX_CAPTIONS = 5
MAX_CAPTION_TOKENS = 10
CANDIDATES = 50  # statements that each ad ranks in validation
CLASS_FREE_PRIORITY = 0.5  # such a region is read before a detection with a lower score


class StatementEvidence(NamedTuple):
    """What one ad's ranking rests on."""

    cosines: np.ndarray  # S
    regions: list[int | None]  # S: the scene's region that adds most to each cosine; None is the whole image
    symbols: list[tuple[str, ...]]  # S: the likely symbols that add to it


_SMALL = Schedule(epochs=12, batch_size=128, learning_rate=4e-3, weight_decay=0.05, min_steps=200, validate_every=2)
_PAPER = Schedule(epochs=330, batch_size=128, learning_rate=1e-4, decay="none", validate_every=5, max_steps=100_000)


class Advise(Model[AdviseConfig, AdBatch]):
    """ADVISE: ranks statements about an advertisement, helped by symbols and dense captions."""

    task = "interpret"
    reads = AdRow
    metric = "Recall@3"
    presets: ClassVar = {
        "small": Preset(
            AdviseConfig(min_count=3, dropout=0.1, score_dropout=0),
            {"embedding": _SMALL, "knowledge": replace(_SMALL, epochs=2, learning_rate=0.1, min_steps=100)},
            RunOptions(precision="fp32"),
        ),
        "paper": Preset(AdviseConfig(describe=True), {"embedding": _PAPER, "knowledge": _PAPER}),
    }

    def __init__(self, config: AdviseConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        symbols = len(spec.labels)
        self.objects = [word.removeprefix(OBJECT) for word in spec.vocabulary.words if word.startswith(OBJECT)]
        self.embedding = JointEmbedding(config, spec)
        self.classifier = None
        if symbols and config.knowledge == "classifier":
            hidden = config.classifier_width
            self.classifier = nn.Sequential(
                nn.Linear(spec.feature_width, hidden), nn.ReLU(), nn.Dropout(0.5), nn.Linear(hidden, symbols)
            )
        self.related_words: Tensor = nn.Buffer(torch.zeros(symbols, len(self.objects)))  # 1 where a word is a symbol's
        self.knowledge_on: Tensor = nn.Buffer(torch.zeros(()))  # 1 once the knowledge branch has been switched on

    @classmethod
    def resolve_preset(
        cls, preset: Preset[Any], rows: Sequence[AdRow], overridden: Collection[str], fresh: bool
    ) -> Preset[Any]:
        if any(row.symbols for row in rows) and preset.config.knowledge != "none":
            return preset
        return preset.changed({"knowledge.epochs": 0})

    @classmethod
    def needs_dense_captions(cls, config: AdviseConfig) -> bool:
        return config.describe

    @classmethod
    def build_spec(cls, config: AdviseConfig, rows: Sequence[AdRow], feature_store: FeatureStore) -> DataSpec:
        scenes = feature_store.scenes([row.image for row in rows])
        texts = [tokenize(text) for row in rows for text in (*row.statements, *row.dense_captions)]
        # On so few ads that no word has `min_count` uses, all words are kept.
        words = Vocabulary.build(texts, config.min_count).words or Vocabulary.build(texts).words
        objects: Iterable[str] = ()
        if config.knowledge == "words":
            objects = commonest(OBJECT + label for scene in scenes for label in scene.labels if label)
            if not objects:
                raise InputError("knowledge=words needs detected objects, and these images or features have none")
        symbols = commonest((name for row in rows for name in _symbols(row)), limit=config.symbols)
        vocabulary = Vocabulary((*words, *objects))
        return DataSpec(len(scenes[0].vector), vocabulary, symbols, aligned=feature_store.pipeline.features is None)

    def examples(
        self, rows: Sequence[AdRow], feature_store: FeatureStore, training: bool
    ) -> Sequence[AdBatch[np.ndarray]]:
        scenes = feature_store.scenes([row.image for row in rows])
        return OnDemand(range(len(rows)), lambda index: self._example(scenes[index], rows[index]))

    def init_from_data(
        self, rows: Sequence[AdRow], examples: Sequence[AdBatch[np.ndarray]], feature_store: FeatureStore, fresh: bool
    ) -> None:
        if not fresh:
            return
        if self.related_words.numel():
            symbols, objects = zip(*((example.symbols, example.objects) for example in examples), strict=True)
            related = find_related_words(np.stack(symbols), np.stack(objects), self.config.related_words)
            self.related_words.copy_(torch.from_numpy(related))
        if self.config.word_start == "encoder":
            words = [word.removeprefix(OBJECT) for word in self.spec.vocabulary.words]
            vectors = torch.from_numpy(feature_store.phrases([*words, *self.spec.labels]))
            self.embedding.init_from_vectors(vectors[: len(words)], vectors[len(words) :], self.spec.aligned)

    def symbol_probs(self, batch: AdBatch) -> Tensor:
        """B x K independent probabilities, through which no gradient flows. All are 0 until the branch is on."""
        if self.classifier is not None:
            probs = self._symbol_logits(batch).sigmoid().detach()
        elif self.related_words.numel():
            probs = (batch.objects[:, None] * self.related_words).amax(-1)
        else:
            probs = torch.zeros_like(batch.symbols)
        return self.knowledge_on * probs

    def encode(self, batch: AdBatch) -> AdviseOutput:
        return self.embedding(batch, self.symbol_probs(batch))

    def forward(self, batch: AdBatch) -> Tensor:
        """B x S cosines of each ad with its own statements; 0 for padding."""
        output = self.encode(batch)
        return torch.einsum("bd,bsd->bs", output.image, output.statements)

    def loss(self, batch: AdBatch, stage: str) -> Tensor:
        """The classifier learns by its own loss beside the embedding. The second stage trains confidences alone."""
        is_knowledge_stage = stage == "knowledge"
        self.knowledge_on.fill_(is_knowledge_stage)
        if is_knowledge_stage:
            self.eval()
        total = self.embedding.loss(batch, self.symbol_probs(batch), frozen=is_knowledge_stage)
        if self.classifier is not None and not is_knowledge_stage:
            errors = F.binary_cross_entropy_with_logits(self._symbol_logits(batch), batch.symbols, reduction="none")
            total = total + mean_where(errors.sum(1), batch.symbols.any(1))
        return total

    def validate(self, batches: Iterable[AdBatch]) -> dict[str, float]:
        """Three true statements among fifty."""
        images: list[Tensor] = []
        truth: list[tuple[str, ...]] = []
        for batch in batches:
            truth += batch.texts
            images.append(self.encode(batch).image)
        candidates = draw_candidates(truth, CANDIDATES)
        distinct = list(dict.fromkeys(text for texts in candidates for text in texts))
        rows = {text: row for row, text in enumerate(distinct)}
        tokens = torch.from_numpy(self._tokens(distinct)).to(self.knowledge_on.device)
        vectors = self.embedding.statements(tokens).float().cpu().numpy()
        ads = torch.cat(images).float().cpu().numpy()
        scores = [vectors[[rows[text] for text in texts]] @ ad for ad, texts in zip(ads, candidates, strict=True)]
        return ranking_scores(candidates, scores, truth)

    @torch.no_grad()
    def score_statements(self, scene: Scene, statements: Sequence[str]) -> StatementEvidence:
        """Score statements against an ad, which needs neither its dense captions nor its symbols."""
        batch = collate([self._example(scene, AdRow(Path(), tuple(statements)))], self.knowledge_on.device)
        output = self.encode(batch)
        vectors = output.statements[0]
        scene_indices = [None, *self._salient(scene)]
        regions = [scene_indices[best] for best in (vectors @ output.regions[0].T).argmax(1).tolist()]
        is_likely = self.symbol_probs(batch)[0] >= 0.5
        symbols = []
        for contributions in vectors @ output.symbols[0].T:
            order = (-contributions).argsort().tolist()
            symbols.append(tuple(self.spec.labels[k] for k in order if is_likely[k] and contributions[k] > 0))
        return StatementEvidence((vectors @ output.image[0]).cpu().numpy(), regions, symbols)

    def _symbol_logits(self, batch: AdBatch) -> Tensor:
        assert self.classifier is not None
        return self.classifier(F.layer_norm(batch.features[:, 0], batch.features.shape[-1:])).float()

    def _tokens(self, texts: Sequence[str]) -> np.ndarray:
        return pad_ids(self.spec.vocabulary.encode(tokenize(text)[:MAX_STATEMENT_TOKENS]) for text in texts)

    def _salient(self, scene: Scene) -> list[int]:
        """The indices of the regions that are read beside the whole image."""
        priorities = [_priority(label, score) for label, score in zip(scene.labels, scene.scores, strict=True)]
        return np.argsort(np.negative(priorities), kind="stable")[: self.config.regions - 1].tolist()

    def _example(self, scene: Scene, row: AdRow) -> AdBatch[np.ndarray]:
        features, _, mask = read_regions(scene, self._salient(scene))
        best_scores = dict(zip(scene.labels[::-1], scene.scores[::-1], strict=True))  # the best comes last
        objects = np.array([best_scores.get(name, 0) for name in self.objects], np.float32)
        phrases = list(dict.fromkeys(row.dense_captions))[:MAX_CAPTIONS]
        words = [word for phrase in phrases for word in tokenize(phrase)[:MAX_CAPTION_TOKENS]]
        captions = np.array(self.spec.vocabulary.encode(words), np.int64)
        names = _symbols(row)
        symbols = np.array([name in names for name in self.spec.labels], np.float32)
        return AdBatch(features, mask, objects, self._tokens(row.statements), captions, symbols, row.statements)


def _priority(label: str | None, score: float) -> float:
    """Symbol regions come first, then confident detections, class-free regions, and the other detections."""
    if label is None:
        return CLASS_FREE_PRIORITY
    return 1 + score if label == SYMBOL_CLASS else score


def _symbols(row: AdRow) -> set[str]:
    return {symbol.name.lower() for symbol in row.symbols}


def find_related_words(symbols: np.ndarray, objects: np.ndarray, count: int) -> np.ndarray:
    """K x O marks of the objects that go with each symbol most, from N x K annotations and N x O confidences."""
    annotated = symbols.any(axis=1)
    centred = [part[annotated] - part[annotated].mean(axis=0) for part in (symbols, objects)]
    first, second = (part / np.maximum(np.linalg.norm(part, axis=0), 1e-6) for part in centred)
    correlations = first.T @ second
    # A weak partner would trigger the symbol as fully as the best one does.
    strong = correlations >= np.maximum(correlations.max(axis=1, keepdims=True) / 2, 1e-3)
    ranks = (-correlations).argsort(axis=1).argsort(axis=1)
    return (strong & (ranks < count)).astype(np.float32)
