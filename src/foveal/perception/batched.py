"""Operations on a batch of images' boxes and patches, written once for NumPy on the CPU and PyTorch on a GPU.

Only functions that both libraries spell alike are used. Every image has the same number of rows, and a mask says which
are valid. Axes: B images, N and M boxes, P points, K clusters.
"""

import sys
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a PyTorch tensor


def namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def asarray_like(array: Array, values: np.ndarray) -> Array:
    """Constants in the library and on the device of `array`."""
    return namespace(array).asarray(values, device=array.device)


def take(indices: Array, *arrays: Array) -> list[Array]:
    """Each image's own rows of each array, by B x M indices."""
    images = namespace(indices).arange(len(indices), device=indices.device)[:, None]
    return [array[images, indices] for array in arrays]


def best_first(scores: Array, mask: Array) -> Array:
    """B x N indices: the valid rows by falling score, equals in their own order, and then the rest."""
    xp = namespace(scores)
    return xp.argsort(xp.where(mask, -scores, xp.inf), axis=1, stable=True)


def valid_first(mask: Array) -> Array:
    """B x N indices: the valid rows in their own order, and then the rest."""
    return best_first(0.0 * mask, mask)


def areas(boxes: Array) -> Array:
    return (boxes[..., 2] - boxes[..., 0]).clip(min=0) * (boxes[..., 3] - boxes[..., 1]).clip(min=0)


def intersections(first: Array, second: Array) -> Array:
    """B x N x M areas."""
    xp, a, b = namespace(first), first[:, :, None], second[:, None]
    width = xp.minimum(a[..., 2], b[..., 2]) - xp.maximum(a[..., 0], b[..., 0])
    height = xp.minimum(a[..., 3], b[..., 3]) - xp.maximum(a[..., 1], b[..., 1])
    return width.clip(min=0) * height.clip(min=0)


def ious(first: Array, second: Array) -> Array:
    shared = intersections(first, second)
    return shared / (areas(first)[:, :, None] + areas(second)[:, None] - shared).clip(min=1e-12)


def nms(overlapping: Array, mask: Array) -> Array:
    """The mask after greedy non-maximum suppression, for rows given best first and B x N x N true where two clash.

    All rows are decided at once, again and again until nothing changes, as in Cluster-NMS (Zheng et al. 2020).
    """
    suppresses, kept = namespace(mask).triu(overlapping, 1), mask
    while True:
        previous, kept = kept, mask & ~(suppresses & kept[:, :, None]).any(axis=1)
        if (kept == previous).all():
            return kept


def ward_clusters(gram: Array, count: int) -> Array:
    """B x K x P memberships of Ward's clusters, from the B x P x P dot products of the points."""
    xp = namespace(gram)
    parents, costs = _ward_tree(gram)
    # Undoing the costliest merges leaves the clusters. Every other point follows its parents to one of their roots.
    roots = xp.argsort(-costs, axis=1, stable=True)[:, :count]
    parents[xp.arange(len(gram), device=gram.device)[:, None], roots] = roots
    for _ in range(gram.shape[1].bit_length()):
        [parents] = take(parents, parents)
    return parents[:, None] == roots[:, :, None]


def _ward_tree(gram: Array) -> tuple[Array, Array]:
    """A cluster is known by its first point. For each point, B x P: the cluster that took it in, and at what cost.

    Each round merges all pairs that are each other's nearest. That gives the same tree as merging one pair at a time
    (Murtagh 1983), in some twenty rounds.
    """
    xp, device = namespace(gram), gram.device
    images = xp.arange(len(gram), device=device)[:, None]
    first_points = xp.tile(xp.arange(gram.shape[1], device=device), (len(gram), 1))
    parents = xp.asarray(first_points, copy=True)
    sizes, costs = xp.ones_like(gram[:, 0]), xp.full_like(gram[:, 0], xp.inf)
    for _ in range(gram.shape[1] - 1):
        own = xp.arange(gram.shape[1], device=device)
        # `gram` holds the products of the clusters' means. A cluster of size 0 is padding, infinitely far from all.
        squares, inverse_sizes = xp.where(sizes > 0, gram[:, own, own], xp.inf), 1 / sizes.clip(min=1)
        halves = squares[:, :, None] - gram
        merge_costs = (halves + halves.mT) / (inverse_sizes[:, :, None] + inverse_sizes[:, None])
        merge_costs[:, own, own] = xp.inf
        nearest = merge_costs.argmin(axis=2)
        cost = merge_costs[images, own, nearest]
        mutual = (nearest[images, nearest] == own) & (cost < xp.inf)

        merged = mutual & (nearest < own)  # of each pair, the later cluster joins the earlier
        parents[images, first_points] = xp.where(merged, first_points[images, nearest], parents[images, first_points])
        costs[images, first_points] = xp.where(merged, cost, costs[images, first_points])
        added = mutual * sizes[images, nearest]
        shares = added / (sizes + added).clip(min=1)
        sizes = (sizes + added) * ~merged
        remaining = int((sizes > 0).sum(axis=1).max())
        if remaining == 1:
            break
        kept = valid_first(sizes > 0)[:, :remaining]
        first_points, sizes, nearest, shares = take(kept, first_points, sizes, nearest, shares)
        for _ in ("rows", "columns"):  # a merged cluster's mean is a weighted mean, and so are its products
            rows = gram[images, kept]
            gram = (rows + shares[:, :, None] * (gram[images, nearest] - rows)).mT
    return parents, costs
