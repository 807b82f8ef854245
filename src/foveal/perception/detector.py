"""Labelled boxes from a transformers object detector."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from foveal.boxes import Floats, ScoredBox, area, clip, cxcywh_to_xyxy, from_unit, to_box
from foveal.errors import ModelError
from foveal.perception.batched import Array, areas, asarray_like, best_first, ious, namespace, nms, take, valid_first
from foveal.perception.encoder import BUILDERS
from foveal.perception.hub import Checkpoint
from foveal.perception.runtime import Graph, Network

INPUT_PIXELS = 640 * 480
MAX_ENLARGEMENT = 2.0
MAX_ASPECT = 4.0
STRIDE = 32
MAX_DETECTIONS = 16
MIN_SCORE = 0.05
CONFIDENT = 0.5
SIZE_PRIORITY = 0.3  # what a box that fills the image gains when detections compete for room
SAME_OBJECT = 0.7  # the overlap above which two boxes of one class are taken for one object
# COCO numbers its 80 classes up to 90. Configs name the gaps too (hat, shoe, door), though nothing was trained on them.
COCO_GAPS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


@dataclass(frozen=True)
class Detections:
    unit_boxes: Floats
    labels: tuple[str, ...]
    scores: Floats

    def listed(self, size_wh: tuple[int, int]) -> list[ScoredBox]:
        """Each label with its box in pixels and its score."""
        boxes = map(to_box, from_unit(self.unit_boxes, size_wh))
        return list(zip(self.labels, boxes, self.scores.tolist(), strict=True))


class DetectionBatch(NamedTuple):
    """The detections of B images, most confident first, on the detector's device."""

    unit_boxes: Array  # B x N x 4
    classes: Array  # B x N: indices among the detector's `names`, taken in order
    scores: Array  # B x N
    mask: Array  # B x N


def class_names(checkpoint: Checkpoint) -> dict[int, str]:
    """The classes that a detector has learnt, by output index."""
    named = checkpoint.read_json("config.json").get("id2label")
    if not named:
        raise ModelError(f"{checkpoint.name} is not an object detector: its config names no classes")
    names = dict(sorted((int(index), name) for index, name in named.items()))
    gaps = COCO_GAPS if len(names) == 91 and names.get(90) == "toothbrush" else ()
    return {index: name for index, name in names.items() if index not in gaps}


class ObjectDetector:
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self.names = class_names(checkpoint)
        self.fixed_wh: tuple[int, int] | None = None
        if checkpoint.read_json("config.json").get("model_type") == "detr":
            graph = Graph("detector", BUILDERS + "detector", (checkpoint, None), "int8")
        else:
            # Other families may fix their input size when traced, and their accuracy in int8 is not known.
            size = checkpoint.read_json("preprocessor_config.json").get("size")
            self.fixed_wh = (
                (size["width"], size["height"]) if isinstance(size, dict) and "width" in size else (640, 480)
            )
            graph = Graph("detector", BUILDERS + "detector", (checkpoint, self.fixed_wh))
        self.network = Network(graph, device)

    def pixels(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize(self.fixed_wh or input_size(image.size), Image.Resampling.BILINEAR))

    def candidates(self, image: Image.Image, streams: int = 1) -> Detections:
        """Every query's box that scores MIN_SCORE or more, however many there are and however they overlap."""
        [probs], [boxes_cxcywh] = self.network(self.pixels(image)[None], streams=streams)
        probs, boxes = probs[:, list(self.names)], clip(cxcywh_to_xyxy(boxes_cxcywh), (1, 1))
        kept, names = (probs.max(axis=1) >= MIN_SCORE) & (area(boxes) > 0), list(self.names.values())
        labels = tuple(names[index] for index in probs[kept].argmax(axis=1))
        return Detections(boxes[kept], labels, probs[kept].max(axis=1))

    def detect(self, pixels: Sequence[np.ndarray], streams: int = 1) -> DetectionBatch:
        """On a GPU, inputs of one size go through the network together."""
        by_shape: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, array in enumerate(pixels):
            by_shape[array.shape].append(index)
        outputs = [
            self.network.on_device(np.stack([pixels[index] for index in indices]), streams=streams)
            for indices in by_shape.values()
        ]
        xp, order = namespace(outputs[0][0]), np.argsort(np.concatenate(list(by_shape.values())))
        probs, boxes_cxcywh = (xp.concatenate(parts)[order] for parts in zip(*outputs, strict=True))
        return select_detections(probs[..., asarray_like(probs, np.array(list(self.names)))], boxes_cxcywh)


def select_detections(probs: Array, boxes_cxcywh: Array) -> DetectionBatch:
    """The detections worth keeping, from B x Q x C probabilities and B x Q x 4 boxes."""
    xp, centre, half = namespace(probs), boxes_cxcywh[..., :2], boxes_cxcywh[..., 2:] / 2
    boxes, scores = xp.concatenate([centre - half, centre + half], axis=2).clip(0, 1), xp.amax(probs, axis=2)
    mask = (scores >= MIN_SCORE) & (areas(boxes) > 0)
    boxes, classes, scores, mask = take(best_first(scores, mask), boxes, probs.argmax(axis=2), scores, mask)
    same_class = classes[:, :, None] == classes[:, None]
    mask = nms(same_class & (ious(boxes, boxes) > SAME_OBJECT), mask)

    # A crowd must not push out the only umbrella, nor the large figures in front of it.
    first_of_class = ~(xp.triu(same_class, 1) & mask[:, :, None]).any(axis=1)
    priority = scores + SIZE_PRIORITY * xp.sqrt(areas(boxes)) + CONFIDENT * first_of_class
    mask = mask & (xp.argsort(best_first(priority, mask), axis=1) < MAX_DETECTIONS)
    return DetectionBatch(*take(valid_first(mask)[:, :MAX_DETECTIONS], boxes, classes, scores, mask))


def input_size(size_wh: tuple[int, int]) -> tuple[int, int]:
    """About 640 x 480 pixels in the image's own shape; fewer for a small image, which has no more to show."""
    width, height = size_wh
    pixels = min(INPUT_PIXELS, max(width * height * MAX_ENLARGEMENT**2, 224 * 224))
    aspect = min(max(width / height, 1 / MAX_ASPECT), MAX_ASPECT)
    return round((pixels * aspect) ** 0.5 / STRIDE) * STRIDE, round((pixels / aspect) ** 0.5 / STRIDE) * STRIDE
