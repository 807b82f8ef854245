"""Boxes for what the detector has no class for: patches that look alike, and where people wear things.

Axes: B images, P patches, D features, K clusters.
"""

import math

import numpy as np

from foveal.boxes import as_boxes, centres, grid_boxes
from foveal.perception.batched import Array, areas, asarray_like, best_first, ious, namespace, nms, take, ward_clusters
from foveal.perception.detector import DetectionBatch

CLUSTERS = 8
COMPACTNESS = 2.0  # the weight of squared distance in the image against squared distance between patch states
# The head, the upper body and the legs, as fractions of a person's box.
BODY_PARTS = as_boxes([[0.2, 0, 0.8, 0.2], [0, 0.18, 1, 0.6], [0.1, 0.52, 0.9, 0.9]])
SURE_PERSON = 0.7
SAME_BOX = 0.75


def class_free_boxes(patches: Array, found: DetectionBatch, is_person: Array) -> tuple[Array, Array]:
    """Unit boxes, best first, and the mask of those that repeat neither a detection nor each other."""
    xp, side = namespace(patches), math.isqrt(patches.shape[1])
    parts, part_mask = _body_parts(found, is_person, min_height=len(BODY_PARTS) / side)
    clusters = _cluster_boxes(patches, side)
    first = len(BODY_PARTS)  # the largest person's parts come before the clusters
    boxes = xp.concatenate([parts[:, :first], clusters, parts[:, first:]], axis=1)
    mask = xp.concatenate([part_mask[:, :first], areas(clusters) > 0, part_mask[:, first:]], axis=1)
    mask = mask & ~((ious(boxes, found.unit_boxes) >= SAME_BOX) & found.mask[:, None]).any(axis=2)
    return boxes, nms(ious(boxes, boxes) > SAME_BOX, mask)


def _body_parts(found: DetectionBatch, is_person: Array, min_height: float) -> tuple[Array, Array]:
    """The parts of each sure person, the largest first, as long as the grid can tell those parts apart."""
    boxes = found.unit_boxes
    mask = found.mask & is_person & (found.scores > SURE_PERSON) & (boxes[..., 3] - boxes[..., 1] >= min_height)
    order = best_first(areas(boxes), mask)
    people, mask = take(order[:, np.arange(order.shape[1]).repeat(len(BODY_PARTS))], boxes, mask)
    low, high = people[..., [0, 1, 0, 1]], people[..., [2, 3, 2, 3]]
    return low + asarray_like(boxes, np.tile(BODY_PARTS, (order.shape[1], 1))) * (high - low), mask


def _cluster_boxes(patches: Array, side: int) -> Array:
    """Ward clusters of the patches, each as the box with its centre and spread; the most uniform first."""
    xp, points = namespace(patches), asarray_like(patches, centres(grid_boxes(side)))
    centred = patches - patches.mean(axis=1, keepdims=True)
    products = centred @ centred.mT
    lengths = xp.sqrt(products.diagonal(0, 1, 2)).clip(min=1e-6)
    cosines = products / (lengths[:, :, None] * lengths[:, None])
    members = xp.asarray(ward_clusters(cosines + COMPACTNESS * points @ points.T, CLUSTERS), dtype=patches.dtype)
    weights = members / members.sum(axis=2, keepdims=True)  # B x K x P
    middle = weights @ points
    # Cells spread evenly over a half-width h have the variance h^2 / 3, less that within one cell.
    half = xp.sqrt(3 * (weights @ points**2 - middle**2).clip(min=0) + (0.5 / side) ** 2)
    boxes = xp.concatenate([middle - half, middle + half], axis=2).clip(0, 1)
    uniformity = (weights @ cosines * weights).sum(axis=2)
    return take(xp.argsort(-uniformity, axis=1, stable=True), boxes)[0]
