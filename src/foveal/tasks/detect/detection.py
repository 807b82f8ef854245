"""What `detect` returns."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image, ImageDraw

from foveal.boxes import Box


@dataclass(frozen=True)
class Mask:
    """The outline of a thing. `numpy.asarray(mask)` gives a boolean array of the image's height and width."""

    polygons: tuple[tuple[float, ...], ...] = field(repr=False)  # one for each part: x1, y1, x2, y2, ... in pixels
    size_wh: tuple[int, int]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        canvas = Image.new("1", self.size_wh)
        for polygon in self.polygons:
            ImageDraw.Draw(canvas).polygon([value - 0.5 for value in polygon], fill=1)  # Pillow counts pixel centres
        return np.asarray(canvas, dtype)


@dataclass(frozen=True)
class Detection:
    label: str
    box: Box
    score: float
    mask: Mask | None = None
    path: Path | None = None  # None for an image in memory
