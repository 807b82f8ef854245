"""MAttNet: Yu et al., "Modular Attention Network for Referring Expression Comprehension", CVPR 2018.

One example is an image with several expressions, so its patches are projected once. B images, E expressions,
T words, R candidates, N neighbours, G patches, A attributes, H the model's width.
docs/models/mattnet.md lists the departures.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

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
    NEIGHBOURS,
    PAIR_CUES,
    PLACE_CUES,
    SHARPNESS,
    WORD_CUES,
    WORD_MATCHES,
    Config,
    Inputs,
    Scores,
    likelihoods,
)
from foveal.models.settings import Options, Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.nn.attention import additive_logits
from foveal.nn.layers import MaskedBatchNorm, NormedLinear, Recurrent
from foveal.nn.losses import hinge
from foveal.nn.masking import masked_max, masked_softmax, mean_where

if TYPE_CHECKING:
    from foveal.store.features import FeatureStore

SAME_CATEGORY_CHANCE = 0.3
DOUBT = 0.05  # some expressions are wrong or cannot be told from the features, and should not dominate the loss
_WIDE_LAYERS = ("language.meaning", "subject.early", "subject.last", "relationship.looks")
# Each module's untrained attention to: the noun, a function word, a place, a colour, a size, a word of the subject,
# a class name, and another object.
ROLE_START = ((1, -4, -4, 1, -1, 0.5, 0, -2), (-1, -1, 3, -2, 2, 0.5, -1, -1), (-3, 0, -1, -1, -1, -1, 0, 5))
# The untrained weights of the subject cues: the encoder's match, the label, the detector's confidence, the heat map.
SUBJECT_START = (1, 0, 0.5, 0, 0, 0.5, 0.5, 0.5, 0, 0, 3, 0, 4, 2, 3, 1, 0, 1, 0, 0, 15, 0)
UNKNOWN_START = (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1, -2, 0, 0, 8, 2, 0, 0, 1)  # added where no class is named


class Tower(nn.Module):
    """One side of a matching function, after its first linear layer."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.inner, self.outer = MaskedBatchNorm(config.width), MaskedBatchNorm(config.width)
        self.layer = nn.Sequential(nn.ReLU(), nn.Dropout(config.dropout), nn.Linear(config.width, config.width))

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        """... x H and a mask of ... give ... x H at unit length."""
        return F.normalize(self.outer(self.layer(self.inner(values, mask)), mask), dim=-1, eps=1e-6)


class Matching(nn.Module):
    """F(v, q). Each module applies the visual side's first layer itself: it is cheaper before pooling than after."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.visual, self.textual = Tower(config), Tower(config)
        self.query = nn.Linear(config.width, config.width)

    def forward(self, projected: Tensor, mask: Tensor, phrase: Tensor, phrase_mask: Tensor) -> Tensor:
        """B x (E or 1) x M x H and B x E x H give cosines, B x E x M."""
        return (self.visual(projected, mask) * self.textual(self.query(phrase), phrase_mask)[:, :, None]).sum(-1)


class CueWeights(nn.Module):
    """Weights for ready-made cues: a constant, plus what the phrase asks for."""

    def __init__(self, width: int, start: Sequence[float]) -> None:
        super().__init__()
        self.cue_weights = nn.Parameter(torch.tensor(start, dtype=torch.float32))
        self.asked = nn.Parameter(torch.zeros(width, len(start)))

    def forward(self, phrase: Tensor) -> Tensor:
        """B x E x H -> B x E x cues."""
        return self.cue_weights + phrase @ self.asked


class Language(nn.Module):
    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.embedding = nn.Embedding(len(spec.vocabulary), width)
        if config.zero_shot:
            nn.init.normal_(self.embedding.weight, std=0.3)
            self.mean_word = nn.Buffer(torch.zeros(spec.feature_width))
            self.meaning, self.role = nn.Linear(spec.feature_width, width), nn.Linear(WORD_CUES, width)
            self.roles = nn.Parameter(torch.tensor(ROLE_START, dtype=torch.float32).T.contiguous())
            self.relating = nn.Parameter(torch.tensor([0.0, 0.0, 1.0]))
        self.layer = nn.Sequential(nn.Dropout(config.word_dropout), nn.Linear(width, width), nn.ReLU())
        self.lstm = Recurrent(width, width, "lstm", both_ways=True)
        self.attend, self.weigh = nn.Linear(2 * width, 3), nn.Linear(2 * width, 3)
        self.enabled = nn.Buffer(torch.tensor([config.subject, config.location, config.relationship]), persistent=False)

    def forward(self, batch: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """The phrase embeddings, B x E x 3 x H; the word attention, B x E x T x 3; the module weights, B x E x 3."""
        mask, embedded = batch.word_mask, self.embedding(batch.word_ids)
        if self.config.zero_shot:
            embedded = (
                embedded + self.meaning(4 * (batch.word_vectors - self.mean_word)) + self.role(2 * batch.word_cues)
            )
        words = self.layer(embedded)
        states, final = self.lstm(words.flatten(0, 1), mask.flatten(0, 1))
        logits, shares = (part.unflatten(0, mask.shape[:2]) for part in (self.attend(states), self.weigh(final)))
        if self.config.zero_shot:
            # Left free, the attention drifts to whichever words tell the few training phrases apart.
            logits = 1.5 * logits.tanh() + batch.word_cues @ self.roles
            shares = shares + (batch.word_cues[..., -1] * mask).amax(-1, keepdim=True) * self.relating
        attention = masked_softmax(logits * float(self.config.word_attention), mask[..., None], dim=2)
        weights = masked_softmax(shares, self.enabled)
        return attention.transpose(2, 3) @ words, attention, weights


class Subject(nn.Module):
    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        width, features = config.width, spec.feature_width
        # A patch is its last state joined to its attribute features; each gives a share of its key and its value.
        self.early, self.last = NormedLinear(features, width), NormedLinear(features, 3 * width)
        self.looks, self.looks_norm = NormedLinear(width, 2 * width), MaskedBatchNorm(width)
        self.classify = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, max(1, len(spec.labels))))
        self.query, self.attend = NormedLinear(width, width), nn.Linear(width, 1, bias=False)
        self.matching = Matching(config)
        if config.zero_shot:
            self.cues = CueWeights(width, (*SUBJECT_START, *[0] * (WORD_MATCHES + 1)))
            self.unknown_cue_weights = nn.Parameter(torch.tensor((*UNKNOWN_START, *[0.0] * (WORD_MATCHES + 1))))

    def forward(self, batch: Inputs, phrase: Tensor, attention: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The match and the cues' sum, each B x E x R; patch attention, B x E x R x G; attribute logits, B x R x A."""
        fused, patches = self.last(batch.last).tensor_split([self.config.width], -1)
        looks = torch.zeros_like(fused)  # B x G x H
        if self.config.attributes:
            looks = F.relu(self.looks_norm(fused + self.early(batch.early), batch.cover.sum(1) > 0))
        keys, values = (patches + self.looks(looks)).chunk(2, -1)

        # A softmax over each candidate's patches, from logits that all candidates share.
        logits = torch.zeros_like(batch.patch_matches)
        if self.config.patch_attention:
            logits = additive_logits(self.attend, keys, self.query(phrase))[..., 0].float()
            logits = logits + float(self.config.zero_shot) * batch.patch_matches
        shares = batch.cover[:, None] * (logits - logits.amax(-1, keepdim=True)).clamp(min=-40).exp()[:, :, None]
        shares = shares / shares.sum(-1, keepdim=True).clamp(min=1e-30)
        pooled = (shares.flatten(1, 2) @ values).unflatten(1, shares.shape[1:3])
        match = self.matching(pooled, batch.eligible, phrase, batch.word_mask[..., 0])

        cued = torch.zeros_like(match)
        if self.config.zero_shot:
            words = (attention[..., None, None] * batch.word_matches).sum(2)
            attended = (shares * batch.patch_matches[:, :, None]).sum(-1, keepdim=True)
            weights = self.cues(phrase / 4) + batch.unknown[..., None] * self.unknown_cue_weights
            cued = (torch.cat([batch.subject_cues, words, attended], -1) * weights[:, :, None]).sum(-1)
        return match, cued, shares, self.classify(batch.cover @ looks)


class Location(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.place, self.offsets = NormedLinear(5, config.width), NormedLinear(5 * NEIGHBOURS, config.width)
        self.project, self.matching = nn.Linear(config.width, config.width), Matching(config)
        if config.zero_shot:
            self.cues = CueWeights(config.width, [0] * PLACE_CUES)

    def forward(self, batch: Inputs, phrase: Tensor) -> tuple[Tensor, Tensor]:
        """The match and the cues' sum, each B x E x R."""
        boxes = batch.boxes
        place = torch.cat([boxes, (boxes[..., 2:3] - boxes[..., :1]) * (boxes[..., 3:] - boxes[..., 1:2])], -1)
        projected = self.project(
            self.place(place) + self.offsets(batch.peer_offsets.flatten(2) * float(self.config.offsets))
        )
        match = self.matching(projected[:, None], batch.eligible.any(1, keepdim=True), phrase, batch.word_mask[..., 0])
        cued = (
            self.cues(phrase) @ batch.place_cues.transpose(1, 2) if self.config.zero_shot else torch.zeros_like(match)
        )
        return match, cued


class Relationship(nn.Module):
    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.looks, self.offsets = NormedLinear(spec.feature_width, config.width), NormedLinear(5, config.width)
        self.project, self.matching = nn.Linear(config.width, config.width), Matching(config)
        if config.zero_shot:
            self.cue_weights = nn.Parameter(torch.tensor([0.0, 0.2, 6.0, 0.0]))
            self.placing = CueWeights(config.width, (1, 1, *[0] * (PAIR_CUES - 2)))

    def forward(self, batch: Inputs, phrase: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
        """The match and the cues' sum for each neighbour, each B x E x RN."""
        index = batch.neighbours.flatten(1)
        looks = self.looks(batch.cover @ batch.last)
        looks = looks.gather(1, index[..., None].expand(-1, -1, looks.shape[-1]))
        pairs = self.project(looks + self.offsets(batch.neighbour_offsets.flatten(1, 2)))
        match = self.matching(pairs[:, None], batch.neighbour_mask.flatten(1)[:, None], phrase, batch.word_mask[..., 0])
        if not self.config.zero_shot:
            return match, torch.zeros_like(match)
        named = ((attention[..., None, None] * batch.word_matches).sum(2) * self.cue_weights).sum(-1)
        placed = torch.sigmoid(self.placing(phrase) @ batch.pair_cues.flatten(1, 2).transpose(1, 2))
        return match, 2 * placed * named.gather(2, index[:, None].expand(-1, named.shape[1], -1))


class Network(nn.Module):
    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.language = Language(config, spec)
        self.subject = Subject(config, spec) if config.subject else None
        self.location = Location(config) if config.location else None
        self.relationship = Relationship(config, spec) if config.relationship else None
        self.residual = nn.Parameter(torch.full((3,), 0.1 if config.zero_shot else 1.0), config.zero_shot)

    def forward(self, batch: Inputs) -> Scores:
        """One member's scores, with the shapes that `Scores` gives."""
        phrases, attention, weights = self.language(batch)
        subject = location = related = torch.zeros_like(batch.overlaps)
        support = torch.full_like(batch.eligible, -1, dtype=torch.int64)
        shares, attributes = batch.cover[:, None] + subject[..., None], batch.boxes[..., :1] * 0
        if self.subject:
            match, cued, shares, attributes = self.subject(batch, phrases[:, :, 0], attention[..., 0])
            subject = self.residual[0] * match + cued / SHARPNESS
        if self.location:
            match, cued = self.location(batch, phrases[:, :, 1])
            location = self.residual[1] * match + cued / SHARPNESS
        if self.relationship:
            match, cued = self.relationship(batch, phrases[:, :, 2], attention[..., 2])
            pairs = (self.residual[2] * match + cued / SHARPNESS).unflatten(2, (-1, NEIGHBOURS))
            mask = batch.neighbour_mask[:, None].expand_as(pairs)
            related, winner = masked_max(pairs, mask)
            support = batch.neighbours[:, None].expand_as(pairs).gather(3, winner[..., None])[..., 0]
            support = support.masked_fill(~mask[..., 0], -1)
        modules = torch.stack([subject, location, related], -1)
        return Scores((modules * weights[:, :, None]).sum(-1), modules, weights, attention, shares, support, attributes)


class MAttNet(Model[Config, Inputs]):
    """Finds the object that an expression refers to, by its looks, its place and its neighbours."""

    task = "ground"
    reads = ExpressionRow
    metric = "accuracy"
    uses_unlabelled = True
    presets: ClassVar = {
        "small": Preset(
            Config(),
            {
                "train": Schedule(
                    epochs=5, batch_size=8, learning_rate=5e-3, weight_decay=0.1, warmup_steps=20, clip_norm=5,
                    min_steps=100,
                )
            },
            Options(precision="fp32"),
        ),
        "paper": Preset(
            Config(
                width=512, dropout=0.1, word_dropout=0.5, min_count=6, wrong_expression_weight=1, members=1,
                zero_shot=False, close_looks=0, listwise_weight=0, synthetic=0,
            ),
            {
                "train": Schedule(
                    epochs=1, batch_size=15, learning_rate=4e-4, momentum=0.8, decay="exponential", clip_value=0.1,
                    validate_every=1 / 12, min_steps=30_000, max_steps=30_000,
                )
            },
        ),
    }  # fmt: skip

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.members: Any = nn.ModuleList(Network(config, spec) for _ in range(config.members))
        self.attribute_weights = nn.Buffer(torch.ones(max(1, len(spec.labels))))

    @classmethod
    def synthesise(
        cls, config: Config, images: Sequence[Path], feature_store: "FeatureStore"
    ) -> Sequence[ExpressionRow]:
        return synthesise_rows(config, images, feature_store)

    @classmethod
    def build_spec(cls, config: Config, rows: Sequence[ExpressionRow], feature_store: "FeatureStore") -> DataSpec:
        return build_spec(config, rows, feature_store)

    def examples(
        self, rows: Sequence[ExpressionRow], feature_store: "FeatureStore", training: bool
    ) -> Sequence[Inputs]:
        return labelled_examples(rows, feature_store, self.config, self.spec, training)

    def init_from_data(
        self, rows: Sequence[ExpressionRow], examples: Sequence[Any], feature_store: "FeatureStore", fresh: bool
    ) -> None:
        counts = np.sum([*object_attributes(rows, self.config, self.spec).values()], axis=0)
        rarity = torch.from_numpy(counts).clamp(min=1).rsqrt()
        self.attribute_weights.copy_(1 + 9 * (rarity - rarity.min()) / (rarity.max() - rarity.min()).clamp(min=1e-6))
        if fresh and self.config.zero_shot:
            mean = mean_word(rows, feature_store, self.config)
            for member in self.members:
                member.language.mean_word.copy_(torch.from_numpy(mean))

    def rate_factor(self, parameter_name: str) -> float:
        if not self.config.zero_shot:
            return 1.0
        if parameter_name.endswith(("cue_weights", "asked")):
            return 10.0
        # The layers that read the encoder's wide vectors would learn a small data set by heart.
        return 0.1 if any(layer in parameter_name for layer in _WIDE_LAYERS) else 1.0

    def forward(self, batch: Inputs) -> Scores:
        """The members' mean. A module's score is weighted as each member weights it, so the sum still holds."""
        each = Scores(*map(torch.stack, zip(*(member(batch) for member in self.members), strict=True)))
        weights = each.weights.mean(0)
        modules = (each.modules * each.weights[:, :, :, None]).mean(0) / weights[:, :, None].clamp(min=1e-9)
        attentions = each.word_attention.mean(0), each.patch_attention.mean(0)
        votes = (each.support[:, None] == each.support).sum(0)
        support = each.support.gather(0, votes.argmax(0, keepdim=True))[0]
        return Scores(each.total.mean(0), modules, weights, *attentions, support, each.attributes.mean(0))

    def loss(self, batch: Inputs, stage: str) -> Tensor:
        return torch.stack([self._member_loss(member(batch), batch) for member in self.members]).mean()

    def _member_loss(self, scores: Scores, batch: Inputs) -> Tensor:
        config, total = self.config, scores.total.float()
        overlaps = batch.overlaps * batch.eligible
        right, target = overlaps >= IOU_THRESHOLD, overlaps.argmax(-1)
        labelled = right.any(-1)  # B x E
        wrong_object, wrong_expression = ranking_losses(total, batch, target, config)
        ranking = config.wrong_object_weight * wrong_object + config.wrong_expression_weight * wrong_expression
        loss = mean_where(ranking, labelled)
        if config.listwise_weight:
            probs = (SHARPNESS * total).masked_fill(~batch.eligible, -1e4).log_softmax(-1)
            # A loose box is only partly right, so a tight one comes to be preferred.
            credit = (overlaps / overlaps.amax(-1, keepdim=True).clamp(min=1e-6)).clamp(min=1e-6).log()
            listwise = -(((probs + 4 * credit).exp() * right).sum(-1) + DOUBT).log()
            loss = loss + config.listwise_weight * mean_where(listwise, labelled)
        if config.subject and config.attributes:
            logits = scores.attributes.float().gather(1, target[..., None].expand_as(batch.attributes))
            errors = F.binary_cross_entropy_with_logits(
                logits, batch.attributes, self.attribute_weights, reduction="none"
            )
            described = labelled & (batch.attributes.amax(-1) > 0)
            loss = loss + config.attribute_weight * mean_where(errors.mean(-1), described)
        return loss

    def validate(self, batches: Iterable[Inputs]) -> dict[str, float]:
        found: list[float] = []
        for batch in batches:
            parts = (self(batch).total.float(), batch.boxes, batch.eligible, batch.overlaps, batch.word_mask[..., 0])
            for total, boxes, eligible, overlaps, asked in zip(*(part.cpu().numpy() for part in parts), strict=True):
                best = likelihoods(total, boxes, eligible).argmax(axis=-1)
                found += overlaps[range(len(best)), best][asked].tolist()
        return {"accuracy": 100 * sum(overlap >= IOU_THRESHOLD for overlap in found) / len(found)}


def ranking_losses(total: Tensor, batch: Inputs, target: Tensor, config: Config) -> tuple[Tensor, Tensor]:
    """The hinge against one wrong object and against one wrong expression, each B x E; 0 where there is none."""
    true = total.gather(2, target[..., None])[..., 0]
    category = batch.categories.gather(1, target)

    def against_one(rivals: Tensor, wrong: Tensor, same: Tensor) -> Tensor:
        if config.hard_negatives:
            order = rivals.detach().sigmoid() + same
        else:
            wants_same = torch.rand_like(true)[..., None] < SAME_CATEGORY_CHANCE
            order = torch.rand_like(rivals) + (same == wants_same)
        _, chosen = masked_max(order, wrong)
        return hinge(true, rivals.gather(2, chosen[..., None])[..., 0], config.margin) * wrong.any(-1)

    misses = batch.overlaps < IOU_THRESHOLD
    by_object = against_one(total, misses & batch.eligible, batch.categories[:, None] == category[..., None])
    # Entry [e, f] is about the true object of expression e under expression f.
    crossed = target[:, None].expand(-1, target.shape[1], -1)
    others = misses.gather(2, crossed).transpose(1, 2) & batch.word_mask[:, None, :, 0]
    same = (category[..., None] == category[:, None]) & ~misses.all(-1)[:, None]
    return by_object, against_one(total.gather(2, crossed).transpose(1, 2), others, same)
