"""The deep structure-preserving embedding (Wang, Li and Lazebnik, CVPR 2016). S sentences, N images."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from foveal.models.retrieval.base import Embeddings, RetrievalConfig, RetrievalModel
from foveal.models.settings import Preset, Schedule
from foveal.nn.layers import dot_products
from foveal.nn.losses import ranking_loss


@dataclass(frozen=True)
class TwoBranchConfig(RetrievalConfig):
    sentence_anchors: float = 2.0  # the weight of ranking images for a sentence; ranking sentences has weight 1
    image_structure: float = 0.1  # of keeping together the images that share a sentence
    sentence_structure: float = 0.1  # of keeping together the sentences that share an image


def distances(first: Tensor, second: Tensor) -> Tensor:
    """Between two sets of unit vectors. The constant keeps the root's gradient finite at zero."""
    return ((2 - 2 * dot_products(first, second)).clamp(min=0) + 1e-4).sqrt()


def structure_preserving_loss(texts: Tensor, images: Tensor, matches: Tensor, config: TwoBranchConfig) -> Tensor:
    """From S x D and N x D unit vectors, and which of the S x N pairs match."""
    margin, hardest = config.margin, config.hardest
    closeness = -distances(texts, images)
    loss = ranking_loss(closeness.T, matches.T, margin, hardest)
    loss = loss + config.sentence_anchors * ranking_loss(closeness, matches, margin, hardest)
    views = (config.image_structure, images, matches.T.float()), (config.sentence_structure, texts, matches.float())
    for weight, vectors, partners in views:
        if weight:
            others = ~torch.eye(len(vectors), dtype=torch.bool, device=vectors.device)
            neighbours = (partners @ partners.T > 0) & others
            loss = loss + weight * ranking_loss(-distances(vectors, vectors), neighbours, margin, hardest, others)
    return loss


class TwoBranch(RetrievalModel[TwoBranchConfig]):
    """Embeds images and sentences apart, keeping each one's neighbours near; the fastest matcher."""

    presets: ClassVar = {
        "small": Preset(
            TwoBranchConfig(),
            {"ranking": Schedule(4, 512, 1e-3, weight_decay=0.1, warmup_steps=3, validate_every=4, min_steps=30)},
        ),
        "paper": Preset(
            TwoBranchConfig(
                residual=False,
                hidden_width=2048,
                dropout=0.5,
                memory=0,
                margin=0.05,
                sentence_anchors=1.5,
                image_structure=0.0,
                sentence_structure=0.05,
            ),
            {"ranking": Schedule(20, 500, 1e-4, decay="none")},
        ),
    }

    def batch_loss(self, texts: Embeddings, images: Embeddings, matches: Tensor, stage: str) -> tuple[Tensor, Tensor]:
        loss = structure_preserving_loss(texts.vectors[:, :-1], images.vectors[:, :-1], matches, self.config)
        return loss, dot_products(texts.vectors, images.vectors)[~matches]
