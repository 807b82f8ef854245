"""An image as a fine grid of vectors that can be compared with any text. None of it depends on the text.

SigLIP knows what things are called, and DINOv2 where they end. So SigLIP's patch states are averaged over the patches
that DINOv2 finds alike, as in ProxyCLIP (Lan et al. 2024). H x W = G patches, D features.
"""

import numpy as np

from foveal.boxes import Floats, as_boxes, centres, grid_boxes
from foveal.perception.dino import View
from foveal.scenes import l2_normalise
from foveal.store.closer_look import CloserLook
from foveal.threads import unlocked_property

VERSION = 1  # of what is cached
PATCHES = 1200
MAX_ASPECT = 4.0
# SigLIP sees the whole image, and four tiles that overlap by a fifth.
FRAMES = as_boxes([[0, 0, 9, 9], [0, 0, 5, 5], [4, 0, 9, 5], [0, 4, 5, 9], [4, 4, 9, 9]]) / 9
SHARPNESS = 10.0  # of the weights that DINOv2's cosines give
COMPACTNESS = 8.0  # in the clustering, the weight of distance in the image against difference in appearance


class DenseFeatures:
    """Each array is computed at its first use, or read from the cache."""

    def __init__(self, look: CloserLook) -> None:
        self.look = look
        self.size_wh = look.size_wh
        width, height = look.size_wh
        aspect = np.clip(width / height, 1 / MAX_ASPECT, MAX_ASPECT)
        self.grid_hw = round((PATCHES / aspect) ** 0.5), round((PATCHES * aspect) ** 0.5)
        self.view = View(grid_hw=self.grid_hw)

    @unlocked_property
    def appearance(self) -> Floats:
        """G x 384: DINOv2's states less their mean, at unit length."""
        patches = self.look.patches(self.view).reshape(self.grid_hw[0] * self.grid_hw[1], -1)
        return l2_normalise(patches - patches.mean(axis=0))

    @property
    def embeddings(self) -> Floats:
        """G x D: each patch as a unit vector in the text encoder's space."""
        return self._vectors[len(FRAMES) :]

    @property
    def frame_embeddings(self) -> Floats:
        """The same for the whole image and for each tile."""
        return self._vectors[: len(FRAMES)]

    @unlocked_property
    def segments(self) -> Floats:
        """The unit boxes of the groups in a Ward clustering of the patches, at every level."""
        return as_boxes(self.look.cached(("segments", VERSION), self._cluster))

    @unlocked_property
    def _vectors(self) -> Floats:
        features = self.look.features
        key = ("dense", VERSION, features.pipeline.encoder, features.pipeline.encoder_revision)
        return self.look.cached(key, self._embed).reshape(-1, features.extractor.encoder.width)

    @unlocked_property
    def _cosines(self) -> Floats:
        return self.appearance @ self.appearance.T

    def _embed(self) -> Floats:
        """Average the frames' patch states on the fine grid, smooth them, and project each as a region."""
        encoder = self.look.features.extractor.encoder
        rows, columns = self.grid_hw
        image = self.look.picture(self.view.min_side).image
        encoded = encoder.encode([encoder.pixels(image, frame) for frame in FRAMES], self.look.streams)
        total, coverage = np.zeros((rows, columns, encoder.width), np.float32), np.zeros((rows, columns, 1), np.float32)
        for (x1, y1, x2, y2), (_, grid) in zip(FRAMES, encoded, strict=True):
            down, across = _upsampling(rows, y1, y2, grid.side), _upsampling(columns, x1, x2, grid.side)
            total += across @ (down @ grid.last.reshape(grid.side, -1)).reshape(rows, grid.side, -1)
            coverage[..., 0] += np.outer(down.sum(axis=1), across.sum(axis=1))
        weights = np.exp(SHARPNESS * (self._cosines - 1))
        smoothed = weights / weights.sum(axis=1, keepdims=True) @ (total / coverage).reshape(rows * columns, -1)
        [embeddings] = encoder.head(smoothed, streams=self.look.streams)
        return np.vstack([*(vector for vector, _ in encoded), l2_normalise(embeddings)])

    def _cluster(self) -> Floats:
        from scipy.cluster import hierarchy
        from scipy.spatial import distance

        rows, columns = self.grid_hw
        cells = grid_boxes(rows, columns)
        separation = distance.pdist(centres(cells) * (columns, rows), "sqeuclidean") / len(cells)
        difference = np.maximum(2 - 2 * distance.squareform(self._cosines, checks=False), 0)
        merges = hierarchy.ward(np.sqrt(difference + COMPACTNESS * separation))[:, :2].astype(int)
        boxes = cells.tolist()  # SciPy numbers each merged cluster next, so its box is appended
        for first, second in merges.tolist():
            a, b = boxes[first], boxes[second]
            boxes.append([min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])])
        return as_boxes(np.unique(boxes, axis=0))


def interpolation(points: np.ndarray, cells: int) -> Floats:
    """Linear weights that sample a row of cells at points from 0 to 1: ... x cells."""
    positions = np.clip(points * cells - 0.5, 0, cells - 1).astype(np.float32)
    return np.maximum(0, 1 - np.abs(positions[..., None] - np.arange(cells, dtype=np.float32)))


def _upsampling(count: int, start: float, stop: float, cells: int) -> Floats:
    """Weights from a frame's cells to the image's `count`, of which those outside the frame get none."""
    points = ((np.arange(count) + 0.5) / count - start) / (stop - start)
    return interpolation(points, cells) * ((points >= 0) & (points <= 1))[:, None]
