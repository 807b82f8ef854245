"""`--detail`: four overlapping tiles are looked at like images of their own, and what they show joins the scene."""

from collections.abc import Sequence

import numpy as np

from foveal.boxes import Floats, as_boxes, from_frames, from_unit, nms, to_unit
from foveal.perception.image import Picture
from foveal.scenes import Scene

TILES = as_boxes([[0, 0, 0.58, 0.58], [0.42, 0, 1, 0.58], [0, 0.42, 0.58, 1], [0.42, 0.42, 1, 1]])
MIN_SIDE = 256  # a smaller image has no detail that the first look has missed
EDGE = 0.02  # a box this near a tile's inner edge is taken to be cut by it
TILE_TRUST = 0.6  # a tile lacks context, and four more looks make more mistakes
MAX_DETECTIONS = 36
CLASS_FREE_PER_TILE = 4


def cut_tiles(picture: Picture) -> list[Picture]:
    if min(picture.size_wh) < MIN_SIDE:
        return []
    crops = [picture.image.crop(tuple(box)) for box in from_unit(TILES, picture.image.size).tolist()]
    return [Picture(crop, crop.size) for crop in crops]


def is_cut(unit_boxes: Floats, frame: Floats) -> np.ndarray:
    """Which of a tile's boxes, as fractions of the tile, reach one of its edges that is not the image's."""
    edges = [0, 0, 1, 1]
    return ((np.abs(unit_boxes - edges) < EDGE) & (frame != edges)).any(axis=1)


def join_tiles(whole: Scene, tiles: Sequence[Scene]) -> Scene:
    if not tiles:
        return whole
    boxes, labels, scores, features = [whole.boxes], [*whole.labels], [whole.scores], [whole.features]
    for frame, tile in zip(TILES, tiles, strict=True):
        within = to_unit(tile.boxes, tile.size_wh)
        cut = is_cut(within, frame)
        detected = np.array([label is not None for label in tile.labels], bool)
        kept = np.concatenate([np.flatnonzero(detected & ~cut), np.flatnonzero(~detected)[:CLASS_FREE_PER_TILE]])
        boxes.append(from_unit(np.vstack([from_frames(within[kept], frame), frame]), whole.size_wh))
        labels += [*(tile.labels[index] for index in kept), None]
        scores.append(np.pad(tile.scores[kept] * TILE_TRUST, (0, 1)))
        features.append(np.vstack([tile.features[kept], tile.vector]))
    all_boxes, all_scores = np.vstack(boxes), np.concatenate(scores)

    found = np.argsort(-all_scores, kind="stable")[: np.count_nonzero(all_scores)]
    found = found[nms(all_boxes[found], 0.5, np.array([labels[index] for index in found]))]
    # What the first look found stays, however many small things the tiles add.
    found = found[np.sort(np.argsort(found >= len(whole), kind="stable")[:MAX_DETECTIONS])]
    order = np.concatenate([found, np.flatnonzero(all_scores == 0)])
    chosen = tuple(labels[index] for index in order)
    return Scene(whole.size_wh, whole.vector, all_boxes[order], chosen, all_scores[order], np.vstack(features)[order])
