"""A detector from a few images: a small anchor-free head on a pyramid of frozen DINOv2 patches.

Each cell predicts its distances to a box's sides, as in FCOS (Tian et al. 2019), and is scored by the quality focal
loss (Li et al. 2020). B chips of S x S patches and C x C cells, K classes.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, cast

import numpy as np
import torch
from cachetools import LRUCache, cached
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.boxes import Floats, area, clip, to_unit
from foveal.calibration import read_calibration
from foveal.data.rows import BoxRow
from foveal.errors import InputError
from foveal.models.base import Model, subsample
from foveal.models.detection.chips import MAX_SIZE, MIN_SIZE, ChipBatch, LabelledImage, cut_chip, scrambled
from foveal.models.detection.classes import check_known, class_labels
from foveal.models.detection.matching import match_objects
from foveal.models.settings import PositiveInt, Preset, RunOptions, Schedule, Settings
from foveal.models.spec import DataSpec
from foveal.perception import dino
from foveal.perception.few_shot import CELLS, DILATIONS, MAX_LOG_DISTANCE, FewShotHead
from foveal.perception.image import read_image
from foveal.perception.pyramid import LEVELS, level_patches, levels_between
from foveal.progress import track
from foveal.scenes import OnDemand
from foveal.store.closer_look import CloserLook
from foveal.store.features import FeatureStore

CACHE_BYTES = 500e6  # of patches; the others are read from the cache for each chip
SCRAMBLED_SHARE = 0.2
BOX_WEIGHT = 2.0
L1_WEIGHT = 0.5
STATISTICS_CHIPS = 100
SIZING_IMAGES = 200  # whose boxes choose the levels
# The levels are chosen so that boxes span about so many patches.
TYPICAL_AT_COARSEST, LARGE_AT_COARSEST = 4.5, 8.0
TYPICAL_AT_FINEST, SMALL_AT_FINEST = 10.0, 3.0
MAX_TYPICAL_LEVEL, MAX_SMALL_LEVEL = 32, 64  # finer levels are slow, so only a setting chooses them


@dataclass(frozen=True)
class ScoreCalibration:
    """The log odds that a box is right: `slope * log(score) + per_log_box * log(training boxes) + bias`."""

    slope: float
    per_log_box: float
    bias: float
    max_boxes: int  # more training boxes of the class change nothing


@dataclass(frozen=True)
class FewShotConfig(Settings):
    width: PositiveInt = 64
    coarsest: int = 16  # levels of the pyramid; unless they are set, the sizes of the training boxes choose them
    finest: int = 32
    min_chips: PositiveInt = 2400  # in an epoch
    chips_per_image: PositiveInt = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("coarsest", "finest"):
            if getattr(self, name) not in LEVELS:
                raise InputError(f"{name} must be one of {', '.join(map(str, LEVELS))}; got {getattr(self, name)}")

    @property
    def levels(self) -> tuple[int, ...]:
        return levels_between(self.coarsest, self.finest)


_SCHEDULE = Schedule(epochs=1, batch_size=8, learning_rate=3e-3, weight_decay=0.05, warmup_steps=10, clip_norm=1)


class FewShot(Model[FewShotConfig, ChipBatch]):
    """A detector for your own classes that learns from a few images in seconds."""

    task = "detect"
    reads = BoxRow
    reads_partial_labels = True
    metric = "AP50"
    presets: ClassVar = {
        "small": Preset(FewShotConfig(), {"train": _SCHEDULE}, RunOptions(holdout=0)),
        "paper": Preset(FewShotConfig(width=128), {"train": replace(_SCHEDULE, epochs=4)}, RunOptions(holdout=0)),
    }

    def __init__(self, config: FewShotConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        width, classes = config.width, len(spec.labels)
        self.project = nn.Linear(spec.feature_width, width)
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=step, dilation=step) for step in DILATIONS)
        self.predict = nn.Linear(width, CELLS**2 * (classes + 4))
        with torch.no_grad():  # at first, every cell predicts a low probability and a box four patches wide
            self.predict.weight *= 0.1
            self.predict.bias.copy_(torch.tensor([-3.0] * classes + [math.log(2)] * 4).repeat(CELLS**2))
        self.mean: Tensor = nn.Buffer(torch.zeros(spec.feature_width))
        self.deviation: Tensor = nn.Buffer(torch.ones(()))
        self.score_slope: Tensor = nn.Buffer(torch.ones(()))
        self.score_bias: Tensor = nn.Buffer(torch.zeros(classes))

    @classmethod
    def resolve_preset(
        cls, preset: Preset[FewShotConfig], rows: Sequence[BoxRow], overridden: Collection[str], fresh: bool
    ) -> Preset[FewShotConfig]:
        if not fresh:
            return preset
        coarsest, finest = choose_levels(rows)
        if "coarsest" in overridden:
            finest = max(finest, preset.config.coarsest)
        chosen = {"coarsest": coarsest, "finest": finest}
        return preset.changed({key: level for key, level in chosen.items() if key not in overridden})

    @classmethod
    def build_spec(cls, config: FewShotConfig, rows: Sequence[BoxRow], feature_store: FeatureStore) -> DataSpec:
        return DataSpec(dino.WIDTH, labels=class_labels(rows))

    def examples(
        self, rows: Sequence[BoxRow], feature_store: FeatureStore, training: bool
    ) -> Sequence[ChipBatch[np.ndarray]]:
        """Chips that take the images in turn. For validation, each image has one, which stands for all of it."""
        if training:
            check_known(rows, self.spec.labels)
        levels = self.config.levels
        images = [
            LabelledImage.of(row, partial(CloserLook, feature_store, row.image), self.spec.labels) for row in rows
        ]
        for image in track(images, "Encoding images"):
            look = image.look()
            for level in reversed(levels):  # the finest comes first, so that the image is decoded once
                level_patches(look, level)

        @cached(LRUCache(CACHE_BYTES, lambda array: array.nbytes))
        def patches(image: LabelledImage, level: int) -> Floats:
            return level_patches(image.look(), level)

        def chip(index: int) -> ChipBatch[np.ndarray]:
            image, random = images[index % len(images)], np.random.default_rng(index)
            level = levels[random.integers(len(levels))]
            min_size = 0 if level == levels[-1] else MIN_SIZE
            max_size = math.inf if level == levels[0] else MAX_SIZE
            cut = cut_chip(image, patches(image, level), (min_size, max_size), random)
            # An image that is not complete shows little background, without which a run sees its class everywhere.
            if training and not image.complete.all() and random.random() < SCRAMBLED_SHARE:
                return scrambled(cut, random)
            return cut

        count = max(self.config.min_chips, self.config.chips_per_image * len(images)) if training else len(images)
        return OnDemand(range(count), chip)

    def init_from_data(
        self,
        rows: Sequence[BoxRow],
        examples: Sequence[ChipBatch[np.ndarray]],
        feature_store: FeatureStore,
        fresh: bool,
    ) -> None:
        if not fresh:
            return
        patches = np.concatenate([chip.patches[chip.mask] for chip in examples[:STATISTICS_CHIPS]])
        self.mean.copy_(torch.from_numpy(patches.mean(axis=0)))
        self.deviation.fill_(max(float((patches - patches.mean(axis=0)).std()), 1e-3))
        calibration = read_calibration("few_shot", ScoreCalibration)
        counts = Counter(item.label for row in rows for item in row.objects)
        boxes = torch.tensor([min(counts[label], calibration.max_boxes) for label in self.spec.labels])
        self.score_slope.fill_(calibration.slope)
        self.score_bias.copy_(calibration.per_log_box * boxes.log() + calibration.bias)

    def forward(self, batch: ChipBatch) -> tuple[Tensor, Tensor]:
        """Each cell's logits (B x C x C x K), and the logs of its distances to its box's sides (B x C x C x 4)."""
        states = self.project((batch.patches - self.mean) / self.deviation)
        states = F.layer_norm(states, states.shape[-1:]).permute(0, 3, 1, 2)
        for conv in self.convs:
            states = states + conv(states.relu() * batch.mask[:, None])
        outputs = self.predict(states.relu().permute(0, 2, 3, 1)).float()
        # Each patch's outputs are laid out as its cells, as in a pixel shuffle.
        outputs = outputs.unflatten(-1, (CELLS, CELLS, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return outputs[..., :-4], outputs[..., -4:].clamp(max=MAX_LOG_DISTANCE)

    def loss(self, batch: ChipBatch, stage: str) -> Tensor:
        """The quality focal loss on the classes, and GIoU and L1 losses on the boxes of the positive cells."""
        logits, log_distances = self(batch)
        positive = batch.box_weights > 0
        predicted, true, weights = log_distances[positive], batch.distances[positive], batch.box_weights[positive]
        ious, giou = _iou_and_giou(predicted.exp(), true)
        box_losses = 1 - giou + L1_WEIGHT * (predicted - true.log()).abs().mean(dim=-1)

        quality = torch.zeros_like(batch.box_weights).masked_scatter(positive, ious.detach())
        targets = batch.targets * quality[..., None]
        modulation = (logits.sigmoid() - targets) ** 2
        class_losses = modulation * F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        total = (batch.class_weights * class_losses).sum() + BOX_WEIGHT * (weights * box_losses).sum()
        return total / weights.sum().clamp(min=1)

    def validate(self, batches: Iterable[ChipBatch]) -> dict[str, float]:
        """On the chips' whole images, as the run will serve."""
        head, predictions, truths, ignored = self.numpy_head(), [], [], []
        for image in dict.fromkeys(image for batch in batches for image in cast(list[LabelledImage], batch.images)):
            look = image.look()
            predictions.append(head.detect(look).listed(look.size_wh))
            truths.append(image.row.objects)
            ignored.append(image.row.ignored)
        report = match_objects(predictions, truths, ignored).report()
        return {key: report[key] for key in ("AP50", "AP")}

    def numpy_head(self) -> FewShotHead:
        weights = {key: value.cpu().numpy() for key, value in self.state_dict().items()}
        return FewShotHead(weights, self.spec.labels, self.config.levels)


def choose_levels(rows: Sequence[BoxRow]) -> tuple[int, int]:
    """The coarsest and the finest level that the sizes of each class's boxes call for. There are at least three."""
    sizes: dict[str, list[float]] = {}
    for row in subsample([row for row in rows if row.objects], SIZING_IMAGES):
        unit_boxes = to_unit([item.box for item in row.objects], read_image(row.image, min_side=1).size_wh)
        for item, size in zip(row.objects, np.sqrt(area(clip(unit_boxes, (1, 1)))).tolist(), strict=True):
            if size:
                sizes.setdefault(item.label, []).append(size)
    if not sizes:
        return FewShotConfig.coarsest, FewShotConfig.finest
    typical = [np.median(class_sizes) for class_sizes in sizes.values()]
    small = min(np.quantile(class_sizes, 0.1) for class_sizes in sizes.values())
    large = max(np.quantile(class_sizes, 0.9) for class_sizes in sizes.values())

    def nearest(level: float) -> int:
        return int(np.abs(np.log(np.divide(LEVELS, level))).argmin())

    for_typical = min(TYPICAL_AT_FINEST / min(typical), MAX_TYPICAL_LEVEL)
    for_small = min(SMALL_AT_FINEST / small, MAX_SMALL_LEVEL)
    finest = max(nearest(max(for_typical, for_small)), 2)
    coarsest = nearest(min(TYPICAL_AT_COARSEST / max(typical), LARGE_AT_COARSEST / large))
    return LEVELS[min(coarsest, finest - 2)], LEVELS[finest]


def _iou_and_giou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Of pairs of boxes that are given as distances from one point to their four sides."""

    def box_area(distances: Tensor) -> Tensor:
        left, top, right, bottom = distances.unbind(-1)
        return (left + right) * (top + bottom)

    intersection, hull = box_area(torch.minimum(first, second)), box_area(torch.maximum(first, second))
    union = box_area(first) + box_area(second) - intersection
    return intersection / union, intersection / union - (hull - union) / hull
