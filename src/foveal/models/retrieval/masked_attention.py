"""Cross attention with a mask that the relations among fragments decide. The design is our reading of an abstract.

G tiles of one image and K sentences, T words, R regions, D features; Q queries attend to a context of C fragments.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from foveal.models.retrieval.fragments import (
    PAPER_SETTINGS,
    PAPER_STAGES,
    SMALL_SETTINGS,
    SMALL_STAGES,
    FragmentConfig,
    FragmentMatcher,
    cross_attention,
    word_region_dots,
)
from foveal.models.settings import Fraction, PositiveFloat, Preset
from foveal.nn.focus import RELATION_SHARPNESS, focus
from foveal.nn.masking import masked_mean, masked_softmax


@dataclass(frozen=True)
class MaskedAttentionConfig(FragmentConfig):
    mask: Literal["prob", "equal", "off"] = "prob"
    support: Fraction = 0.5  # the share of a fragment's relevance that comes from related fragments
    region_sharpness: PositiveFloat = 4.0  # of the attention from regions to words


def masked_weights(weights: Tensor, gram: Tensor, context_mask: Tensor, config: MaskedAttentionConfig) -> Tensor:
    """Attention (... x Q x C) without the irrelevant fragments. `gram` holds the context's cosines, ... x C x C."""
    if config.mask == "off":
        return weights
    mask = context_mask[..., None, :]
    with torch.no_grad():
        kept = focus(weights, masked_softmax(RELATION_SHARPNESS * gram, mask), mask, config.support, config.mask)
    weights = weights * kept
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-30)


class MaskedAttention(FragmentMatcher[MaskedAttentionConfig]):
    """Matches words and regions by attention in both directions, with irrelevant ones masked out."""

    presets: ClassVar = {
        "small": Preset(MaskedAttentionConfig(**SMALL_SETTINGS), SMALL_STAGES),
        "paper": Preset(MaskedAttentionConfig(**PAPER_SETTINGS), PAPER_STAGES),
    }

    def similarity(self, words: Tensor, word_mask: Tensor, regions: Tensor, region_mask: Tensor) -> Tensor:
        dots, config = word_region_dots(words, regions).contiguous(), self.config
        regions, region_mask = regions[:, None], region_mask[:, None]
        from_words = self._attend(dots, word_mask, regions, region_mask, config.sharpness)
        return from_words + self._attend(dots.mT, region_mask, words, word_mask, config.region_sharpness)

    def _attend(self, dots: Tensor, mask: Tensor, context: Tensor, context_mask: Tensor, sharpness: float) -> Tensor:
        """The mean cosine between each query and what it attends to.

        That vector is never formed. Its product with the query is w . dots, and its squared length is w' gram w.
        """
        gram = context @ context.mT
        weights = masked_weights(cross_attention(dots, mask, context_mask, sharpness), gram, context_mask, self.config)
        lengths = ((weights @ gram * weights).sum(-1, keepdim=True) + 1e-8).sqrt()
        return masked_mean((weights * dots).sum(-1, keepdim=True) / lengths, mask)[..., 0]
