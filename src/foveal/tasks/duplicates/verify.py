"""Confirming a candidate pair from its pixels."""

import logging
import threading
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from PIL import Image

from foveal.calibration import read_calibration
from foveal.errors import ImageError
from foveal.perception.image import read_image
from foveal.store.database import Listed
from foveal.tasks.duplicates.align import (
    PAGE_SIDE,
    SIDE,
    Overlay,
    has_changed_mark,
    is_page,
    overlay_crop,
    overlay_whole,
    sketch,
)

log = logging.getLogger("foveal")

WHOLE = 0.97  # of the other picture's area: a copy that covers less is a crop
GREY = 4  # of 255: the most that the channels of a grey picture differ by, on average
# Pictures that are this alike overall have been through little, so one unlike cell is a real difference.
NEARLY_EQUAL, NEARLY_EQUAL_CELL = 0.995, 0.6


@dataclass(frozen=True)
class Thresholds:
    """What nearly all altered copies reach."""

    cosine: float  # of the whitened whole-image vectors
    margin: float  # by which that cosine exceeds those with other pictures of a large folder
    correlation: float  # of the aligned edges
    worst_cell: float


@cache
def thresholds() -> Thresholds:
    return read_calibration("duplicates", Thresholds)


class Sketch(NamedTuple):
    image: Image.Image
    is_grey: bool


class Crops(NamedTuple):
    """Which of two copies shows only a part of the other."""

    first: bool
    second: bool


@cached(LRUCache(1000), key=lambda file: file.content, lock=threading.Lock())
def sketch_of(file: Listed) -> Sketch | None:
    try:
        image = read_image(file.path, SIDE).image
    except ImageError as error:
        log.warning("not compared: %s", error)
        return None
    return Sketch(sketch(image), bool(np.ptp(np.asarray(image.resize((16, 16))), axis=2).mean() <= GREY))


@cached(LRUCache(10_000), key=lambda first, second: (first.content, second.content), lock=threading.Lock())
def match(first: Listed, second: Listed) -> Crops | None:
    """None unless one file is a copy of the other."""
    if not ((one := sketch_of(first)) and (other := sketch_of(second))):
        return None
    a, b = one.image, other.image
    if _is_copy(overlay := overlay_whole(a, b)) or _is_copy(overlay := overlay_crop(a, b)):
        outer, inner, crops = first, second, Crops(False, overlay.area < WHOLE)
    elif _is_copy(overlay := overlay_crop(b, a)):
        outer, inner, crops = second, first, Crops(overlay.area < WHOLE, False)
    else:
        return None
    return None if is_page(a) and is_page(b) and _pages_differ(outer, inner, overlay) else crops


def _pages_differ(outer: Listed, inner: Listed, overlay: Overlay) -> bool:
    """Two forms may differ in one figure, which their sketches are too small to show."""
    try:
        first, second = (read_image(file.path, 2 * PAGE_SIDE).image.convert("L") for file in (outer, inner))
    except ImageError:  # it has just gone
        return True
    return has_changed_mark(first, second, overlay.box)


def _is_copy(overlay: Overlay) -> bool:
    least_cell = NEARLY_EQUAL_CELL if overlay.correlation >= NEARLY_EQUAL else thresholds().worst_cell
    return overlay.correlation >= thresholds().correlation and overlay.worst_cell >= least_cell
