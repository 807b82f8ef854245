"""ViLBERT (Lu, Batra, Parikh and Lee, NeurIPS 2019): two streams, pretrained once, with a head for each objective.

B pairs, R regions, C texts of one image: the options of a question, a caption and its false twin, or one.
"""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from more_itertools import sliced
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from foveal.answers import Answer, Question
from foveal.boxes import Floats, iou
from foveal.data.rows import CaptionRow, ExpressionRow, PairRow, QuestionRow
from foveal.errors import InputError
from foveal.metrics.grounding import IOU_THRESHOLD
from foveal.models.base import Model, collate
from foveal.models.retrieval import matching
from foveal.models.retrieval.relation_sentences import relation_rows
from foveal.models.settings import Preset
from foveal.models.spec import DataSpec
from foveal.models.vilbert.config import NO_BERT, PRESETS, VilbertConfig
from foveal.models.vilbert.examples import (
    Processor,
    VilbertBatch,
    bert_sizes,
    class_probs,
    find_pieces,
    items_of,
    options,
)
from foveal.models.vilbert.negatives import fit_residual_weight, with_hard_negatives
from foveal.models.vilbert.pretraining import Pretraining, aligned_pairs
from foveal.models.vilbert.streams import CoAttentionMaps, Streams, StreamStates
from foveal.models.vqa.answering import answer_labels, attended, choose, targets
from foveal.nn.masking import masked_mean
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import Vocabulary

log = logging.getLogger("foveal")

TASKS = {"pretrain": "search", "retrieval": "search", "questions": "ask", "choices": "ask", "grounding": "ground"}
STATISTICS_EXAMPLES = 500  # examples from which the features' mean and deviation are taken
SERVING_BATCH = 128  # pairs in one pass, when serving
EVIDENCE_REGIONS = 3  # as the evidence for an answer: those that its words attend to most in the last co-attention
MASKED_LOGIT = -1e4  # the logit of what must not be chosen


class PhraseGrounding(NamedTuple):
    """What a phrase says of each of `Processor.boxes`."""

    probs: Floats  # R: that the box is the one meant
    words: list[tuple[str, Floats]]  # each word piece, with every box's attention to it in the last co-attention


class Vilbert(Model[VilbertConfig, VilbertBatch]):
    """Two streams joined by co-attention: pretrained on captions, then fine-tuned for the task of its data."""

    task = "search, ask or ground"
    reads = CaptionRow
    also_reads = (QuestionRow, ExpressionRow)
    metric = "accuracy"
    presets = PRESETS
    uses_unlabelled = True

    def __init__(self, config: VilbertConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        pieces, width = spec.vocabulary.words, config.visual_width
        self.processor = Processor(config, pieces)
        self.streams = Streams(config, len(pieces), spec.feature_width)
        self.by_joint = config.objective == "grounding" and config.region_head == "joint"
        self.aligns = self.by_joint or config.objective in ("pretrain", "retrieval", "choices")  # as its head does
        by_softmax = config.objective == "questions" and config.answer_loss == "softmax"
        self.exclusive = self.aligns or by_softmax  # the logits of `forward` compete in a softmax
        self.head: nn.Module = nn.Linear(width, 1)
        if config.objective == "questions":
            answers = nn.Linear(2 * width, max(len(spec.labels), 1))
            self.head = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Dropout(0.5), answers)
        if config.objective == "pretrain":
            self.pretraining = Pretraining(config, len(pieces), len(spec.labels), self.processor.ids)
        self.is_residual = bool(config.residual_weight) and spec.aligned  # precomputed features have no first stage
        self.fits_residual = config.fit_residual and self.serves(config) == "search"
        if self.fits_residual:
            self.fitted_weight: Tensor = nn.Buffer(torch.tensor(config.residual_weight))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=config.initial_deviation or (2 * layer.in_features) ** -0.5)
                nn.init.zeros_(layer.bias)
            elif isinstance(layer, nn.Embedding):
                nn.init.normal_(layer.weight, std=0.02)

    @classmethod
    def resolve_preset(
        cls, preset: Preset[VilbertConfig], rows: Sequence[Any], overridden: Collection[str], fresh: bool
    ) -> Preset[VilbertConfig]:
        config, possible = preset.config, _objectives(rows, fresh)
        if "objective" not in overridden:
            config = replace(config, objective=possible[0])
        elif config.objective not in possible:
            raise InputError(
                f"objective={config.objective} does not suit this data, which is for {' or '.join(possible)}"
            )
        if fresh and config.bert != NO_BERT:
            config = replace(config, **bert_sizes(config))
        return replace(preset, config=config, stages={config.objective: preset.stages[config.objective]})

    @classmethod
    def serves(cls, config: VilbertConfig) -> str:
        return TASKS[config.objective]

    @property
    def residual_weight(self) -> float | None:
        """See `matching.Residual`."""
        if not self.is_residual:
            return None
        return float(self.fitted_weight) if self.fits_residual else self.config.residual_weight

    @classmethod
    def synthesise(cls, config: VilbertConfig, images: Sequence[Path], feature_store: FeatureStore) -> list[PairRow]:
        return relation_rows(images, feature_store, config.relation_sentences) if cls.serves(config) == "search" else []

    @classmethod
    def build_spec(cls, config: VilbertConfig, rows: Sequence[Any], feature_store: FeatureStore) -> DataSpec:
        texts = [part for item in items_of(config, rows) for text in item.texts for part in text if part]
        width = len(feature_store.scenes([rows[0].image])[0].vector)
        pieces, labels = Vocabulary(find_pieces(config, texts)), _labels(config, rows, feature_store)
        return DataSpec(width, pieces, labels, aligned=feature_store.pipeline.features is None)

    @classmethod
    def spec_from_run(
        cls, config: VilbertConfig, rows: Sequence[Any], feature_store: FeatureStore, pretrained: Model[Any, Any]
    ) -> DataSpec:
        if config.objective == pretrained.config.objective:
            return pretrained.spec
        return replace(pretrained.spec, labels=_labels(config, rows, feature_store))

    def inherit(self, pretrained: Model[Any, Any]) -> None:
        """The streams always carry over, and the head where it means the same."""
        assert isinstance(pretrained, Vilbert)
        self.streams.load_state_dict(pretrained.streams.state_dict())
        if self.config.objective == pretrained.config.objective:
            super().inherit(pretrained)
        elif self.aligns and pretrained.aligns:
            self.head.load_state_dict(pretrained.head.state_dict())

    def examples(
        self, rows: Sequence[Any], feature_store: FeatureStore, training: bool
    ) -> Sequence[VilbertBatch[np.ndarray]]:
        objective, labels = self.config.objective, self.spec.labels
        label_ids = {label: position for position, label in enumerate(labels)}
        vectors = feature_store.phrases(labels) if objective == "pretrain" and labels else None

        def target(label: Any, scene: Scene) -> Any:
            if objective == "pretrain":
                return class_probs(scene, labels, vectors)[: 1 + self.config.max_regions]
            if objective == "questions":
                known, _, accuracies = targets(label, label_ids)
                return np.bincount(known, accuracies, len(labels))
            if objective == "grounding":
                return iou(label, self.processor.boxes(scene))[0]
            return label if objective == "choices" else ()

        items = items_of(self.config, rows)
        examples = self.processor.examples(items, feature_store, target)
        if objective == "retrieval" and self.config.hard_negatives and feature_store.pipeline.features is None:
            return with_hard_negatives(examples, items, self.processor, feature_store, training)
        return examples

    def init_from_data(
        self,
        rows: Sequence[Any],
        examples: Sequence[VilbertBatch[np.ndarray]],
        feature_store: FeatureStore,
        fresh: bool,
    ) -> None:
        sample = collate(list(examples[:: -(-len(examples) // STATISTICS_EXAMPLES)]))
        if fresh:
            self.streams.init_from_data(sample.features, sample.region_mask)
        objective, bias = self.config.objective, [*self.head.parameters()][-1].data
        if not self.aligns and not bias.any():  # a new head starts at each target's prior odds
            values = self._targets(sample)
            values = values[sample.region_mask] if objective == "grounding" else values
            bias.copy_(((values.sum(0) + 0.5) / (len(values) + 1)).logit())
        if self.config.objective == "pretrain":
            pieces = [
                piece for item in items_of(self.config, rows) for piece in self.processor.encode(item.texts[0]).ids
            ]
            self.pretraining.init_from_tokens(torch.tensor(pieces), not self.pretraining.bias.any())

    def calibrate_on_validation(self, rows: Sequence[Any], feature_store: FeatureStore) -> None:
        if self.is_residual and self.fits_residual and rows:
            self.fitted_weight.fill_(fit_residual_weight(self, rows, feature_store))
            log.info("On the validation captions, the logit earns a weight of %.2f in search.", self.residual_weight)

    def rate_factor(self, parameter_name: str) -> float:
        return self.config.bert_rate if parameter_name.startswith("streams.bert.") else 1.0

    def forward(self, batch: VilbertBatch, maps: list[CoAttentionMaps] | None = None) -> Tensor:
        """Logits: B x answers for questions, B x R for grounding, and otherwise B x C."""
        mask = batch.token_mask[:, :, 0]
        texts = self.streams.encode_text(batch.tokens[mask], batch.segments[mask], batch.token_mask[mask])
        images = self.streams.embed_image(batch.features, batch.locations, batch.region_mask)
        fused = self.streams(texts, images.take(mask.nonzero()[:, 0]), maps)
        if self.config.objective == "grounding":
            states = fused.regions
            if self.by_joint:
                text, regions = self.streams.pool(StreamStates(fused.words, texts.mask), states)
                states = text[:, None] * regions
            return self.head(states)[..., 0].float().masked_fill(~batch.region_mask, MASKED_LOGIT)
        logits: Tensor = self.head(fused.joint).float()
        if self.config.objective == "questions":
            return logits
        return logits.new_full(mask.shape, MASKED_LOGIT).masked_scatter(mask, logits)

    def retrieval_logits(self, batch: VilbertBatch) -> Tensor:
        """Logits, B x 5: each pair, then with another text, another image, a hard negative image and the false twin.

        A hard negative that the first stage found starts as far behind as it was there, so what is learned from it is
        a residual. Without one, the batch's most similar image serves.
        """
        size, text_mask = len(batch.image), batch.token_mask[:, :, 0]
        own = torch.arange(size, device=text_mask.device)
        rows = text_mask.flatten().cumsum(0).view_as(text_mask) - 1  # of each text among the real ones
        texts = self.streams.encode_text(
            batch.tokens[text_mask], batch.segments[text_mask], batch.token_mask[text_mask]
        )
        images, mined = self.streams.embed_image(*_with_wrong_images(batch)), batch.wrong_mask.any(1)
        aligned_mask, image_vectors = aligned_pairs(batch), F.normalize(batch.features[:, 0])
        nearest = (image_vectors @ image_vectors.T).masked_fill(aligned_mask, MASKED_LOGIT).argmax(1)
        other_text, other_image = own.roll(-2), own.roll(1)
        hard = torch.where(mined, size + mined.cumsum(0) - 1, nearest)
        columns = (  # each one's text, its image, and whether it takes part
            (rows[:, 0], own, torch.ones_like(mined)),
            (rows[other_text, 0], own, ~aligned_mask[other_text, own]),
            (rows[:, 0], other_image, ~aligned_mask[own, other_image]),
            (rows[:, 0], hard, mined | ~aligned_mask[own, nearest]),
            (rows[:, -1], own, text_mask[:, 1:].any(1)),
        )
        text, image, mask = (torch.stack(part, 1) for part in zip(*columns, strict=True))
        scored = self.alignment_logits(texts.take(text[mask]), images.take(image[mask]))
        logits = scored.new_full(mask.shape, MASKED_LOGIT).masked_scatter(mask, scored)
        if self.is_residual:
            logits[:, 3] -= batch.lead / self.config.residual_weight
        return logits

    def alignment_logits(self, texts: StreamStates, images: StreamStates) -> Tensor:
        """The logit that each text fits its image."""
        logits: Tensor = self.head(self.streams(texts, images).joint)
        return logits[:, 0].float()

    def loss(self, batch: VilbertBatch, stage: str) -> Tensor:
        objective = self.config.objective
        if objective == "pretrain":
            return self.pretraining.loss(self.streams, self.head, batch)
        if objective == "retrieval":
            return -self.retrieval_logits(batch).log_softmax(1)[:, 0].mean()
        if self.by_joint:
            positive = batch.target >= IOU_THRESHOLD
            return -(
                self(batch).log_softmax(1).masked_fill(~positive, MASKED_LOGIT).logsumexp(1) * positive.any(1)
            ).mean()
        if self.exclusive:
            return F.cross_entropy(self(batch), batch.target)
        return F.binary_cross_entropy_with_logits(self(batch), self._targets(batch), reduction="sum") / len(batch.image)

    def _targets(self, batch: VilbertBatch) -> Tensor:
        target = batch.target
        return target * (target >= IOU_THRESHOLD) if self.config.objective == "grounding" else target

    def validate(self, batches: Iterable[VilbertBatch]) -> dict[str, float]:
        if self.config.objective == "pretrain":
            return self.pretraining.validate(self.streams, self.head, batches)
        return {self.metric: 100 * float(torch.cat([self._accuracies(batch) for batch in batches]).float().mean())}

    def _accuracies(self, batch: VilbertBatch) -> Tensor:
        if self.config.objective == "retrieval":
            logits = self.retrieval_logits(batch)
            return logits[:, 0] > logits[:, 1:].amax(1)
        accuracies: Tensor = batch.target.gather(1, self(batch).argmax(1, keepdim=True))[:, 0]
        return accuracies >= IOU_THRESHOLD if self.config.objective == "grounding" else accuracies

    @property
    def device(self) -> torch.device:
        return self.streams.feature_std.device

    @torch.no_grad()
    def match(
        self, texts: Sequence[str], scenes: Sequence[Scene], pairs: matching.Pairs, encode: matching.Encode
    ) -> Floats:
        """The log odds that a sentence describes a scene. Pairs of one pass share their unpaired layers."""
        self.processor.check([(text, None) for text in texts])
        logits = np.zeros(len(pairs), np.float32)
        for chunk in sliced(np.lexsort(pairs.T[::-1]), SERVING_BATCH):
            (text_indices, text), (image_indices, image) = (
                np.unique(column, return_inverse=True) for column in pairs[chunk].T
            )
            words = self.processor.words([(texts[position], None) for position in text_indices.tolist()])
            encoded_texts = self.streams.encode_text(*(torch.tensor(array, device=self.device) for array in words))
            encoded_images = self.streams.embed_image(
                *collate([self.processor.regions(scenes[i]) for i in image_indices.tolist()], self.device)
            )
            text, image = torch.tensor(np.stack([text, image]), device=self.device)
            logits[chunk] = self.alignment_logits(encoded_texts.take(text), encoded_images.take(image)).cpu().numpy()
        return logits

    @torch.no_grad()
    def locate(self, scene: Scene, texts: Sequence[str]) -> list[PhraseGrounding]:
        found = []
        for chunk in sliced([(text, None) for text in texts], SERVING_BATCH):
            maps: list[CoAttentionMaps] = []
            logits = self(collate([self.processor.pair([text], scene) for text in chunk], self.device), maps)
            probs = self._probs(logits).cpu().numpy()
            for index, text in enumerate(chunk):
                weights = maps[-1].regions_to_words[index].T.cpu().numpy() if maps else ()
                words = list(zip(self.processor.encode(text).tokens, weights, strict=False))[1:-1]
                found.append(PhraseGrounding(probs[index], words))
        return found

    def answer(self, questions: Sequence[Question], feature_store: FeatureStore, sources: Any = None) -> list[Answer]:
        by_option = self.config.objective == "choices"
        answers = [Answer.none("this run was trained for multiple choice, so it needs choices")] * len(questions)
        answerable = [position for position, question in enumerate(questions) if question.choices or not by_option]
        if not answerable:
            return answers
        own = [questions[position] for position in answerable]
        texts = [options(q.text, q.choices) if by_option else ((q.text, None),) for q in own]
        self.processor.check([text for chunk in texts for text in chunk])
        scenes = feature_store.scenes([question.image for question in own])
        batch = collate([self.processor.pair(*both) for both in zip(texts, scenes, strict=True)], self.device)
        maps: list[CoAttentionMaps] = []
        logits = self(batch, maps)
        scores = self._probs(logits).tolist()
        mask = batch.token_mask[batch.token_mask[:, :, 0]]
        attention = masked_mean(maps[-1].words_to_regions, mask).split([*map(len, texts)]) if maps else None
        for index, (position, question, scene) in enumerate(zip(answerable, own, scenes, strict=True)):
            best = int(logits[index].argmax()) if by_option else 0
            evidence = attended(scene, attention[index][best].tolist(), EVIDENCE_REGIONS) if attention else []
            answers[position] = (
                Answer.best_of(zip(question.choices, scores[index], strict=False), evidence, keep=None)
                if by_option
                else choose(self.spec.labels, scores[index], question.choices, evidence)
            )
        return answers

    def _probs(self, logits: Tensor) -> Tensor:
        return logits.softmax(1) if self.exclusive else logits.sigmoid()


def _with_wrong_images(batch: VilbertBatch) -> list[Tensor]:
    """The features, locations and masks of the batch's own images, followed by those of its hard negatives."""
    mined = batch.wrong_mask.any(1)
    own = batch.features, batch.locations, batch.region_mask
    wrong = batch.wrong_features[mined], batch.wrong_locations[mined], batch.wrong_mask[mined]
    return [pad_sequence([*first, *second], batch_first=True) for first, second in zip(own, wrong, strict=True)]


def _objectives(rows: Sequence[Any], fresh: bool) -> list[Any]:
    """What the rows can teach; the first is the default."""
    if isinstance(rows[0], ExpressionRow):
        return ["grounding"]
    if isinstance(rows[0], QuestionRow):
        marked = [row.correct is not None for row in rows]
        return ["choices", "questions"] if all(marked) else ["questions", "choices"] if any(marked) else ["questions"]
    return ["pretrain", "retrieval"] if fresh else ["retrieval", "pretrain"]


def _labels(config: VilbertConfig, rows: Sequence[Any], feature_store: FeatureStore) -> tuple[str, ...]:
    """The answers, or the classes of masked regions, which precomputed features do not have."""
    if config.objective == "questions":
        return answer_labels(rows, 1, config.max_answers)
    return (
        tuple(feature_store.class_names)
        if config.objective == "pretrain" and feature_store.pipeline.features is None
        else ()
    )
