"""A graph stage within each modality, then reasoning on similarities. The design is our reading of an abstract.

B images or sentences, N nodes, D features.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.models.retrieval.fragments import PAPER_STAGES, SMALL_SETTINGS, SMALL_STAGES, FragmentMatcher
from foveal.models.retrieval.similarity_transformer import PAPER_REASONING, ReasoningConfig, SimilarityReasoning
from foveal.models.settings import PositiveInt, Preset
from foveal.models.spec import DataSpec
from foveal.nn.attention import scaled_dots
from foveal.nn.geometry import GeometryScores, embed_pairs
from foveal.nn.masking import masked_softmax


@dataclass(frozen=True)
class RelationConfig(ReasoningConfig):
    graph_layers: int = 1
    graph_width: PositiveInt = 64
    neighbours: int = 0  # how many edges each node keeps, the strongest; 0 is all
    geometry: bool = True  # let the boxes weigh the edges between regions
    signed_offsets: bool = False  # and tell left from right, and above from below


class GraphLayer(nn.Module):
    """X + ReLU(A X W_g) W_o at unit length, where A is a softmax of learned affinities."""

    def __init__(self, config: RelationConfig, geometry: bool) -> None:
        super().__init__()
        self.neighbours = config.neighbours
        self.qkv = nn.Linear(config.width, 3 * config.graph_width, bias=False)
        self.output = nn.Linear(config.graph_width, config.width, bias=False)
        self.geometry = GeometryScores(1, config.signed_offsets) if geometry else None
        if config.residual:
            nn.init.zeros_(self.output.weight)

    def forward(self, nodes: Tensor, mask: Tensor, box_pairs: Tensor | None = None) -> Tensor:
        """B x N x D of unit length, B x N, and the boxes' `embed_pairs` give B x N x D."""
        scale = nodes.shape[-1] ** 0.5
        queries, keys, values = self.qkv(nodes * scale).chunk(3, -1)
        affinity = scaled_dots(queries, keys).float()
        if self.geometry is not None:
            affinity = affinity + self.geometry(box_pairs)[:, 0]
        edges = mask[:, None]
        if 0 < self.neighbours < nodes.shape[1]:
            weakest = affinity.masked_fill(~edges, -torch.inf).topk(self.neighbours).values[..., -1:]
            edges = edges & (affinity >= weakest)
        return F.normalize(nodes + self.output((masked_softmax(affinity, edges) @ values).relu()) / scale, dim=-1)


class RelationAware(FragmentMatcher[RelationConfig]):
    """Links regions with regions and words with words in a graph, then reasons on similarities with a Transformer."""

    presets: ClassVar = {
        "small": Preset(RelationConfig(**SMALL_SETTINGS, signed_offsets=True), SMALL_STAGES),
        "paper": Preset(RelationConfig(**PAPER_REASONING, graph_width=1024), PAPER_STAGES),
    }

    def __init__(self, config: RelationConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.reasoning = SimilarityReasoning(config)
        self.word_graph = nn.ModuleList(GraphLayer(config, False) for _ in range(config.graph_layers))
        self.region_graph = nn.ModuleList(GraphLayer(config, config.geometry) for _ in range(config.graph_layers))

    def relate_words(self, words: Tensor, mask: Tensor) -> Tensor:
        for layer in self.word_graph:
            words = layer(words, mask)
        return words

    def relate_regions(self, regions: Tensor, boxes: Tensor, mask: Tensor) -> Tensor:
        config = self.config
        box_pairs = embed_pairs(boxes, config.signed_offsets) if config.geometry and self.region_graph else None
        for layer in self.region_graph:
            regions = layer(regions, mask, box_pairs)
        return regions

    def similarity(self, words: Tensor, word_mask: Tensor, regions: Tensor, region_mask: Tensor) -> Tensor:
        return self.reasoning(words, word_mask, regions, region_mask)
