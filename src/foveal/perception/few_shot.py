"""A few-shot run as it serves: its small head in NumPy, so that a new run needs neither PyTorch nor a conversion.

`models/detection/few_shot.py` has the same network for training. H x W patches, K classes, N cells.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from foveal.boxes import Floats, area, as_boxes, clip, intersection, iou, nms
from foveal.perception.detector import Detections
from foveal.perception.pyramid import Look, level_patches
from foveal.probs import sigmoid

CELLS = 2  # a patch predicts for 2 x 2 cells, so that small things side by side stay apart
DILATIONS = (1, 2, 3)
MAX_LOG_DISTANCE = 4.0
# How a box's left, top, right and bottom distances change places when its grid is mirrored or transposed.
MIRROR_X, MIRROR_Y, TRANSPOSE = [2, 1, 0, 3], [0, 3, 2, 1], [1, 0, 3, 2]
MIN_PROB = 0.05  # of a cell that votes
MAX_VOTERS = 6000  # of one class
MAX_PEAKS = 1000
SUPPORT_IOU = 0.5  # a cell supports a box that its own overlaps so much
VOTE_IOU = 0.7  # and above this its own box is averaged in
SUPPORT_POWER = 0.25
NMS_IOU = 0.55
NESTED_PENALTY = 0.6  # of the score of a box that lies in or around a better one
_FLIPS = {(): [0, 1, 2, 3], (1,): MIRROR_X, (0,): MIRROR_Y, (0, 1): [2, 3, 0, 1]}  # by the axes that are mirrored


class Cells(NamedTuple):
    """What the cells of an image's levels predict."""

    unit_boxes: Floats  # N x 4
    patch_areas: Floats  # N: of each box, in patches of its level
    probs: Floats  # N x K
    is_peak: np.ndarray  # N x K: no neighbour has a higher probability


class FewShotHead:
    def __init__(self, weights: Mapping[str, np.ndarray], names: Sequence[str], levels: Sequence[int]) -> None:
        layers = ["project", "predict", *(f"convs.{index}" for index in range(len(DILATIONS)))]
        needed = {f"{layer}.{part}" for layer in layers for part in ("weight", "bias")}
        if missing := (needed | {"mean", "deviation", "score_slope", "score_bias"}) - weights.keys():
            raise ValueError(f"{min(missing)} is missing")
        if len(weights["score_bias"]) != len(names):
            raise ValueError(f"it has {len(weights['score_bias'])} classes, and the config names {len(names)}")
        self.weights, self.names, self.levels = weights, tuple(names), tuple(levels)

    def detect(self, look: Look) -> Detections:
        # The finest level comes first, so that the image is decoded once.
        per_level = [self.cells(level_patches(look, level)) for level in reversed(self.levels)]
        cells = Cells(*map(np.concatenate, zip(*per_level, strict=True)))
        per_class = [vote(cells, index) for index in range(len(self.names))]
        boxes, raw_scores = map(np.concatenate, zip(*per_class, strict=True))
        classes = np.repeat(np.arange(len(self.names)), [len(found) for found, _ in per_class])
        scores = sigmoid(self.weights["score_slope"] * np.log(raw_scores) + self.weights["score_bias"][classes])
        scores = _share_between_classes(boxes, scores, classes)
        order = np.argsort(-scores, kind="stable")
        return Detections(boxes[order], tuple(self.names[index] for index in classes[order]), scores[order])

    def cells(self, patches: Floats) -> Cells:
        """One level's predictions, averaged over the grid's four mirror images."""
        states, logits, distances = self.project(patches), [], []
        for axes, sides in _FLIPS.items():
            outputs = np.flip(self.outputs(np.flip(states, axes)), axes)
            logits.append(outputs[..., :-4])
            distances.append(np.exp(np.minimum(outputs[..., -4:], MAX_LOG_DISTANCE))[..., sides])
        probs = sigmoid(np.mean(logits, axis=0))

        rows, columns = patches.shape[:2]
        y, x = (np.indices(probs.shape[:2], np.float32) + 0.5) / CELLS
        boxes = as_boxes(np.stack([x, y, x, y], axis=-1) + np.mean(distances, axis=0) * [-1, -1, 1, 1])
        is_peak = probs >= np.max(_shifted(probs, 1), axis=0)
        unit_boxes = clip(boxes / [columns, rows, columns, rows], (1, 1))
        return Cells(unit_boxes, area(boxes), probs.reshape(len(boxes), -1), is_peak.reshape(len(boxes), -1))

    def project(self, patches: Floats) -> Floats:
        """H x W x D patches to layer-normalised H x W x width states."""
        states = self._linear("project", (patches - self.weights["mean"]) / self.weights["deviation"])
        return (states - states.mean(-1, keepdims=True)) / np.sqrt(states.var(-1, keepdims=True) + 1e-5)

    def outputs(self, states: Floats) -> Floats:
        """Projected patches to each cell's K logits and 4 log distances: 2H x 2W x (K + 4)."""
        for index, dilation in enumerate(DILATIONS):
            kernel = self.weights[f"convs.{index}.weight"].transpose(2, 3, 1, 0)
            windows = np.concatenate(_shifted(np.maximum(states, 0), dilation), axis=-1)
            convolved = windows.reshape(-1, windows.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
            states = states + convolved.reshape(states.shape) + self.weights[f"convs.{index}.bias"]
        rows, columns = states.shape[:2]
        outputs = self._linear("predict", np.maximum(states, 0)).reshape(rows, columns, CELLS, CELLS, -1)
        return outputs.swapaxes(1, 2).reshape(CELLS * rows, CELLS * columns, -1)

    def _linear(self, name: str, inputs: Floats) -> Floats:
        outputs = inputs.reshape(-1, inputs.shape[-1]) @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]
        return outputs.reshape(*inputs.shape[:-1], -1)


def vote(cells: Cells, index: int) -> tuple[Floats, Floats]:
    """One class's unit boxes and their uncalibrated scores, by box voting.

    Each peak's box is averaged with those that nearly equal it, at any level, and scored by how many cells agree.
    """
    probs = cells.probs[:, index]
    voters = np.flatnonzero((probs >= MIN_PROB) & (area(cells.unit_boxes) > 1e-8))
    voters = voters[np.argsort(-probs[voters], kind="stable")[:MAX_VOTERS]]
    peaks = voters[cells.is_peak[voters, index]][:MAX_PEAKS]
    if not len(peaks):
        return as_boxes(()), np.zeros(0, np.float32)
    voter_boxes = cells.unit_boxes[voters]

    weights = (iou(cells.unit_boxes[peaks], voter_boxes) > VOTE_IOU) * probs[voters] ** 2
    boxes = as_boxes(weights @ voter_boxes / weights.sum(axis=1, keepdims=True))
    overlaps = iou(boxes, voter_boxes)
    # A large box has more cells, so a cell's vote is divided by its box's area.
    support = ((overlaps > SUPPORT_IOU) * overlaps**2) @ (probs[voters] / cells.patch_areas[voters])
    scores = probs[peaks] * np.maximum(support, 1e-6) ** SUPPORT_POWER

    order = np.argsort(-scores, kind="stable")
    order = order[nms(boxes[order], NMS_IOU)]
    boxes, areas = boxes[order], area(boxes[order])
    # For each box and its better ones, the most that the smaller of the two lies inside the other.
    nested = np.tril(intersection(boxes, boxes) / np.minimum(areas[:, None], areas), -1).max(axis=1)
    return boxes, (scores[order] * (1 - NESTED_PENALTY * nested**2)).astype(np.float32)


def _share_between_classes(boxes: Floats, scores: Floats, classes: np.ndarray) -> Floats:
    """A thing has one class, so the scores that the classes give to it add up to at most 1."""
    totals = scores.copy()
    for index in np.unique(classes):
        in_class = classes == index
        totals[~in_class] += ((iou(boxes[~in_class], boxes[in_class]) > VOTE_IOU) * scores[in_class]).max(axis=1)
    return scores / totals.clip(min=1)


def _shifted(grid: Floats, step: int) -> list[Floats]:
    """Nine shifted copies of H x W x D values, in the order of a 3 x 3 kernel. Beyond the edge they are zero."""
    rows, columns = grid.shape[:2]
    padded, shifts = np.pad(grid, ((step, step), (step, step), (0, 0))), (0, step, 2 * step)
    return [padded[down : down + rows, across : across + columns] for down in shifts for across in shifts]
