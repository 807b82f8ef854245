"""Labelled boxes from a transformers object detector."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from foveal.boxes import (
    Floats,
    Scored,
    area,
    clip,
    cxcywh_to_xyxy,
    from_unit,
    suppress,
    to_box,
)
from foveal.errors import ModelError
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
SAME_OBJECT = 0.7  # the overlap above which two boxes of one class are taken for one object
# COCO numbers its 80 classes up to 90. Configs name the gaps too (hat, shoe, door), though nothing was trained on them.
COCO_GAPS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


@dataclass(frozen=True)
class Detections:
    unit_boxes: Floats
    labels: tuple[str, ...]
    scores: Floats

    def listed(self, size_wh: tuple[int, int]) -> list[Scored]:
        """Each label with its box in pixels and its score."""
        boxes = map(to_box, from_unit(self.unit_boxes, size_wh))
        return list(zip(self.labels, boxes, self.scores.tolist(), strict=True))


def class_names(checkpoint: Checkpoint) -> dict[int, str]:
    """The classes that a detector has learnt, by output index."""
    named = checkpoint.read_json("config.json").get("id2label")
    if not named:
        raise ModelError(f"{checkpoint.name} is not an object detector: its config names no classes")
    names = dict(sorted((int(index), name) for index, name in named.items()))
    gaps = COCO_GAPS if len(names) == 91 and names.get(90) == "toothbrush" else ()
    return {index: name for index, name in names.items() if index not in gaps}


class Detector:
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

    def detect(self, pixels: Sequence[np.ndarray], streams: int = 1) -> list[Detections]:
        """On a GPU, inputs of one size go through the network together."""
        by_shape: dict[object, list[int]] = defaultdict(list)
        for index, array in enumerate(pixels):
            by_shape[index if self.network.device == "cpu" else array.shape].append(index)
        found: dict[int, Detections] = {}
        for indices in by_shape.values():
            outputs = self.network(np.stack([pixels[index] for index in indices]), streams=streams)
            found.update(zip(indices, map(self.select, *outputs), strict=True))
        return [found[index] for index in range(len(pixels))]

    def select(self, probabilities: Floats, boxes_cxcywh: Floats) -> Detections:
        """The detections worth keeping, most confident first."""
        known = np.array(list(self.names))
        classes, scores = known[probabilities[:, known].argmax(axis=1)], probabilities[:, known].max(axis=1)
        boxes = clip(cxcywh_to_xyxy(boxes_cxcywh), (1, 1))
        order = np.argsort(-scores, kind="stable")
        order = order[(scores[order] >= MIN_SCORE) & (area(boxes[order]) > 0)]
        order = order[suppress(boxes[order], SAME_OBJECT, classes[order])]
        # A crowd must not push out the only umbrella, nor the large figures in front of it.
        priority = scores[order] + 0.3 * np.sqrt(area(boxes[order]))
        firsts = np.unique(classes[order], return_index=True)[1]
        priority[firsts] += CONFIDENT
        order = order[np.sort(np.argsort(-priority, kind="stable")[:MAX_DETECTIONS])]
        return Detections(boxes[order], tuple(self.names[index] for index in classes[order]), scores[order])


def input_size(size_wh: tuple[int, int]) -> tuple[int, int]:
    """About 640 x 480 pixels in the image's own shape; fewer for a small image, which has no more to show."""
    width, height = size_wh
    pixels = min(INPUT_PIXELS, max(width * height * MAX_ENLARGEMENT**2, 224 * 224))
    aspect = min(max(width / height, 1 / MAX_ASPECT), MAX_ASPECT)
    return round((pixels * aspect) ** 0.5 / STRIDE) * STRIDE, round((pixels / aspect) ** 0.5 / STRIDE) * STRIDE
