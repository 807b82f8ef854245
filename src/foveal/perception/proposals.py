"""Boxes for what the detector has no class for: patches that look alike, and where people wear things."""

from collections.abc import Callable
from functools import cache

import numpy as np

from foveal.boxes import Floats, area, as_boxes, centres, clip, grid_boxes, iou, placed, sizes_wh, suppress
from foveal.perception.detector import Detections
from foveal.scenes import Grid, unit

CLUSTERS = 8
COMPACTNESS = 2.0  # the weight of squared distance in the image against squared distance between patch states
# The head, the upper body and the legs, as fractions of a person's box.
BODY_PARTS = as_boxes([[0.2, 0, 0.8, 0.2], [0, 0.18, 1, 0.6], [0.1, 0.52, 0.9, 0.9]])
SAME_BOX = 0.75


def class_free_boxes(grid: Grid, found: Detections, limit: int) -> Floats:
    """Up to `limit` unit boxes that repeat neither a detection nor each other."""
    parts = _body_parts(found, min_height=3 / grid.side)
    boxes = as_boxes(np.vstack([parts[: len(BODY_PARTS)], _cluster_boxes(grid), parts[len(BODY_PARTS) :]]))
    boxes = boxes[iou(boxes, found.unit_boxes).max(axis=1, initial=0) < SAME_BOX]
    return boxes[suppress(boxes, SAME_BOX)[:limit]]


def _body_parts(found: Detections, min_height: float) -> Floats:
    """The parts of each sure person, the largest first, as long as the grid can tell those parts apart."""
    people = found.unit_boxes[np.array([label == "person" for label in found.labels], bool) & (found.scores > 0.7)]
    people = people[sizes_wh(people)[:, 1] >= min_height]
    people = people[np.argsort(-area(people), kind="stable")][:, None]
    return as_boxes(placed(BODY_PARTS, people))


def _cluster_boxes(grid: Grid) -> Floats:
    """Ward clusters of the patches, each as the box with its centre and spread; the most uniform first."""
    points, separation = _cell_layout(grid.side)
    states = unit(grid.last - grid.last.mean(axis=0))
    squared = np.maximum(2 - 2 * states @ states.T, 0) + COMPACTNESS * separation
    cluster_of = ward()(np.sqrt(squared[np.triu_indices(len(states), 1)]))
    clusters = [cluster_of == cluster for cluster in np.unique(cluster_of)]
    clusters.sort(key=lambda members: -np.linalg.norm(states[members].mean(axis=0)))
    middle = np.array([points[members].mean(axis=0) for members in clusters])
    # Cells spread evenly over a half-width h have the variance h^2 / 3, less that within one cell.
    half = np.sqrt([3 * points[members].var(axis=0) + (0.5 / grid.side) ** 2 for members in clusters])
    return clip(np.hstack([middle - half, middle + half]), (1, 1))


@cache
def ward() -> Callable[[Floats], np.ndarray]:
    """A function from the distances between points to each point's cluster."""
    from scipy.cluster import hierarchy  # slow to import, and a search does not need it

    return lambda distances: hierarchy.fcluster(hierarchy.ward(distances), CLUSTERS, "maxclust")


@cache
def _cell_layout(side: int) -> tuple[Floats, Floats]:
    """The cells' centres, and the squared distance between each two."""
    points = centres(grid_boxes(side))
    return points, ((points[:, None] - points[None]) ** 2).sum(axis=-1)
