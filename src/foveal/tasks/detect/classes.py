"""Every box of the pipeline's own classes.

A stored scene holds only the best few, from one look at a reduced image. So a crowd or a large photo is looked at
again, in the tiles that hold small things. That gives more boxes of the scene's classes, and never a new class.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from foveal.boxes import (
    Floats,
    ScoredBox,
    area,
    as_boxes,
    from_frames,
    from_unit,
    intersection,
    iou,
    nms,
    to_boxes,
    to_unit,
)
from foveal.perception.detector import CONFIDENT, INPUT_PIXELS, MAX_DETECTIONS
from foveal.perception.tiles import TILES, is_cut
from foveal.scenes import Scene
from foveal.store.closer_look import CloserLook
from foveal.tasks.detect.run import run_boxes

VERSION = 2  # of what is cached
WHOLE = as_boxes([0, 0, 1, 1])[0]
LARGE = 4 * INPUT_PIXELS  # a photo of more pixels loses small things when it is reduced for the detector
MIN_SIDE = 828  # at which a tile has the detector's 480 pixels
CROWD = 10  # confident detections, in a scene that has no room for more
SMALL = 0.15**2  # the share of the image's area below which a thing gains from a tile
SMALL_BOXES_IN_CROWD = 8  # that make a tile worth a look; the detector spends its spare queries on a crowd
SAME_THING = 0.5  # the IoU above which two boxes of a class are one; a scene keeps closer ones, for grounding
SHARPEN = 1.5  # the power of each frame's score: several looks make more mistakes than one


class FrameDetections(NamedTuple):
    """What the detector finds in the whole image or in one tile. Boxes are fractions of the whole image."""

    frame: Floats  # 4
    unit_boxes: Floats  # N x 4
    scores: Floats  # N
    classes: np.ndarray  # N: indices among the pipeline's class names


def class_boxes(look: CloserLook) -> list[ScoredBox]:
    scene, features = look.scene, look.features
    if not (is_crowded(scene) or _has_lost_detail(scene)):
        return stored_boxes(scene)
    key = ("tiled boxes", VERSION, *features.pipeline.to_json().items())
    rows = look.cached(key, partial(_detect_in_tiles, look)).reshape(-1, 6)
    labels = [features.class_names[int(index)] for index in rows[:, 5]]
    boxes = to_boxes(from_unit(rows[:, :4], scene.size_wh))
    found = [one for one in zip(labels, boxes, rows[:, 4].tolist(), strict=True) if one[0] in scene.labels]
    return _distinct(found + _trained_boxes(look))


def stored_boxes(scene: Scene) -> list[ScoredBox]:
    listed = zip(scene.labels, to_boxes(scene.boxes), scene.scores.tolist(), strict=True)
    return _distinct([(label, box, score) for label, box, score in listed if label])


def is_crowded(scene: Scene) -> bool:
    detections, confident = int((scene.scores > 0).sum()), int((scene.scores >= CONFIDENT).sum())
    return detections >= MAX_DETECTIONS and confident >= CROWD


def _has_lost_detail(scene: Scene) -> bool:
    width, height = scene.size_wh
    if width * height <= LARGE:
        return False
    return len(tiles_to_look_at(to_unit(scene.boxes[scene.scores > 0], scene.size_wh), 1)) > 0


def _trained_boxes(look: CloserLook) -> list[ScoredBox]:
    """Those of the user's detector, if the pipeline has one and it found anything for the scene."""
    extractor = look.features.extractor
    spelling = extractor.trained_labels
    if not extractor.trained or set(spelling.values()).isdisjoint(look.scene.labels):
        return []
    return [(spelling[label], box, score) for label, box, score in run_boxes(extractor.trained, look)]


def _distinct(found: list[ScoredBox]) -> list[ScoredBox]:
    """Best first, and without a second box on the same thing."""
    found = sorted(found, key=lambda one: -one[2])
    labels = [label for label, _, _ in found]
    if len(set(labels)) == len(labels):
        return found
    return [found[index] for index in nms([box for _, box, _ in found], SAME_THING, labels)]


def _detect_in_tiles(look: CloserLook) -> Floats:
    """Rows of a unit box, its score and its class index."""
    if is_crowded(look.scene):
        whole = _detect_in(look, WHOLE)
        tiles = tiles_to_look_at(whole.unit_boxes, SMALL_BOXES_IN_CROWD)
    else:
        whole = _stored_detections(look)
        tiles = tiles_to_look_at(whole.unit_boxes, 1)
    return fuse([whole, *(_detect_in(look, tile) for tile in tiles)])


def tiles_to_look_at(unit_boxes: Floats, min_count: int) -> Floats:
    """Tiles that cover the small boxes, chosen greedily. Each holds at least `min_count` that no earlier one does."""
    inside = _lies_in(unit_boxes[area(unit_boxes) < SMALL], TILES)
    chosen = []
    while (counts := inside.sum(axis=0)).max() >= min_count:
        chosen.append(best := counts.argmax())
        inside = inside[~inside[:, best]]
    return TILES[chosen]


def _stored_detections(look: CloserLook) -> FrameDetections:
    """Without a trained detector's classes, which no tile could confirm."""
    scene, names = look.scene, look.features.extractor.detector.names.values()
    own = [index for index, label in enumerate(scene.labels) if label in names]
    classes = _class_indices(look, [scene.labels[index] for index in own])
    return FrameDetections(WHOLE, to_unit(scene.boxes[own], scene.size_wh), scene.scores[own], classes)


def _detect_in(look: CloserLook, frame: Floats) -> FrameDetections:
    image = look.picture(MIN_SIDE).image
    x1, y1, x2, y2 = from_unit(frame, image.size)[0].tolist()
    crop = image.crop((int(x1), int(y1), int(np.ceil(x2)), int(np.ceil(y2))))
    found = look.features.extractor.detector.candidates(crop, look.streams)
    kept = ~is_cut(found.unit_boxes, frame)
    classes = _class_indices(look, found.labels)
    return FrameDetections(frame, from_frames(found.unit_boxes[kept], frame), found.scores[kept], classes[kept])


def _class_indices(look: CloserLook, labels: Sequence[str | None]) -> np.ndarray:
    return np.array([look.features.class_names.index(label) for label in labels], np.intp)


def fuse(looks: Sequence[FrameDetections]) -> Floats:
    """Weighted boxes fusion (Solovyev et al. 2021). A thing scores less if a frame that shows it has missed it."""
    frames, *columns = zip(*looks, strict=True)
    sources = np.repeat(np.arange(len(looks)), [len(look.scores) for look in looks])
    boxes, scores, classes = map(np.concatenate, columns)
    order = np.argsort(-scores, kind="stable")
    boxes, scores, classes, sources = boxes[order], scores[order], classes[order], sources[order]

    leaders = nms(boxes, SAME_THING, classes)
    overlaps = iou(boxes[leaders], boxes) * (classes[leaders, None] == classes)
    members = (overlaps > SAME_THING) & (overlaps == overlaps.max(axis=0, initial=0))
    weights = members * overlaps * scores / (1.02 - scores)
    fused = weights @ boxes / weights.sum(axis=1, keepdims=True)

    by_frame = [(members * scores * (sources == index)).max(axis=1, initial=0) for index in range(len(looks))]
    votes = np.stack(by_frame, axis=1) ** SHARPEN
    shown = _lies_in(fused, np.stack(frames)) | (votes > 0)
    agreed = (votes.sum(axis=1) / shown.sum(axis=1) + votes.max(axis=1)) / 2
    return np.column_stack([fused, agreed, classes[leaders]]).astype(np.float32)


def _lies_in(boxes: Floats, frames: Floats) -> np.ndarray:
    """Boxes x frames."""
    return intersection(boxes, frames) > 0.99 * area(boxes)[:, None]
