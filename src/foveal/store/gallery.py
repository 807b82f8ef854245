"""Many scenes laid out for scoring at once."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numkong
import numpy as np
from numpy.typing import NDArray

from foveal.boxes import Floats
from foveal.store.records import PackedScene, to_int8

NO_LABEL = -1
Products = Callable[[Floats], Floats]  # a vector's dot product with each of many, exact or estimated


@dataclass(frozen=True)
class Gallery:
    """N scenes of up to R regions."""

    scene_ids: NDArray[np.int64]  # N
    real: NDArray[np.bool_]  # N x R: which places hold a region
    classes: NDArray[np.int16]  # N x R: an index into the detector's classes, or NO_LABEL
    confidences: Floats  # N x R
    whole_products: Products  # N
    region_products: Products  # one for each real region

    @classmethod
    def of(
        cls,
        ids: np.ndarray,
        counts: np.ndarray,
        classes: np.ndarray,
        scores: Floats,
        wholes: Products,
        regions: Products,
    ) -> "Gallery":
        """From each scene's number of regions, and all the regions' classes and scores in one run."""
        real = np.arange(max(2, counts.max(initial=0))) < counts[:, None]
        return cls(ids, real, _spread(classes, real, NO_LABEL), _spread(scores, real, 0), wholes, regions)

    def similarities(self, for_wholes: Floats, for_regions: Floats) -> tuple[Floats, Floats]:
        """N and N x R dot products, with minus infinity where there is no region."""
        return self.whole_products(for_wholes), _spread(self.region_products(for_regions), self.real, -np.inf)


def exact_gallery(scenes: dict[int, PackedScene], class_names: Sequence[str]) -> Gallery:
    counts, classes, scores, vectors = stack_scenes(list(scenes.values()), class_names)
    starts = np.cumsum(counts + 1) - counts - 1
    scales = inverse_lengths(vectors)
    wholes = vectors[starts]
    return Gallery.of(
        np.fromiter(scenes, np.int64),
        counts,
        classes,
        scores,
        lambda vector: products(wholes, scales[starts], vector),
        lambda vector: np.delete(products(vectors, scales, vector), starts),
    )


def inverse_lengths(vectors: NDArray[np.int8]) -> Floats:
    return 1 / np.sqrt(np.maximum(np.asarray(numkong.dot(vectors, vectors, out_dtype="float32")), 1))


def products(vectors: NDArray[np.int8], scales: Floats, vector: Floats) -> Floats:
    """A vector's product with each stored one, which its scale brings to unit length."""
    rounded = to_int8(vector[None])
    dots = np.asarray(numkong.cdist(vectors, rounded, "dot", out_dtype="float32"))[:, 0]
    return dots * scales * np.float32(np.linalg.norm(vector) / np.maximum(np.linalg.norm(rounded), 1))


def stack_scenes(
    scenes: Sequence[PackedScene], class_names: Sequence[str]
) -> tuple[NDArray[np.int64], NDArray[np.int16], Floats, NDArray[np.int8]]:
    """Each scene's number of regions; each region's class and score; and every vector, whole images included."""
    labels = json.loads("[" + ",".join(scene.labels for scene in scenes) + "]")
    index = {name: place for place, name in enumerate(class_names)}
    counts = np.array([len(row) for row in labels])
    classes = np.array([index.get(label, NO_LABEL) for row in labels for label in row], np.int16)
    scores = np.frombuffer(b"".join(scene.scores for scene in scenes), "<f4")
    vectors = np.frombuffer(b"".join(scene.vectors for scene in scenes), np.int8)
    return counts, classes, scores, vectors.reshape(len(scenes) + counts.sum(), -1)


def _spread(values: np.ndarray, places: NDArray[np.bool_], empty: float) -> np.ndarray:
    padded = np.full(places.shape, empty, values.dtype)
    padded[places] = values
    return padded
