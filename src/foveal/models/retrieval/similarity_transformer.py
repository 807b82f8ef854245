"""A Transformer over vectors of block similarities. The design is our reading of an abstract.

G tiles of one image and K sentences, T words, R regions, D features.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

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
from foveal.models.settings import PositiveInt, Preset
from foveal.models.spec import DataSpec
from foveal.nn.masking import masked_mean


@dataclass(frozen=True)
class ReasoningConfig(FragmentConfig):
    blocks: PositiveInt = 16
    similarity_width: PositiveInt = 32
    layers: int = 1  # with 0, the similarity vectors are averaged
    heads: PositiveInt = 2
    feed_forward: PositiveInt = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_multiple("width", "blocks")
        self.require_multiple("similarity_width", "heads")


PAPER_REASONING: dict[str, Any] = PAPER_SETTINGS | {
    "similarity_width": 256,
    "layers": 3,
    "heads": 4,
    "feed_forward": 512,
}


def block_cosines(first: Tensor, second: Tensor, blocks: int) -> Tensor:
    """The cosine of each of the equal parts of two vectors: ... x D twice gives ... x blocks."""
    first, second = first.unflatten(-1, (blocks, -1)), second.unflatten(-1, (blocks, -1))
    return (first * second).sum(-1) / (first.norm(dim=-1) * second.norm(dim=-1)).clamp(min=1e-8)


class SimilarityReasoning(nn.Module):
    """Scores tiles, as `FragmentMatcher.similarity` asks."""

    def __init__(self, config: ReasoningConfig) -> None:
        super().__init__()
        self.config, width = config, config.similarity_width
        self.project = nn.Linear(config.blocks, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, config.heads, config.feed_forward, dropout=0, batch_first=True)
            for _ in range(config.layers)
        )
        self.score = nn.Linear(width, 1, bias=False)
        if config.residual:
            nn.init.zeros_(self.score.weight)

    def forward(self, words: Tensor, word_mask: Tensor, regions: Tensor, region_mask: Tensor) -> Tensor:
        """Words (G or 1) x K x T x D and regions G x R x D, with their masks, give G x K."""
        config = self.config
        weights = cross_attention(word_region_dots(words, regions), word_mask, region_mask[:, None], config.sharpness)
        local = block_cosines(words, torch.einsum("gktr,grd->gktd", weights, regions), config.blocks)
        overall = block_cosines(
            masked_mean(words, word_mask), masked_mean(regions, region_mask)[:, None], config.blocks
        )
        mask = nn.functional.pad(word_mask, (1, 0), value=True).expand(len(regions), -1, -1)
        vectors = torch.cat([overall[:, :, None], local], 2)
        logits = self.score(self.reason(vectors.flatten(0, 1), mask.flatten(0, 1))).view(mask.shape[:2])
        # As a residual, it corrects the mean similarity, which is already a fair score.
        return logits + 2 * masked_mean(local, word_mask).mean(-1) if config.residual else logits.sigmoid()

    def reason(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """P x (1 + T) x blocks, the whole pair's vector first, gives P x similarity_width."""
        states = self.project(vectors)
        if not self.layers:
            return masked_mean(states, mask)
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=~mask)
        return states[:, 0]


class SimilarityTransformer(FragmentMatcher[ReasoningConfig]):
    """Compares each word with its regions block by block, and reasons on the similarities with a Transformer."""

    presets: ClassVar = {
        "small": Preset(ReasoningConfig(**SMALL_SETTINGS), SMALL_STAGES),
        "paper": Preset(ReasoningConfig(**PAPER_REASONING), PAPER_STAGES),
    }

    def __init__(self, config: ReasoningConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.reasoning = SimilarityReasoning(config)

    def similarity(self, words: Tensor, word_mask: Tensor, regions: Tensor, region_mask: Tensor) -> Tensor:
        return self.reasoning(words, word_mask, regions, region_mask)
