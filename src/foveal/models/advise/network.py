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


class MeanWordEncoder(nn.Module):
    """A text as the unit mean of its word vectors. Padding and unknown words are left out."""

    def __init__(self, words: int, width: int, dropout: float) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(words, width) / width**0.5)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        """... x T to ... x D."""
        mean = masked_mean(F.embedding(tokens, self.table), (tokens != PAD) & (tokens != UNKNOWN))
        return F.normalize(self.dropout(mean), dim=-1, eps=1e-6)


class JointEmbedding(nn.Module):
    def __init__(self, config: AdviseConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        width, symbols = config.width, len(spec.labels)
        self.dropout = nn.Dropout(config.dropout)
        self.project, self.region_norm = nn.Linear(spec.feature_width, width, bias=False), MaskedBatchNorm(width)
        # At the length of a symbol's vector, a sum of regions leaves the knowledge branch room to matter.
        self.scale = width**-0.5
        self.attend, self.attention_norm = nn.Linear(width, 1, bias=False), MaskedBatchNorm(1)
        self.statements = MeanWordEncoder(len(spec.vocabulary), width, config.dropout)
        self.captions = MeanWordEncoder(len(spec.vocabulary), width, config.dropout)
        self.symbols = nn.Parameter(torch.randn(symbols, width) / width**0.5)
        self.theta = nn.Parameter(torch.full((symbols,), -3.0))

    @torch.no_grad()
    def init_from_vectors(self, words: Tensor, symbols: Tensor, aligned: bool) -> None:
        """Start the three tables from the text encoder's vectors, along their main axes.

        Features in the encoder's space start with the same projection, so that words match regions from the outset.
        """
        mean = words.mean(0)
        axes = principal_axes(words - mean, self.config.width)
        for table, vectors in ((self.statements.table, words), (self.captions.table, words), (self.symbols, symbols)):
            table[len(table) - len(vectors) :, : axes.shape[1]] = F.normalize((vectors - mean) @ axes, dim=1)
        if aligned:
            self.project.weight[: axes.shape[1]] = axes.T

    @property
    def confidences(self) -> Tensor:
        return 2 * self.theta.sigmoid()

    def forward(self, batch: AdBatch, probs: Tensor, frozen: bool = False) -> AdviseOutput:
        """`probs` are B x K. With `frozen`, only the symbols' confidences get a gradient."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and not frozen):
            regions = self.region_norm(self.project(self.dropout(batch.features)), batch.mask)
            logits = self.attention_norm(self.attend(self.dropout(regions)), batch.mask)
            attention = masked_softmax(logits[..., 0], batch.mask)
            regions = self.scale * attention[..., None] * regions
            statements, table = self.statements(batch.statements), F.normalize(self.symbols, dim=1)
        symbols = (self.confidences * probs)[..., None] * table
        return AdviseOutput(
            F.normalize(regions.sum(1) + symbols.sum(1), dim=1), statements, attention, regions, symbols
        )

    def loss(self, batch: AdBatch, probs: Tensor, frozen: bool) -> Tensor:
        output = self(batch, probs, frozen)
        ads = torch.arange(len(output.image), device=probs.device)
        statement_mask = (batch.statements != PAD).any(-1)
        images, statements = (output.image, ads), (output.statements[statement_mask], statement_mask.nonzero()[:, 0])
        total = self.triplet_loss(*images, *statements) + self.triplet_loss(*statements, *images)
        if frozen:
            return total
        symbols = F.normalize(self.dropout(batch.symbols @ self.symbols), dim=1)
        for weight, vectors, annotated in (
            (self.config.symbol_weight, symbols, batch.symbols.any(1)),
            (self.config.caption_weight, self.captions(batch.captions), (batch.captions != PAD).any(1)),
        ):
            # An ad without annotations is neither an anchor nor a negative.
            for others, ad_indices in (images, statements):
                total = total + weight * self.triplet_loss(
                    vectors[annotated], ads[annotated], others[annotated[ad_indices]], ad_indices[annotated[ad_indices]]
                )
        return total

    def triplet_loss(self, anchors: Tensor, anchor_ads: Tensor, others: Tensor, other_ads: Tensor) -> Tensor:
        """The mean over the triplets that violate the margin. Items of one ad are never each other's negatives."""
        if self.training and self.config.score_dropout:
            scores = F.dropout(anchors[:, None] * others, self.config.score_dropout).sum(-1)
        else:
            scores = anchors @ others.T
        hinges = violations(scores, anchor_ads[:, None] == other_ads, self.config.margin, self.config.hardest)
        return hinges.sum() / hinges.count_nonzero().clamp(min=1)
