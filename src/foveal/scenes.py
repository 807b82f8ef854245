"""An image's extracted features: its scene of regions, and its grid of patch states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from foveal.boxes import Floats
from foveal.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Scene:
    """An image as a whole-image vector and R regions. Vectors have unit length, in the text encoder's space.

    Detections come first, most confident first. Class-free regions follow, with label None and score 0.
    """

    size_wh: tuple[int, int]
    vector: Floats  # D
    boxes: Floats  # R x 4: x1, y1, x2, y2 in pixels of the upright image
    labels: tuple[str | None, ...]  # R
    scores: Floats  # R: the detector's confidence in each label
    features: Floats  # R x D

    def __post_init__(self) -> None:
        count, width = len(self.labels), len(self.vector)
        expected = {"vector": (width,), "boxes": (count, 4), "scores": (count,), "features": (count, width)}
        for name, shape in expected.items():
            if (actual := getattr(self, name).shape) != shape:
                raise InputError(f"a scene with {count} labels needs {name} of shape {shape}; got {actual}")

    def __len__(self) -> int:
        return len(self.labels)

    def __bool__(self) -> bool:
        return True  # also with no regions

    @classmethod
    def without_regions(cls, size_wh: tuple[int, int], vector: Floats) -> "Scene":
        nothing = np.zeros(0, np.float32)
        return cls(size_wh, vector, nothing.reshape(0, 4), (), nothing, nothing.reshape(0, len(vector)))


@dataclass(frozen=True, eq=False)
class Grid:
    """The encoder's patch states, row by row over the whole image squeezed to a square of S x S cells."""

    early: Floats  # S^2 x D: a third of the way through the encoder, where colour and texture are still plain
    last: Floats  # S^2 x D: the final states, from which region vectors are pooled

    @property
    def side(self) -> int:
        return round(len(self.last) ** 0.5)


class OnDemand(Sequence[T]):
    """A sequence that makes an item from its key each time it is asked, so that a large one takes little memory."""

    def __init__(self, keys: Sequence[Any], make: Callable[[Any], T]) -> None:
        self._keys, self._make = keys, make

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: Any) -> Any:
        keys = self._keys[index]
        return OnDemand(keys, self._make) if isinstance(index, slice) else self._make(keys)


def l2_normalise(vectors: Floats) -> Floats:
    """Scale along the last axis to length 1. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-12))
