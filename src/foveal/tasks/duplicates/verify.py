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
from foveal.tasks.duplicates.align import SIDE, Overlay, overlay_crop, overlay_whole, sketch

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
    if _is_copy(overlay_whole(a, b)):
        return Crops(False, False)
    if _is_copy(overlay := overlay_crop(a, b)):
        return Crops(False, overlay.area < WHOLE)
    if _is_copy(overlay := overlay_crop(b, a)):
        return Crops(overlay.area < WHOLE, False)
    return None


def _is_copy(overlay: Overlay) -> bool:
    least_cell = NEARLY_EQUAL_CELL if overlay.correlation >= NEARLY_EQUAL else thresholds().worst_cell
    return overlay.correlation >= thresholds().correlation and overlay.worst_cell >= least_cell
