"""MAttNet: Yu et al., "Modular Attention Network for Referring GroundingQuery Comprehension", CVPR 2018.

One example is an image with several expressions, so its patches are projected once. B images, E expressions,
T words, R candidates, N neighbours, G patches, A attributes, H the model's width.
`prior_layers` holds what `zero_shot` adds, and docs/models/mattnet.md lists the departures.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.data.rows import ExpressionRow
from foveal.metrics.grounding import IOU_THRESHOLD
from foveal.models.base import Model
from foveal.models.grounding.examples import (
    build_spec,
    labelled_examples,
    mean_word,
    object_attributes,
    synthesise_rows,
)
from foveal.models.grounding.inputs import (
    LOGIT_SCALE,
    NEIGHBOURS,
    MAttNetBatch,
    MAttNetConfig,
    MAttNetOutput,
    candidate_probs,
)
from foveal.models.grounding.prior_layers import (
    AttentionPrior,
    LocationPrior,
    RelationshipPrior,
    SubjectPrior,
    WordFeatures,
)
from foveal.models.settings import Preset, RunOptions, Schedule
from foveal.models.spec import DataSpec
from foveal.nn.attention import additive_logits
from foveal.nn.layers import MaskedBatchNorm, NormedLinear, Recurrent
from foveal.nn.losses import hinge
from foveal.nn.masking import masked_max, masked_softmax, mean_where
from foveal.store.features import FeatureStore

SAME_CATEGORY_PROB = 0.3
LABEL_NOISE = 0.05  # some expressions are wrong or cannot be told from the features, and should not dominate the loss
_WIDE_LAYERS = ("project_vectors", "subject.early", "subject.last", "relationship.appearance")


class MatchingMlp(nn.Module):
    """One side of a matching function, after its first linear layer."""

    def __init__(self, config: MAttNetConfig) -> None:
        super().__init__()
        self.input_norm, self.output_norm = MaskedBatchNorm(config.width), MaskedBatchNorm(config.width)
        self.layer = nn.Sequential(nn.ReLU(), nn.Dropout(config.dropout), nn.Linear(config.width, config.width))

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        """... x H and a mask of ... give ... x H at unit length."""
        return F.normalize(self.output_norm(self.layer(self.input_norm(values, mask)), mask), dim=-1, eps=1e-6)


class Matching(nn.Module):
    """F(v, q). Each module applies the visual side's first layer itself: it is cheaper before pooling than after."""

    def __init__(self, config: MAttNetConfig) -> None:
        super().__init__()
        self.visual, self.textual = MatchingMlp(config), MatchingMlp(config)
        self.query = nn.Linear(config.width, config.width)

    def forward(self, projected: Tensor, mask: Tensor, phrase: Tensor, phrase_mask: Tensor) -> Tensor:
        """B x (E or 1) x M x H and B x E x H give cosines, B x E x M."""
        return (self.visual(projected, mask) * self.textual(self.query(phrase), phrase_mask)[:, :, None]).sum(-1)


class LanguageAttention(nn.Module):
    def __init__(self, config: MAttNetConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.attention_prior = AttentionPrior() if config.zero_shot else None
        self.embedding = nn.Embedding(len(spec.vocabulary), width)
        if config.zero_shot:
            nn.init.normal_(self.embedding.weight, std=0.3)
        self.word_features = WordFeatures(spec.feature_width, width) if config.zero_shot else None
        self.layer = nn.Sequential(nn.Dropout(config.word_dropout), nn.Linear(width, width), nn.ReLU())
        self.lstm = Recurrent(width, width, "lstm", bidirectional=True)
        self.attend, self.weigh_modules = nn.Linear(2 * width, 3), nn.Linear(2 * width, 3)
        self.enabled = nn.Buffer(torch.tensor([config.subject, config.location, config.relationship]), persistent=False)

    def forward(self, batch: MAttNetBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The phrase embeddings, B x E x 3 x H; the word attention, B x E x T x 3; the module weights, B x E x 3."""
        mask, embedded = batch.word_mask, self.embedding(batch.word_ids)
        if self.word_features:
            embedded = self.word_features(batch, embedded)
        words = self.layer(embedded)
        states, final = self.lstm(words.flatten(0, 1), mask.flatten(0, 1))
        logits = self.attend(states).unflatten(0, mask.shape[:2])
        module_logits = self.weigh_modules(final).unflatten(0, mask.shape[:2])
        if self.attention_prior:
            logits, module_logits = self.attention_prior(batch, logits, module_logits)
        if not self.config.word_attention:
            logits = torch.zeros_like(logits)
        attention = masked_softmax(logits, mask[..., None], dim=2)
        weights = masked_softmax(module_logits, self.enabled)
        return attention.transpose(2, 3) @ words, attention, weights


class SubjectModule(nn.Module):
    def __init__(self, config: MAttNetConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        width, features = config.width, spec.feature_width
        # A patch is its last state joined to its attribute features; each gives a part of its key and its value.
        self.early, self.last = NormedLinear(features, width), NormedLinear(features, 3 * width)
        self.project_attributes, self.attribute_norm = NormedLinear(width, 2 * width), MaskedBatchNorm(width)
        self.classify = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, max(1, len(spec.labels))))
        self.query, self.attend = NormedLinear(width, width), nn.Linear(width, 1, bias=False)
        self.matching = Matching(config)
        self.prior = SubjectPrior(width) if config.zero_shot else None

    def forward(self, batch: MAttNetBatch, phrase: Tensor, attention: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Match and prior score, each B x E x R; patch attention, B x E x R x G; attribute logits, B x R x A."""
        fused, patches = self.last(batch.last).tensor_split([self.config.width], -1)
        attribute_features = torch.zeros_like(fused)  # B x G x H
        if self.config.attributes:
            attribute_features = F.relu(self.attribute_norm(fused + self.early(batch.early), batch.cover.sum(1) > 0))
        keys, values = (patches + self.project_attributes(attribute_features)).chunk(2, -1)

        # A softmax over each candidate's patches, from logits that all candidates share.
        logits = torch.zeros_like(batch.patch_matches)
        if self.config.patch_attention:
            logits = additive_logits(self.attend, keys, self.query(phrase))[..., 0].float()
            if self.config.zero_shot:
                logits = logits + batch.patch_matches
        patch_weights = batch.cover[:, None] * (logits - logits.amax(-1, keepdim=True)).clamp(min=-40).exp()[:, :, None]
        patch_weights = patch_weights / patch_weights.sum(-1, keepdim=True).clamp(min=1e-30)
        pooled = (patch_weights.flatten(1, 2) @ values).unflatten(1, patch_weights.shape[1:3])
        match = self.matching(pooled, batch.eligible, phrase, batch.word_mask[..., 0])
        prior = self.prior(batch, phrase, attention, patch_weights) if self.prior else torch.zeros_like(match)
        return match, prior, patch_weights, self.classify(batch.cover @ attribute_features)


class LocationModule(nn.Module):
    def __init__(self, config: MAttNetConfig) -> None:
        super().__init__()
        self.config = config
        self.box, self.offsets = NormedLinear(5, config.width), NormedLinear(5 * NEIGHBOURS, config.width)
        self.project, self.matching = nn.Linear(config.width, config.width), Matching(config)
        self.prior = LocationPrior(config.width) if config.zero_shot else None

    def forward(self, batch: MAttNetBatch, phrase: Tensor) -> tuple[Tensor, Tensor]:
        """The match and the prior score, each B x E x R."""
        boxes = batch.boxes
        box = torch.cat([boxes, (boxes[..., 2:3] - boxes[..., :1]) * (boxes[..., 3:] - boxes[..., 1:2])], -1)
        offsets = batch.peer_offsets if self.config.offsets else torch.zeros_like(batch.peer_offsets)
        projected = self.project(self.box(box) + self.offsets(offsets.flatten(2)))
        match = self.matching(projected[:, None], batch.eligible.any(1, keepdim=True), phrase, batch.word_mask[..., 0])
        return match, self.prior(batch, phrase) if self.prior else torch.zeros_like(match)


class RelationshipModule(nn.Module):
    def __init__(self, config: MAttNetConfig, spec: DataSpec) -> None:
        super().__init__()
        self.appearance, self.offsets = NormedLinear(spec.feature_width, config.width), NormedLinear(5, config.width)
        self.project, self.matching = nn.Linear(config.width, config.width), Matching(config)
        self.prior = RelationshipPrior(config.width) if config.zero_shot else None

    def forward(self, batch: MAttNetBatch, phrase: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
        """The match and the prior score for each neighbour, each B x E x RN."""
        index = batch.neighbours.flatten(1)
        appearance = self.appearance(batch.cover @ batch.last)
        appearance = appearance.gather(1, index[..., None].expand(-1, -1, appearance.shape[-1]))
        pairs = self.project(appearance + self.offsets(batch.neighbour_offsets.flatten(1, 2)))
        match = self.matching(pairs[:, None], batch.neighbour_mask.flatten(1)[:, None], phrase, batch.word_mask[..., 0])
        return match, self.prior(batch, phrase, attention) if self.prior else torch.zeros_like(match)


class ModularNetwork(nn.Module):
    def __init__(self, config: MAttNetConfig, spec: DataSpec) -> None:
        super().__init__()
        self.language = LanguageAttention(config, spec)
        self.subject = SubjectModule(config, spec) if config.subject else None
        self.location = LocationModule(config) if config.location else None
        self.relationship = RelationshipModule(config, spec) if config.relationship else None
        self.match_scale = nn.Parameter(torch.full((3,), 0.1 if config.zero_shot else 1.0), config.zero_shot)

    def forward(self, batch: MAttNetBatch) -> MAttNetOutput:
        """One member's scores, with the shapes that `MAttNetOutput` gives."""
        phrases, attention, weights = self.language(batch)
        subject = location = related = torch.zeros_like(batch.overlaps)
        support = torch.full_like(batch.eligible, -1, dtype=torch.int64)
        patch_weights, attributes = batch.cover[:, None] + subject[..., None], batch.boxes[..., :1] * 0
        if self.subject:
            match, prior, patch_weights, attributes = self.subject(batch, phrases[:, :, 0], attention[..., 0])
            subject = self.match_scale[0] * match + prior / LOGIT_SCALE
        if self.location:
            match, prior = self.location(batch, phrases[:, :, 1])
            location = self.match_scale[1] * match + prior / LOGIT_SCALE
        if self.relationship:
            match, prior = self.relationship(batch, phrases[:, :, 2], attention[..., 2])
            pairs = (self.match_scale[2] * match + prior / LOGIT_SCALE).unflatten(2, (-1, NEIGHBOURS))
            mask = batch.neighbour_mask[:, None].expand_as(pairs)
            related, winner = masked_max(pairs, mask)
            support = batch.neighbours[:, None].expand_as(pairs).gather(3, winner[..., None])[..., 0]
            support = support.masked_fill(~mask[..., 0], -1)
        modules = torch.stack([subject, location, related], -1)
        return MAttNetOutput(
            (modules * weights[:, :, None]).sum(-1), modules, weights, attention, patch_weights, support, attributes
        )


class MAttNet(Model[MAttNetConfig, MAttNetBatch]):
    """Finds the object that an expression refers to, by its appearance, its location and its neighbours."""

    task = "ground"
    reads = ExpressionRow
    metric = "accuracy"
    uses_unlabelled = True
    presets: ClassVar = {
        "small": Preset(
            MAttNetConfig(detect_weight="plain", mirror=True),
            {
                "train": Schedule(
                    epochs=5, batch_size=8, learning_rate=5e-3, weight_decay=0.1, warmup_steps=20, clip_norm=5,
                    min_steps=100,
                )
            },
            RunOptions(precision="fp32"),
        ),
        "paper": Preset(
            MAttNetConfig(
                width=512, dropout=0.1, word_dropout=0.5, min_count=6, wrong_expression_weight=1, members=1,
                grammar_rules=False, zero_shot=False, close_looks=0, listwise_weight=0, synthetic=0,
            ),
            {
                "train": Schedule(
                    epochs=1, batch_size=15, learning_rate=4e-4, momentum=0.8, decay="exponential", clip_value=0.1,
                    validate_every=1 / 12, min_steps=30_000, max_steps=30_000,
                )
            },
        ),
    }  # fmt: skip

    def __init__(self, config: MAttNetConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.members: Any = nn.ModuleList(ModularNetwork(config, spec) for _ in range(config.members))
        self.attribute_weights = nn.Buffer(torch.ones(max(1, len(spec.labels))))

    @classmethod
    def synthesise(
        cls, config: MAttNetConfig, images: Sequence[Path], feature_store: FeatureStore
    ) -> Sequence[ExpressionRow]:
        return synthesise_rows(config, images, feature_store)

    @classmethod
    def build_spec(cls, config: MAttNetConfig, rows: Sequence[ExpressionRow], feature_store: FeatureStore) -> DataSpec:
        return build_spec(config, rows, feature_store)

    def examples(
        self, rows: Sequence[ExpressionRow], feature_store: FeatureStore, training: bool
    ) -> Sequence[MAttNetBatch[np.ndarray]]:
        return labelled_examples(rows, feature_store, self.config, self.spec, training)

    def init_from_data(
        self, rows: Sequence[ExpressionRow], examples: Sequence[Any], feature_store: FeatureStore, fresh: bool
    ) -> None:
        counts = np.sum([*object_attributes(rows, self.config, self.spec).values()], axis=0)
        rarity = torch.from_numpy(counts).clamp(min=1).rsqrt()
        self.attribute_weights.copy_(1 + 9 * (rarity - rarity.min()) / (rarity.max() - rarity.min()).clamp(min=1e-6))
        if fresh and self.config.zero_shot:
            mean = mean_word(rows, feature_store, self.config)
            for member in self.members:
                member.language.word_features.mean_word.copy_(torch.from_numpy(mean))

    def rate_factor(self, parameter_name: str) -> float:
        if not self.config.zero_shot:
            return 1.0
        if ".prior." in parameter_name:
            return 10.0
        # The layers that read the encoder's wide vectors would learn a small data set by heart.
        return 0.1 if any(layer in parameter_name for layer in _WIDE_LAYERS) else 1.0

    def forward(self, batch: MAttNetBatch) -> MAttNetOutput:
        """The members' mean. A module's score is weighted as each member weights it, so the sum still holds."""
        outputs = MAttNetOutput(*map(torch.stack, zip(*(member(batch) for member in self.members), strict=True)))
        weights = outputs.weights.mean(0)
        modules = (outputs.modules * outputs.weights[:, :, :, None]).mean(0) / weights[:, :, None].clamp(min=1e-9)
        attentions = outputs.word_attention.mean(0), outputs.patch_attention.mean(0)
        votes = (outputs.support[:, None] == outputs.support).sum(0)
        support = outputs.support.gather(0, votes.argmax(0, keepdim=True))[0]
        return MAttNetOutput(outputs.total.mean(0), modules, weights, *attentions, support, outputs.attributes.mean(0))

    def loss(self, batch: MAttNetBatch, stage: str) -> Tensor:
        return torch.stack([self._member_loss(member(batch), batch) for member in self.members]).mean()

    def _member_loss(self, scores: MAttNetOutput, batch: MAttNetBatch) -> Tensor:
        config, total = self.config, scores.total.float()
        overlaps = batch.overlaps * batch.eligible
        positive, target = overlaps >= IOU_THRESHOLD, overlaps.argmax(-1)
        labelled = positive.any(-1)  # B x E
        wrong_object, wrong_expression = ranking_losses(total, batch, target, config)
        ranking = config.wrong_object_weight * wrong_object + config.wrong_expression_weight * wrong_expression
        loss = mean_where(ranking, labelled)
        if config.listwise_weight:
            log_probs = (LOGIT_SCALE * total).masked_fill(~batch.eligible, -1e4).log_softmax(-1)
            # A loose box is only partly right, so a tight one comes to be preferred.
            log_iou = (overlaps / overlaps.amax(-1, keepdim=True).clamp(min=1e-6)).clamp(min=1e-6).log()
            listwise = -(((log_probs + 4 * log_iou).exp() * positive).sum(-1) + LABEL_NOISE).log()
            loss = loss + config.listwise_weight * mean_where(listwise, labelled)
        if config.subject and config.attributes:
            logits = scores.attributes.float().gather(1, target[..., None].expand_as(batch.attributes))
            errors = F.binary_cross_entropy_with_logits(
                logits, batch.attributes, self.attribute_weights, reduction="none"
            )
            has_attributes = labelled & (batch.attributes.amax(-1) > 0)
            loss = loss + config.attribute_weight * mean_where(errors.mean(-1), has_attributes)
        return loss

    def validate(self, batches: Iterable[MAttNetBatch]) -> dict[str, float]:
        ious: list[float] = []
        for batch in batches:
            parts = (self(batch).total.float(), batch.boxes, batch.eligible, batch.overlaps, batch.word_mask[..., 0])
            for total, boxes, eligible, overlaps, expression_mask in zip(
                *(part.cpu().numpy() for part in parts), strict=True
            ):
                best = candidate_probs(total, boxes, eligible).argmax(axis=-1)
                ious += overlaps[range(len(best)), best][expression_mask].tolist()
        return {"accuracy": 100 * sum(overlap >= IOU_THRESHOLD for overlap in ious) / len(ious)}


def ranking_losses(total: Tensor, batch: MAttNetBatch, target: Tensor, config: MAttNetConfig) -> tuple[Tensor, Tensor]:
    """The hinge against one wrong object and against one wrong expression, each B x E; 0 where there is none."""
    true_scores = total.gather(2, target[..., None])[..., 0]
    category = batch.categories.gather(1, target)

    def hinge_with_negative(negatives: Tensor, wrong: Tensor, same: Tensor) -> Tensor:
        if config.hard_negatives:
            order = negatives.detach().sigmoid() + same
        else:
            wants_same = torch.rand_like(true_scores)[..., None] < SAME_CATEGORY_PROB
            order = torch.rand_like(negatives) + (same == wants_same)
        _, chosen = masked_max(order, wrong)
        return hinge(true_scores, negatives.gather(2, chosen[..., None])[..., 0], config.margin) * wrong.any(-1)

    misses = batch.overlaps < IOU_THRESHOLD
    by_object = hinge_with_negative(total, misses & batch.eligible, batch.categories[:, None] == category[..., None])
    # Entry [e, f] is about the true object of expression e under expression f.
    crossed = target[:, None].expand(-1, target.shape[1], -1)
    others = misses.gather(2, crossed).transpose(1, 2) & batch.word_mask[:, None, :, 0]
    same = (category[..., None] == category[:, None]) & ~misses.all(-1)[:, None]
    return by_object, hinge_with_negative(total.gather(2, crossed).transpose(1, 2), others, same)
