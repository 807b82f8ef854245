"""Every box of the pipeline's own classes. A stored scene holds only the best few, so a crowd is looked at again."""

from functools import partial

import numpy as np

from foveal.boxes import (
    Floats,
    ScoredBox,
    area,
    as_boxes,
    clip,
    cxcywh_to_xyxy,
    from_frames,
    from_unit,
    intersection,
    iou,
    nms,
    to_boxes,
)
from foveal.perception.detector import CONFIDENT, INPUT_PIXELS, MAX_DETECTIONS, MIN_SCORE
from foveal.perception.tiles import EDGE, TILES
from foveal.scenes import Scene
from foveal.store.closer_look import CloserLook
from foveal.tasks.detect.run import run_boxes

VERSION = 1  # of what is cached
FRAMES = np.vstack([as_boxes([0, 0, 1, 1]), TILES])
LARGE = 4 * INPUT_PIXELS  # a photo of more pixels loses small things when it is reduced for the detector
MIN_SIDE = 828  # at which a tile has the detector's 480 pixels
SAME_THING = 0.5  # the IoU above which two boxes of a class are one; a scene keeps closer ones, for grounding
SHARPEN = 1.5  # the power of each frame's score: five looks make more mistakes than one


def class_boxes(look: CloserLook) -> list[ScoredBox]:
    scene = look.scene
    if is_complete(scene):
        return stored_boxes(scene)
    extractor, pipeline = look.features.extractor, look.features.pipeline
    key = ("tiled boxes", VERSION, pipeline.detector, pipeline.detector_revision)
    rows = look.cached(key, partial(_detect_in_tiles, look)).reshape(-1, 6)
    labels = [extractor.detector.names[int(index)] for index in rows[:, 5]]
    found = list(zip(labels, to_boxes(from_unit(rows[:, :4], scene.size_wh)), rows[:, 4].tolist(), strict=True))
    if extractor.trained:
        spelling = extractor.trained_labels
        found += [(spelling[label], box, score) for label, box, score in run_boxes(extractor.trained, look)]
    return _distinct(found)


def is_complete(scene: Scene) -> bool:
    """Whether a closer look would add nothing: the photo is not large, and no crowd filled the scene."""
    crowded = np.count_nonzero(scene.scores) >= MAX_DETECTIONS and (scene.scores >= CONFIDENT).sum() >= 10
    return not crowded and scene.size_wh[0] * scene.size_wh[1] <= LARGE


def stored_boxes(scene: Scene) -> list[ScoredBox]:
    listed = zip(scene.labels, to_boxes(scene.boxes), scene.scores.tolist(), strict=True)
    return _distinct([(label, box, score) for label, box, score in listed if label])


def _distinct(found: list[ScoredBox]) -> list[ScoredBox]:
    """Best first, and without a second box on the same thing."""
    found = sorted(found, key=lambda one: -one[2])
    labels = [label for label, _, _ in found]
    if len(set(labels)) == len(labels):
        return found
    return [found[index] for index in nms([box for _, box, _ in found], SAME_THING, labels)]


def _detect_in_tiles(look: CloserLook) -> Floats:
    """Rows of a unit box, its score and its class index."""
    detector, image = look.features.extractor.detector, look.picture(MIN_SIDE).image
    known, rows = np.array(list(detector.names)), []
    for index, frame in enumerate(FRAMES):
        x1, y1, x2, y2 = from_unit(frame, image.size)[0].tolist()
        crop = image.crop((int(x1), int(y1), int(np.ceil(x2)), int(np.ceil(y2))))
        probs, boxes_cxcywh = (output[0] for output in detector.network(detector.pixels(crop)[None]))
        boxes, scores = clip(cxcywh_to_xyxy(boxes_cxcywh), (1, 1)), probs[:, known].max(axis=1)
        cut = ((np.abs(boxes - FRAMES[0]) < EDGE) & (frame != FRAMES[0])).any(axis=1)
        columns = from_frames(boxes, frame), scores, known[probs[:, known].argmax(axis=1)], np.full(len(boxes), index)
        rows.append(np.column_stack(columns)[(scores >= MIN_SCORE) & (area(boxes) > 0) & ~cut])
    return fuse(*np.split(np.vstack(rows), [4, 5, 6], axis=1))


def fuse(boxes: Floats, scores: Floats, classes: Floats, frames: Floats) -> Floats:
    """Weighted boxes fusion (Solovyev et al. 2021). A thing scores less if a frame that shows it has missed it."""
    order = np.argsort(-scores.ravel(), kind="stable")
    boxes, (scores, classes, frames) = boxes[order], (column.ravel()[order] for column in (scores, classes, frames))
    leaders = nms(boxes, SAME_THING, classes)
    overlaps = iou(boxes[leaders], boxes) * (classes[leaders, None] == classes)
    members = (overlaps > SAME_THING) & (overlaps == overlaps.max(axis=0, initial=0))
    weights = members * overlaps * scores / (1.02 - scores)
    fused = weights @ boxes / weights.sum(axis=1, keepdims=True)

    by_frame = [(members * scores * (frames == index)).max(axis=1, initial=0) for index in range(len(FRAMES))]
    votes = np.stack(by_frame, axis=1) ** SHARPEN
    shown = (intersection(fused, FRAMES) > 0.99 * area(fused)[:, None]) | (votes > 0)
    agreed = (votes.sum(axis=1) / shown.sum(axis=1) + votes.max(axis=1)) / 2
    return np.column_stack([fused, agreed, classes[leaders]]).astype(np.float32)
