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
from foveal.disk import cache_dir
from foveal.errors import ImageError
from foveal.perception.image import read_image
from foveal.store.cache import ArrayCache
from foveal.store.database import Listed
from foveal.tasks.duplicates.align import (
    DETAIL_SIDE,
    SIDE,
    Overlay,
    has_changed_mark,
    is_page,
    overlay_crop,
    overlay_whole,
    sketch,
    unexplained_detail,
)

log = logging.getLogger("foveal")

VERSION = 1  # of the comparison whose verdicts are cached
WHOLE = 0.97  # of the other picture's area: a copy that covers less is a crop
ENLARGED = 0.17  # of its detail: a true original, even a soft one, has more that a smaller copy cannot supply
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


class AlignedPair(NamedTuple):
    """Two files whose sketches line up."""

    outer: Listed
    inner: Listed
    overlay: Overlay
    are_pages: bool

    @property
    def is_crop(self) -> bool:
        return self.overlay.area < WHOLE


@cached(LRUCache(1000), key=lambda file: file.content, lock=threading.Lock())
def sketch_of(file: Listed) -> Sketch | None:
    try:
        image = read_image(file.path, SIDE).image
    except ImageError as error:
        log.warning("not compared: %s", error)
        return None
    return Sketch(sketch(image), bool(np.ptp(np.asarray(image.resize((16, 16))), axis=2).mean() <= GREY))


@cached(LRUCache(10_000), key=lambda *files: frozenset(files), lock=threading.Lock())
def match(file: Listed, other_file: Listed) -> AlignedPair | None:
    """None unless one file looks like a copy of the other. The larger is tried first as the whole picture."""
    first, second = sorted((file, other_file), key=lambda each: (-each.stamp.size, each.path))
    # Most pairs are of two different pictures. That verdict is kept, so that a second run reads neither file.
    verdicts, key = _verdicts(cache_dir()), ("not copies", VERSION, thresholds(), first.content, second.content)
    if verdicts.get(key) is not None:
        return None
    if not ((one := sketch_of(first)) and (other := sketch_of(second))):
        return None
    a, b = one.image, other.image
    if _is_copy(overlay := overlay_whole(a, b)) or _is_copy(overlay := overlay_crop(a, b)):
        return AlignedPair(first, second, overlay, is_page(a) and is_page(b))
    if _is_copy(overlay := overlay_crop(b, a)):
        return AlignedPair(second, first, overlay, is_page(a) and is_page(b))
    verdicts.put({key: np.zeros(0, np.float32)})
    return None


_verdicts = cache(ArrayCache)


@cached(LRUCache(10_000), key=lambda found: (found.outer.content, found.inner.content), lock=threading.Lock())
def differ_in_detail(found: AlignedPair) -> bool:
    """Two forms may differ in one figure, and two shots in a blink, which their sketches are too small to show."""
    try:
        images = [read_image(file.path, 2 * DETAIL_SIDE).image for file in (found.outer, found.inner)]
    except ImageError:  # it has just gone
        return True
    return has_changed_mark(images[0].convert("L"), images[1].convert("L"), found.overlay.box)


def is_enlargement(large: Listed, small: Listed) -> bool:
    """Whether a file has more pixels than another only because it was scaled up from it, or from a part of it."""
    found = match(small, large)
    if found is None or (found.is_crop and found.outer == large):
        return False
    try:
        images = [read_image(file.path).image.convert("L") for file in (large, small)]
    except ImageError:
        return False
    return unexplained_detail(images[0], images[1], found.overlay.box if found.is_crop else None) < ENLARGED


def _is_copy(overlay: Overlay) -> bool:
    least_cell = NEARLY_EQUAL_CELL if overlay.correlation >= NEARLY_EQUAL else thresholds().worst_cell
    return overlay.correlation >= thresholds().correlation and overlay.worst_cell >= least_cell
