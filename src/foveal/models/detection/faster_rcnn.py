"""Faster R-CNN (Ren et al., NeurIPS 2015), and Fast R-CNN (Girshick, ICCV 2015) on given proposals.

B images, R regions, K classes, C channels, P bins a side. Class 0 is the background.
Boxes are in pixels of the square input.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection.faster_rcnn import TwoMLPHead
from torchvision.models.detection.roi_heads import fastrcnn_loss

from foveal.boxes import to_box, to_unit
from foveal.data.rows import BoxRow, Object
from foveal.models.base import Model
from foveal.models.detection.classes import check_known, class_labels
from foveal.models.detection.examples import AnnotatedImage, BoxBatch, box_examples, unpadded
from foveal.models.detection.localisation import (
    BOX_CODER,
    PAPER_SETTINGS,
    Proposer,
    RegionConfig,
    box_predictor,
    refinement_targets,
    roi_align,
    sample_regions,
    truncated_svd,
)
from foveal.models.detection.matching import match_objects
from foveal.models.settings import Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.perception.trained import DINO_BACKBONE, backbone_input, select
from foveal.progress import track
from foveal.store.closer_look import CloserLook
from foveal.store.features import FeatureStore


@dataclass(frozen=True)
class FasterRcnnConfig(RegionConfig):
    mode: Literal["faster", "fast"] = "faster"  # "fast" has no proposal network, and is given each scene's regions
    flip: bool = True
    svd_rank: int = 0  # at inference, of the first large layer, and four times the second's; 0 keeps them whole


PAPER = FasterRcnnConfig(**PAPER_SETTINGS, anchor_sizes=3, candidates=6000, proposals=300, samples=64)


class FasterRcnn(Model[FasterRcnnConfig, BoxBatch]):
    """Faster R-CNN: a detector for your own classes, with a region proposal network."""

    task = "detect"
    reads = BoxRow
    metric = "AP50"
    presets: ClassVar = {
        "small": Preset(
            FasterRcnnConfig(backbone="dinov2-small"),
            {"train": Schedule(epochs=2, min_steps=400, batch_size=8, weight_decay=0.05, warmup_steps=50, clip_norm=5)},
        ),
        "paper": Preset(
            PAPER,
            {"train": Schedule(epochs=16, batch_size=2, optimizer="sgd", weight_decay=5e-4, decay="cosine")},
        ),
    }

    def __init__(self, config: FasterRcnnConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.backbone = config.build_backbone()
        self.proposer = Proposer(config) if config.mode == "faster" else None
        self.head = TwoMLPHead(config.width * config.bins**2, config.hidden_width)
        self.predictor = box_predictor(config.hidden_width, len(spec.labels))

    @classmethod
    def build_spec(cls, config: FasterRcnnConfig, rows: Sequence[BoxRow], feature_store: FeatureStore) -> DataSpec:
        return DataSpec(config.width, labels=class_labels(rows))

    def examples(
        self, rows: Sequence[BoxRow], feature_store: FeatureStore, training: bool
    ) -> Sequence[BoxBatch[np.ndarray]]:
        classes = {label: index for index, label in enumerate(self.spec.labels, 1)}
        if training:
            check_known(rows, self.spec.labels)
        items = [
            AnnotatedImage(
                row.image, [item.box for item in row.objects], [item.label for item in row.objects], ignored=row.ignored
            )
            for row in rows
        ]
        if self.proposer is None:
            scenes = feature_store.scenes([row.image for row in rows])
            items = [
                item._replace(unit_proposals=to_unit(scene.boxes, scene.size_wh))
                for item, scene in zip(items, scenes, strict=True)
            ]

        def encode(names: Sequence[str]) -> np.ndarray:
            return np.array([classes.get(name, 0) for name in names], int)

        def patches(image: Path) -> np.ndarray:
            return backbone_input(CloserLook(feature_store, image), DINO_BACKBONE, self.config.side)

        if self.config.backbone != DINO_BACKBONE:
            return box_examples(items, self.config.side, encode)
        for row in track(rows, "Encoding images"):
            patches(row.image)
        return box_examples(items, self.config.side, encode, patches)

    def init_from_data(
        self, rows: Sequence[BoxRow], examples: Sequence[BoxBatch[np.ndarray]], feature_store: FeatureStore, fresh: bool
    ) -> None:
        if fresh:
            self.backbone.load_pretrained()

    def rate_factor(self, parameter_name: str) -> float:
        return self.config.rate_factor(parameter_name)

    def forward(self, batch: BoxBatch) -> tuple[Tensor, Tensor]:
        """`detect` for each image, padded with zeros: B x R x K and B x R x K x 4."""
        features = self.backbone.encode(batch.inputs)
        probs, boxes = zip(*map(self.detect, features, unpadded(batch.proposals, batch.proposal_mask)), strict=True)
        return pad_sequence(list(probs), batch_first=True), pad_sequence(list(boxes), batch_first=True)

    def detect(self, features: Tensor, proposals: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """One image's feature map to each proposal's class probabilities (R x K) and unit boxes (R x K x 4)."""
        if self.proposer is not None:
            logits, offsets = self.proposer.score(features[None])
            proposals = self.proposer.propose(logits[0], offsets[0])
        assert proposals is not None
        logits, offsets = self.classify(roi_align(features, proposals, self.config.bins))
        boxes = BOX_CODER.decode_single(offsets[:, 4:], proposals).unflatten(1, (len(self.spec.labels), 4))
        return logits.softmax(dim=-1)[:, 1:], boxes / self.config.side

    def classify(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """R x C x P x P region features to logits, R x (1 + K), and offsets, R x 4(1 + K)."""
        logits, offsets = self.predictor(self.head(pooled))
        return logits.float(), offsets.float()

    def loss(self, batch: BoxBatch, stage: str) -> Tensor:
        """The proposal network's two losses and the detector's two, from one backbone pass over each image."""
        batch = _flipped(batch, self.config.side) if self.config.flip else batch
        features, truths = self.backbone.encode(batch.inputs), unpadded(batch.boxes, batch.mask)
        if self.proposer is None:
            losses, proposals = [], unpadded(batch.proposals, batch.proposal_mask)
        else:
            logits, offsets = self.proposer.score(features)
            losses = [*self.proposer.losses(logits, offsets, truths)]
            proposals = [*map(self.proposer.propose, logits, offsets.detach())]
        pooled, labels, targets = [], [], []
        each_image = zip(features, proposals, truths, batch.targets, batch.ignored, strict=True)
        for image, boxes, truth, classes, ignored in each_image:
            regions, matches = sample_regions(boxes, truth, self.config, [item.box for item in ignored])
            pooled.append(roi_align(image, regions, self.config.bins))
            labels.append(nn.functional.pad(classes[matches], (0, len(regions) - len(matches))))
            targets.append(refinement_targets(regions, truth, matches))
        logits, offsets = self.classify(torch.cat(pooled))
        if len(logits):
            losses += fastrcnn_loss(logits, offsets, labels, targets)
        else:  # with no region, this is a zero that has a gradient
            losses.append(logits.sum())
        return torch.stack(losses).sum()

    def validate(self, batches: Iterable[BoxBatch]) -> dict[str, float]:
        predictions, truths, ignored = [], [], []
        for batch in batches:
            probs, boxes = (output.cpu().numpy() for output in self(batch))
            for index, truth in enumerate(unpadded(batch.boxes, batch.mask)):
                found = select(probs[index], boxes[index], self.spec.labels, self.config.nms_iou)
                predictions.append(found.listed((self.config.side, self.config.side)))
                truths.append(list(map(Object, batch.names[index], map(to_box, truth.tolist()))))
                ignored.append(batch.ignored[index])
        report = match_objects(predictions, truths, ignored).report()
        return {key: report[key] for key in ("AP50", "AP")}

    def truncate(self, rank: int) -> None:
        """Factor the two large layers, for inference. The ranks are in the paper's proportion, 1,024 to 256."""
        self.head.fc6 = truncated_svd(self.head.fc6, rank)
        self.head.fc7 = truncated_svd(self.head.fc7, max(rank // 4, 1))


def _flipped(batch: BoxBatch, side: int) -> BoxBatch:
    """The batch with a random half of its images mirrored."""
    chosen = torch.rand(len(batch.inputs)) < 0.5
    flip = chosen.to(batch.inputs.device)[:, None, None]

    def mirrored(boxes: Tensor) -> Tensor:
        x1, y1, x2, y2 = boxes.unbind(-1)
        return torch.where(flip, torch.stack([side - x2, y1, side - x1, y2], dim=-1), boxes)

    def mirrored_object(item: Object) -> Object:
        x1, y1, x2, y2 = item.box
        return replace(item, box=(side - x2, y1, side - x1, y2))

    return batch._replace(
        inputs=torch.where(flip[..., None], batch.inputs.flip(2), batch.inputs),
        boxes=mirrored(batch.boxes),
        proposals=mirrored(batch.proposals),
        ignored=[
            list(map(mirrored_object, items)) if is_flipped else items
            for items, is_flipped in zip(batch.ignored, chosen.tolist(), strict=True)
        ],
    )
