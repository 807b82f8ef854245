"""ADVISE's image, text and knowledge branches, and their loss. The axes are those of `advise.model`."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.models.advise.config import AdviseConfig
from foveal.models.spec import DataSpec
from foveal.nn.layers import MaskedBatchNorm, principal_axes
from foveal.nn.losses import violations
from foveal.nn.masking import masked_mean, masked_softmax
from foveal.nn.padding import Array
from foveal.text.vocabulary import PAD, UNKNOWN


class AdBatch(NamedTuple, Generic[Array]):
    features: Array  # B x R x D
    mask: Array  # B x R
    objects: Array  # B x O: the detector's confidence in each kind
    statements: Array  # B x S x T word ids
    captions: Array  # B x T: the words of all the dense captions; for training only
    symbols: Array  # B x K, 1 where annotated; for training only
    texts: Sequence[Any]  # each ad's statements, as they were written


class AdviseOutput(NamedTuple):
    image: Tensor  # B x D, of unit length: the sum of what regions and symbols add
    statements: Tensor  # B x S x D, of unit length; 0 for padding
    attention: Tensor  # B x R
    regions: Tensor  # B x R x D: what each adds
    symbols: Tensor  # B x K x D: what each adds


class AdVectors(NamedTuple):
    """N points in the joint space, and the ad that each belongs to."""

    vectors: Tensor  # N x D
    ads: Tensor  # N indices in the batch

    def select(self, ad_mask: Tensor) -> "AdVectors":
        keep = ad_mask[self.ads]
        return AdVectors(self.vectors[keep], self.ads[keep])


class MeanWordEncoder(nn.Module):
    """A text as the unit mean of its word vectors. Padding and unknown words are left out."""

    def __init__(self, vocabulary_size: int, width: int, dropout: float) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(vocabulary_size, width) / width**0.5)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        """... x T to ... x D."""
        mean = masked_mean(F.embedding(tokens, self.table), (tokens != PAD) & (tokens != UNKNOWN))
        return F.normalize(self.dropout(mean), dim=-1, eps=1e-6)


class JointEmbedding(nn.Module):
    """An ad is the attended sum of its regions, plus the vectors of its likely symbols."""

    def __init__(self, config: AdviseConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        width, symbols = config.width, len(spec.labels)
        self.dropout = nn.Dropout(config.dropout)
        self.project = nn.Linear(spec.feature_width, width, bias=False)
        self.region_norm = MaskedBatchNorm(width)
        # At the length of a symbol's vector, a sum of regions leaves the knowledge branch room to matter.
        self.scale = width**-0.5
        self.attend = nn.Linear(width, 1, bias=False)
        self.attention_norm = MaskedBatchNorm(1)
        self.statements = MeanWordEncoder(len(spec.vocabulary), width, config.dropout)
        self.captions = MeanWordEncoder(len(spec.vocabulary), width, config.dropout)
        self.symbols = nn.Parameter(torch.randn(symbols, width) / width**0.5)
        self.theta = nn.Parameter(torch.full((symbols,), -3.0))  # the logits of the symbols' confidences

    @torch.no_grad()
    def init_from_vectors(self, words: Tensor, symbols: Tensor, aligned: bool) -> None:
        """Start the three tables from the text encoder's vectors, along their main axes.

        Features in the encoder's space start with the same projection, so that words match regions from the outset.
        """
        mean = words.mean(0)
        axes = principal_axes(words - mean, self.config.width)
        for table, vectors in ((self.statements.table, words), (self.captions.table, words), (self.symbols, symbols)):
            first_row = len(table) - len(vectors)  # the special tokens come before the words
            table[first_row:, : axes.shape[1]] = F.normalize((vectors - mean) @ axes, dim=1)
        if aligned:
            self.project.weight[: axes.shape[1]] = axes.T

    @property
    def confidences(self) -> Tensor:
        return 2 * self.theta.sigmoid()

    def forward(self, batch: AdBatch, probs: Tensor, frozen: bool = False) -> AdviseOutput:
        """The batch and its symbols' B x K probabilities. With `frozen`, only the confidences get a gradient."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and not frozen):
            regions = self.region_norm(self.project(self.dropout(batch.features)), batch.mask)
            logits = self.attention_norm(self.attend(self.dropout(regions)), batch.mask)
            attention = masked_softmax(logits[..., 0], batch.mask)
            regions = self.scale * attention[..., None] * regions
            statements = self.statements(batch.statements)
            symbol_vectors = F.normalize(self.symbols, dim=1)
        symbols = (self.confidences * probs)[..., None] * symbol_vectors
        image = F.normalize(regions.sum(1) + symbols.sum(1), dim=1)
        return AdviseOutput(image, statements, attention, regions, symbols)

    def loss(self, batch: AdBatch, probs: Tensor, frozen: bool) -> Tensor:
        """The two-way triplet loss of images and statements, and the terms that draw both to symbols and captions."""
        output = self(batch, probs, frozen)
        ads = torch.arange(len(output.image), device=probs.device)
        statement_mask = (batch.statements != PAD).any(-1)
        images = AdVectors(output.image, ads)
        statements = AdVectors(output.statements[statement_mask], statement_mask.nonzero()[:, 0])
        total = self.triplet_loss(images, statements) + self.triplet_loss(statements, images)
        if frozen:
            return total
        symbols = AdVectors(F.normalize(self.dropout(batch.symbols @ self.symbols), dim=1), ads)
        captions = AdVectors(self.captions(batch.captions), ads)
        for weight, anchors, annotated in (
            (self.config.symbol_weight, symbols, batch.symbols.any(1)),
            (self.config.caption_weight, captions, (batch.captions != PAD).any(1)),
        ):
            # An ad without annotations is neither an anchor nor a negative.
            for others in (images, statements):
                total = total + weight * self.triplet_loss(anchors.select(annotated), others.select(annotated))
        return total

    def triplet_loss(self, anchors: AdVectors, others: AdVectors) -> Tensor:
        """The mean over the triplets that violate the margin. Items of one ad are never each other's negatives."""
        if self.training and self.config.score_dropout:
            scores = F.dropout(anchors.vectors[:, None] * others.vectors, self.config.score_dropout).sum(-1)
        else:
            scores = anchors.vectors @ others.vectors.T
        hinges = violations(scores, anchors.ads[:, None] == others.ads, self.config.margin, self.config.hardest)
        return hinges.sum() / hinges.count_nonzero().clamp(min=1)
