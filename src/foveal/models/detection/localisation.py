"""What Faster R-CNN and DenseCap share: proposing regions, sampling them, and reading their features.

B images, A anchors, R regions, N true boxes, C channels, H x W cells, P bins a side. Boxes are in pixels of the
square input. Box arithmetic runs in float32, whatever the layers compute in.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler, BoxCoder, Matcher
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import AnchorGenerator, RegionProposalNetwork, RPNHead
from torchvision.ops import box_iou, nms

from foveal.boxes import Box, area, intersection
from foveal.errors import InputError
from foveal.models.detection.backbones import STAGES, Backbone, BackboneName, PatchBackbone
from foveal.models.settings import PositiveFloat, PositiveFraction, PositiveInt, Settings, at_most
from foveal.perception.trained import DINO_BACKBONE, STRIDE

ASPECT_RATIOS = (0.5, 1.0, 2.0)
PROPOSAL_NMS = 0.7
MIN_SIDE = 1.0
SHARE_IN_IGNORED = 0.5  # of a region's area, from which AP50 too counts it as part of a crowd
FOREGROUND, BACKGROUND, IGNORED = 1, 0, -1  # as torchvision's sampler reads them
BOX_CODER = BoxCoder((10.0, 10.0, 5.0, 5.0))  # the second stage's offsets are standardised
Stages = Annotated[int, at_most(STAGES)]


@dataclass(frozen=True)
class RegionConfig(Settings):
    """The settings that both models have."""

    backbone: BackboneName = "resnet18"
    frozen_stages: Stages = 3  # of the backbone's five
    backbone_rate: float = 0.1  # of the learning rate, for the pretrained stages that are not frozen
    side: PositiveInt = 256  # every image is resized to this square
    width: PositiveInt = 128  # of the feature map
    hidden_width: PositiveInt = 512
    bins: PositiveInt = 5
    largest_anchor: PositiveFloat = 192.0  # its side in pixels of the square; each further size is half the last
    anchor_sizes: PositiveInt = 4
    anchor_samples: PositiveInt = 256  # for each image
    train_candidates: PositiveInt = 400  # proposals before suppression
    train_proposals: PositiveInt = 128  # and after it
    candidates: PositiveInt = 400
    proposals: PositiveInt = 64
    samples: PositiveInt = 48  # regions of each image that a step trains on
    foreground_share: PositiveFraction = 0.25
    foreground_iou: float = 0.5
    background_iou: float = 0.5
    min_background_iou: float = 0.0
    nms_iou: PositiveFraction = 0.4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.side % (2 * STRIDE):
            raise InputError(f"side must be a multiple of {2 * STRIDE}; got {self.side}")
        if math.log2(self.largest_anchor) < self.anchor_sizes:
            raise InputError(f"anchor_sizes={self.anchor_sizes} halves largest_anchor to less than 2 pixels")
        if not self.min_background_iou <= self.background_iou <= self.foreground_iou <= 1:
            raise InputError("min_background_iou, background_iou and foreground_iou must not fall, nor exceed 1")

    def build_backbone(self) -> Backbone | PatchBackbone:
        if self.backbone == DINO_BACKBONE:
            return PatchBackbone(self.width)
        return Backbone(self.backbone, self.width, self.frozen_stages)

    def rate_factor(self, parameter_name: str) -> float:
        return self.backbone_rate if self.backbone != "tiny" and ".stages." in parameter_name else 1.0


# What both papers do, where the defaults above differ. A ResNet-50 stands in for their VGG-16.
PAPER_SETTINGS: dict[str, Any] = {
    "backbone": "detr-resnet50",
    "frozen_stages": 2,
    "backbone_rate": 1.0,
    "side": 768,
    "width": 512,
    "hidden_width": 4096,
    "bins": 7,
    "largest_anchor": 512.0,
    "train_candidates": 12000,
    "train_proposals": 2000,
    "nms_iou": 0.3,
}


class Proposer(RegionProposalNetwork):
    """torchvision's region proposal network on a fixed grid. Its proposals keep their gradient."""

    def __init__(self, config: RegionConfig) -> None:
        sizes = tuple(config.largest_anchor / 2**halvings for halvings in reversed(range(config.anchor_sizes)))
        super().__init__(
            AnchorGenerator((sizes,), (ASPECT_RATIOS,)),
            RPNHead(config.width, len(sizes) * len(ASPECT_RATIOS)),
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=config.anchor_samples,
            positive_fraction=0.5,
            pre_nms_top_n={"training": config.train_candidates, "testing": config.candidates},
            post_nms_top_n={"training": config.train_proposals, "testing": config.proposals},
            nms_thresh=PROPOSAL_NMS,
        )
        self.side = config.side
        image, grid = (torch.empty(1, 1, side, side) for side in (config.side, config.side // STRIDE))
        [anchors] = self.anchor_generator(ImageList(image, [(config.side, config.side)]), [grid])
        self.anchors: Tensor = nn.Buffer(anchors, persistent=False)  # A x 4, cell by cell

    def score(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """B x C x H x W to each anchor's objectness logit (B x A) and offsets (B x A x 4)."""
        [logits], [offsets] = self.head([features])
        logits, offsets = logits.permute(0, 2, 3, 1), offsets.permute(0, 2, 3, 1)
        return logits.reshape(-1, len(self.anchors)).float(), offsets.reshape(-1, len(self.anchors), 4).float()

    def propose(self, logits: Tensor, offsets: Tensor) -> Tensor:
        """One image's A logits and A x 4 offsets to its R x 4 proposals, best first."""
        scores, best = logits.detach().topk(min(self.pre_nms_top_n(), len(self.anchors)))
        boxes = self.box_coder.decode_single(offsets[best], self.anchors[best]).clamp(0, self.side)
        # A box that is too thin is widened, not dropped, so that there is always a proposal.
        low = boxes[:, :2].clamp(max=self.side - MIN_SIDE)
        boxes = torch.cat([low, torch.maximum(boxes[:, 2:], low + MIN_SIDE)], dim=1)
        return boxes[nms(boxes.detach(), scores.sigmoid(), self.nms_thresh)[: self.post_nms_top_n()]]

    def losses(self, logits: Tensor, offsets: Tensor, truths: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The objectness and box losses of sampled anchors, given each image's N x 4 true boxes."""
        anchors = [self.anchors] * len(truths)
        labels, matched = self.assign_targets_to_anchors(anchors, [{"boxes": boxes} for boxes in truths])
        return self.compute_loss(logits, offsets.flatten(0, 1), labels, self.box_coder.encode(matched, anchors))


def sample_regions(
    proposals: Tensor, truth: Tensor, config: RegionConfig, ignored: Sequence[Box] = ()
) -> tuple[Tensor, Tensor]:
    """Draw one image's training regions from its proposals and true boxes, the foreground first.

    What lies in an `ignored` box may be an object, so it is no background. Returns R x 4 boxes, and for each of the
    foreground ones the index of its true box.
    """
    boxes = torch.cat([proposals, truth])
    if len(truth):
        labels, matches = _label_proposals(proposals.detach(), truth, config)
        # Each true box is a foreground region of its own.
        indices = torch.arange(len(truth), device=truth.device)
        labels, matches = torch.cat([labels, torch.full_like(indices, FOREGROUND)]), torch.cat([matches, indices])
    else:
        labels = matches = torch.zeros(len(boxes), dtype=torch.long, device=boxes.device)
    if ignored:
        candidates = boxes.detach().cpu().numpy()
        inside = intersection(candidates, ignored).max(axis=1) >= SHARE_IN_IGNORED * area(candidates)
        labels = labels.masked_fill(torch.from_numpy(inside).to(labels.device) & (labels == BACKGROUND), IGNORED)
    [foreground], [background] = BalancedPositiveNegativeSampler(config.samples, config.foreground_share)([labels])
    foreground, background = foreground.bool(), background.bool()
    return torch.cat([boxes[foreground], boxes[background]]), matches[foreground]


def _label_proposals(proposals: Tensor, truth: Tensor, config: RegionConfig) -> tuple[Tensor, Tensor]:
    """Each proposal's label, and for a foreground one the index of its true box."""
    order = torch.randperm(len(truth)).to(truth.device)  # one box may be listed twice, with two phrases
    if not len(proposals):
        return order[:0], order[:0]
    overlaps = box_iou(truth[order], proposals)
    matches = Matcher(config.foreground_iou, config.background_iou)(overlaps)
    labels = torch.full_like(matches, IGNORED)
    labels[matches >= 0] = FOREGROUND
    labels[matches == Matcher.BELOW_LOW_THRESHOLD] = BACKGROUND
    labels[overlaps.amax(dim=0) < config.min_background_iou] = IGNORED
    return labels, order[matches.clamp(min=0)]


def box_predictor(width: int, classes: int) -> FastRCNNPredictor:
    """From a region's code to logits and offsets, for the background and each class."""
    predictor = FastRCNNPredictor(width, 1 + classes)
    for layer, std in ((predictor.cls_score, 0.01), (predictor.bbox_pred, 0.001)):
        nn.init.normal_(layer.weight, std=std)
        nn.init.zeros_(layer.bias)
    return predictor


def refinement_targets(regions: Tensor, truth: Tensor, matches: Tensor) -> Tensor:
    """R x 4 offsets from `sample_regions`' boxes to their true boxes; zero for the background."""
    targets = torch.zeros_like(regions.detach())
    targets[: len(matches)] = BOX_CODER.encode_single(truth[matches], regions[: len(matches)].detach())
    return targets


def linear_weights(points: Tensor, cells: int) -> Tensor:
    """Each point's linear interpolation weights over a row of cells, whose centres are 0, 1, ...: ... x cells."""
    return (1 - (points[..., None] - torch.arange(cells, device=points.device)).abs()).clamp(min=0)


def interpolate(features: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """C x H x W features, with weights R x P x H and R x P x W, to R x C x P x P.

    Bilinear interpolation is separable, so two matrix products do it. They are quicker than a gather, have a
    gradient for the weights, and convert for any runtime.
    """
    channels, height, width = features.shape
    bins = rows.shape[1]
    strips = rows.reshape(-1, height) @ features.permute(1, 2, 0).reshape(height, width * channels)
    pooled = columns[:, None] @ strips.reshape(-1, bins, width, channels)
    return pooled.permute(0, 3, 1, 2)


def _points(boxes: Tensor, fractions: Tensor) -> tuple[Tensor, Tensor]:
    """Where fractions of each box's height and width lie among the cells. Cell i covers pixels 16 i to 16 (i + 1)."""
    x1, y1, x2, y2 = (boxes[..., None] / STRIDE - 0.5).unbind(1)
    return y1 + fractions * (y2 - y1), x1 + fractions * (x2 - x1)


def bilinear_sample(features: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """DenseCap's sampling: a grid of points from edge to edge of each box. Beyond the map it reads zero."""
    ys, xs = _points(boxes, torch.linspace(0, 1, bins, device=boxes.device))
    return interpolate(features, linear_weights(ys, features.shape[1]), linear_weights(xs, features.shape[2]))


def roi_align(features: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """The mean of 2 x 2 points in each bin, as torchvision's aligned RoIAlign gives it."""
    points = _points(boxes, (torch.arange(2 * bins, device=boxes.device) + 0.5) / (2 * bins))
    rows, columns = (
        linear_weights(coordinates.clamp(0, cells - 1), cells).reshape(-1, bins, 2, cells).mean(dim=2)
        for coordinates, cells in zip(points, features.shape[1:], strict=True)
    )
    return interpolate(features, rows, columns)


def truncated_svd(layer: nn.Linear, rank: int) -> nn.Module:
    """A layer as two thinner ones, from its `rank` largest singular values."""
    left, values, right = torch.linalg.svd(layer.weight.detach(), full_matrices=False)
    rank = min(rank, len(values))
    first, second = nn.Linear(layer.in_features, rank, bias=False), nn.Linear(rank, layer.out_features)
    first.weight.data, second.weight.data = values[:rank, None] * right[:rank], left[:, :rank].contiguous()
    second.bias.data = layer.bias.detach().clone()
    return nn.Sequential(first, second)
