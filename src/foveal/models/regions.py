"""A scene as the models read it: R regions, of which the first is the whole image. This does not import torch."""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np

from foveal.boxes import Floats, to_unit
from foveal.nn.padding import Array
from foveal.scenes import Scene

ALL = slice(None)


class Regions(NamedTuple, Generic[Array]):
    features: Array  # R x D
    boxes: Array  # R x 4, as fractions of the image
    mask: Array  # R


def pixel_boxes(scene: Scene, kept: slice | Sequence[int] = ALL) -> Floats:
    """The whole image's box, then those of the scene's `kept` regions: R x 4."""
    return np.vstack([(0, 0, *scene.size_wh), scene.boxes[kept]], dtype=np.float32)


def read_regions(scene: Scene, kept: slice | Sequence[int] = ALL) -> Regions[np.ndarray]:
    boxes = to_unit(pixel_boxes(scene, kept), scene.size_wh)
    return Regions(np.vstack([scene.vector, scene.features[kept]]), boxes, np.ones(len(boxes), bool))
