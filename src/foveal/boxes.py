"""Box arithmetic. A box is x1, y1, x2, y2 in continuous coordinates; other forms say so in their names."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foveal.errors import InputError

Box = tuple[float, float, float, float]
ScoredBox = tuple[str, Box, float]  # a label, its box and its score
Floats = NDArray[np.float32]


def as_boxes(boxes: ArrayLike) -> Floats:
    """One box or many, as an N x 4 array."""
    return np.asarray(boxes, dtype=np.float32).reshape(-1, 4)


def to_box(row: Sequence[float] | Floats) -> Box:
    """A box as results carry it: plain numbers, to a tenth of a pixel."""
    x1, y1, x2, y2 = (round(float(value), 1) for value in row)
    return x1, y1, x2, y2


def to_boxes(boxes: ArrayLike) -> list[Box]:
    """`to_box` for many at once."""
    return [(x1, y1, x2, y2) for x1, y1, x2, y2 in as_boxes(boxes).astype(float).round(1).tolist()]


def parse_box(text: str) -> Box:
    """Read `x1,y1,x2,y2`."""
    try:
        x1, y1, x2, y2 = map(float, text.split(","))
    except ValueError:
        raise InputError(f"a box is four numbers, x1,y1,x2,y2; got {text!r}") from None
    return x1, y1, x2, y2


def check_box(box: Sequence[float], size_wh: tuple[int, int]) -> Box:
    """The part of a user's box that lies in the image; an error if there is none."""
    if len(box) != 4 or not all(map(math.isfinite, box)):
        raise InputError(f"a box is four finite numbers, x1,y1,x2,y2; got {tuple(box)}")
    clipped = clip(box, size_wh)
    if area(clipped)[0] <= 0:
        raise InputError(f"the box {tuple(box)} is empty within the {size_wh[0]}x{size_wh[1]} image")
    x1, y1, x2, y2 = clipped[0].tolist()
    return x1, y1, x2, y2


def clip(boxes: ArrayLike, size_wh: tuple[float, float]) -> Floats:
    return np.clip(as_boxes(boxes), 0, _whwh(size_wh))


def to_unit(boxes: ArrayLike, size_wh: tuple[float, float]) -> Floats:
    """Pixels to fractions of the image's width and height."""
    return as_boxes(boxes) / _whwh(size_wh)


def from_unit(boxes: ArrayLike, size_wh: tuple[float, float]) -> Floats:
    return as_boxes(boxes) * _whwh(size_wh)


def _whwh(size_wh: tuple[float, float]) -> Floats:
    return as_boxes([*size_wh, *size_wh])


def from_frames(unit_boxes: ArrayLike, frames: ArrayLike) -> np.ndarray:
    """Boxes given as fractions of other boxes, in the coordinates of those. Both are ... x 4, and they broadcast."""
    low, high = np.split(np.asarray(frames), 2, axis=-1)
    return np.tile(low, 2) + np.asarray(unit_boxes) * np.tile(high - low, 2)


def cxcywh_to_xyxy(boxes: ArrayLike) -> Floats:
    centre, size = np.hsplit(as_boxes(boxes), 2)
    return as_boxes(np.hstack([centre - size / 2, centre + size / 2]))


def xyxy_to_cxcywh(boxes: ArrayLike) -> Floats:
    return np.hstack([centres(boxes), sizes_wh(boxes)])


def xywh_to_xyxy(box_xywh: Sequence[float]) -> Box:
    """Rounding removes the noise of the sum, so that 20.1 and 10.2 end at 30.3."""
    x, y, width, height = box_xywh
    return x, y, round(x + width, 6), round(y + height, 6)


def xyxy_to_xywh(box: Sequence[float]) -> Box:
    x1, y1, x2, y2 = box
    return x1, y1, round(x2 - x1, 6), round(y2 - y1, 6)


def centres(boxes: ArrayLike) -> Floats:
    """N x 2: x and y."""
    xyxy = as_boxes(boxes)
    return (xyxy[:, :2] + xyxy[:, 2:]) / 2


def sizes_wh(boxes: ArrayLike) -> Floats:
    """N x 2. A box that ends before it starts has a side of 0."""
    xyxy = as_boxes(boxes)
    return np.maximum(xyxy[:, 2:] - xyxy[:, :2], 0)


def area(boxes: ArrayLike) -> Floats:
    return sizes_wh(boxes).prod(axis=1)


def hull(boxes: ArrayLike) -> Floats:
    """The smallest box around one or more boxes, as four numbers."""
    xyxy = as_boxes(boxes)
    return np.concatenate([xyxy[:, :2].min(axis=0), xyxy[:, 2:].max(axis=0)])


def intersection(first: ArrayLike, second: ArrayLike) -> Floats:
    """The area shared by each of N boxes with each of M: N x M."""
    a, b = as_boxes(first)[:, None], as_boxes(second)[None]
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    return sides[..., 0] * sides[..., 1]


def iou(first: ArrayLike, second: ArrayLike) -> Floats:
    """Intersection over union of each of N boxes with each of M: N x M."""
    shared = intersection(first, second)
    union = area(first)[:, None] + area(second)[None] - shared
    return np.divide(shared, np.maximum(union, 1e-12), dtype=np.float32)


def nms(boxes: ArrayLike, threshold: float, groups: ArrayLike | None = None) -> list[int]:
    """Non-maximum suppression of boxes given best first. Only boxes of one group suppress each other."""
    overlapping = iou(boxes, boxes) > threshold
    if groups is not None:
        overlapping &= np.asarray(groups)[:, None] == np.asarray(groups)
    kept = []
    dropped = np.zeros(len(overlapping), dtype=bool)
    for index, row in enumerate(overlapping):
        if not dropped[index]:
            kept.append(index)
            dropped |= row
    return kept


def grid_boxes(rows: int, columns: int | None = None) -> Floats:
    """The cells of a grid over the unit square, row by row. With no `columns`, it is square."""
    columns = columns or rows
    y, x = np.divmod(np.arange(rows * columns), columns)
    return to_unit(np.stack([x, y, x + 1, y + 1], axis=1), (columns, rows))


def cell_weights(unit_boxes: ArrayLike, side: int) -> Floats:
    """The share of each box that falls in each cell of a square grid: N x side^2, with rows that sum to 1."""
    shared = intersection(unit_boxes, grid_boxes(side))
    return shared / np.maximum(shared.sum(axis=1, keepdims=True), np.float32(1e-12))
