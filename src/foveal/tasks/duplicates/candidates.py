"""The pairs of scenes that may be copies, from their stored whole-image vectors alone."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
from more_itertools import sliced
from numpy.typing import NDArray
from safetensors.numpy import load_file

from foveal.boxes import Floats
from foveal.disk import ASSETS
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime.devices import cpu_streams
from foveal.scenes import l2_normalise
from foveal.store.database import Store
from foveal.store.records import PackedScene
from foveal.store.sqlite import Ids

WHITENING = ASSETS / "copy_whitening" / "whitening.safetensors"
NEIGHBOURS = 3  # the most pairs that one scene starts; a larger group is joined through its members
ROWS, COLUMNS = 512, 4096  # of the cosines that are held at once, which then stay in the processor's cache
SCENES_AT_ONCE = 1000
SAMPLE = 3000
ALWAYS = 0.85  # a cosine that is enough however crowded the neighbourhood

Pairs = NDArray[np.int64]  # P x 2 indices


def descriptors(store: Store, pipeline: Pipeline, scene_ids: list[int]) -> tuple[Ids, Floats]:
    """The scenes that are still stored, and for each a unit vector that changes little from a picture to its copies."""
    ids: list[int] = []
    parts = []
    for some in sliced(scene_ids, SCENES_AT_ONCE):
        if scenes := store.packed_scenes(some):
            ids += scenes
            parts.append(whiten(whole_vectors(scenes.values()), pipeline))
    return np.array(ids), np.concatenate(parts)


def whole_vectors(scenes: Iterable[PackedScene]) -> Floats:
    rows = [scene.vectors[: len(scene.vectors) // (1 + len(scene.scores) // 4)] for scene in scenes]
    return l2_normalise(np.frombuffer(b"".join(rows), np.int8).reshape(len(rows), -1).astype(np.float32))


def whiten(vectors: Floats, pipeline: Pipeline) -> Floats:
    """Learned whitening (Radenović et al. 2018) mutes what altering a picture changes. It is the default encoder's."""
    if not pipeline.has_default_encoder:
        return vectors
    weights = _whitening()
    return l2_normalise((vectors - weights["mean"]) @ weights["projection"])


@cache
def _whitening() -> dict[str, Floats]:
    return {name: array.astype(np.float32) for name, array in load_file(WHITENING).items()}


def similar_pairs(vectors: Floats, min_cosine: float, margin: float) -> Pairs:
    """Each vector with its nearest few among those after it.

    In a large folder a pair must also stand out from its neighbourhood by `margin` (local scaling, as in Conneau et
    al. 2018), or every photo of tennis would be compared with some others.
    """
    least = np.full(len(vectors), min_cosine, np.float32)
    if len(vectors) > SAMPLE:
        least = np.clip(crowding(vectors, vectors) + margin, min_cosine, ALWAYS)
    # With two more columns, a product is a pair's cosine less the mean of its two least cosines.
    ones = np.ones_like(least)
    left, right = np.column_stack([vectors, -least / 2, ones]), np.column_stack([vectors, ones, -least / 2])
    with ThreadPoolExecutor(cpu_streams()) as pool:
        return np.concatenate(list(pool.map(partial(_block_pairs, left, right), range(0, len(vectors), ROWS))))


def crowding(vectors: Floats, folder: Floats) -> Floats:
    """The cosine of each vector with its fifth nearest in a sample of the folder. The nearer ones may be its copies."""
    sample = folder[np.random.default_rng(0).permutation(len(folder))[:SAMPLE]]
    blocks = np.array_split(vectors, 1 + len(vectors) // ROWS)
    return np.concatenate([np.partition(block @ sample.T, -5)[:, -5].copy() for block in blocks])


def _block_pairs(left: Floats, right: Floats, start: int) -> Pairs:
    block = left[start : start + ROWS]
    best = np.zeros((len(block), NEIGHBOURS), np.float32)
    nearest = np.full(best.shape, -1)
    for first in range(start, len(right), COLUMNS):
        leads = block @ right[first : first + COLUMNS].T
        if first == start:
            leads[np.tril_indices(len(block))] = -1
        for row in np.flatnonzero(leads.max(axis=1) > best.min(axis=1)):
            columns = np.flatnonzero(leads[row] > best[row].min())
            found = np.concatenate([best[row], leads[row, columns]])
            kept = np.argpartition(found, -NEIGHBOURS)[-NEIGHBOURS:]
            best[row], nearest[row] = found[kept], np.concatenate([nearest[row], first + columns])[kept]
    rows, slots = np.nonzero(nearest >= 0)
    return np.stack([start + rows, nearest[rows, slots]], axis=1)
