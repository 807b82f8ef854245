"""Recognising a picture after its file has been rewritten, so that people's work can stay with it."""

import io
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from foveal.boxes import Box, from_unit, to_box, to_unit
from foveal.perception.image import read_image

THUMBNAIL_SIDE, DETAIL_SIDE = 32, 256
DETAIL_STEP = 4  # grey levels; coarser steps take less room
# The most that any value may differ by, of 255, between two files of one picture. Saving a JPEG again stays within it.
THUMBNAIL_TOLERANCE, DETAIL_TOLERANCE = 12, 16
ROUNDING = 1  # all that a turn does to a thumbnail
LEAST_CONTRAST = 0.4  # of a picture's, after a change of tones
TONE_SLACK = 1.5  # times the mean change of tone is added to a tolerance, since colours clip and shift unevenly


class Turn(NamedTuple):
    """A flip from top to bottom, if any, and then some quarter turns anticlockwise."""

    flipped: bool = False
    quarters: int = 0

    def move(self, box: Box, old_wh: tuple[int, int], new_wh: tuple[int, int]) -> Box:
        x1, y1, x2, y2 = to_unit(box, old_wh)[0].tolist()
        if self.flipped:
            y1, y2 = 1 - y2, 1 - y1
        for _ in range(self.quarters):
            x1, y1, x2, y2 = y1, 1 - x2, y2, 1 - x1
        return to_box(from_unit((x1, y1, x2, y2), new_wh)[0])

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        return np.rot90(pixels[::-1] if self.flipped else pixels, self.quarters)


class Fingerprint(NamedTuple):
    """Small copies of an upright picture. A store of format 3 has neither the detail nor, for a caption, the size."""

    width: int
    height: int
    thumbnail: bytes  # raw RGB
    detail: bytes | None  # a grey PNG, fine enough to tell apart two forms that differ in a word

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.width, self.height


def fingerprint(path: Path) -> Fingerprint:
    picture = read_image(path, 2 * DETAIL_SIDE)
    thumbnail = picture.image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
    side = min(DETAIL_SIDE, -(-min(picture.size_wh) // 2))  # at least halved, which averages out JPEG's noise
    grey, detail = picture.image.convert("L").resize((side, side), Image.Resampling.BILINEAR), io.BytesIO()
    grey.point(lambda level: level - level % DETAIL_STEP).save(detail, "PNG")
    return Fingerprint(*picture.size_wh, thumbnail.tobytes(), detail.getvalue())


def turn_between(old: Fingerprint, new: Fingerprint) -> Turn | None:
    """What makes the old picture the new one, since the orientation tag is metadata too. None for another picture.

    The picture may also have become lighter or darker, since everything is then still where it was.
    """
    if len(old.thumbnail) != len(new.thumbnail):
        return None
    before, after = (np.frombuffer(each.thumbnail, np.uint8).reshape(THUMBNAIL_SIDE, -1, 3) for each in (old, new))
    turns = list(map(Turn._make, product((False, True), range(4))))
    if old.detail is None or new.detail is None:  # a thumbnail alone is trusted only if no pixel has changed
        return next(iter(_fitting(turns, before, after, ROUNDING)), None)
    for fitting in (_fitting, _fitting_in_other_tones):
        near = fitting(turns, before, after, THUMBNAIL_TOLERANCE)
        if near and (same := fitting(near, *_at_one_size(old.detail, new.detail), DETAIL_TOLERANCE)):
            return same[0]
    return None


def same_pixels(old: Fingerprint, new: Fingerprint) -> bool:
    return old.thumbnail == new.thumbnail and (old.detail is None or turn_between(old, new) == Turn())


def _fitting(turns: Sequence[Turn], before: np.ndarray, after: np.ndarray, tolerance: float) -> list[Turn]:
    """The turns after which no value differs by more than the tolerance, best first."""
    gaps = {turn: np.abs(turn.apply(before).astype(float) - after).max() for turn in turns}
    return sorted((turn for turn in turns if gaps[turn] <= tolerance), key=gaps.__getitem__)


def _fitting_in_other_tones(turns: Sequence[Turn], before: np.ndarray, after: np.ndarray, tolerance: int) -> list[Turn]:
    """The same, after the one tone curve that gives the old picture the new one's histogram."""
    if min(before.std(), after.std()) <= LEAST_CONTRAST * max(before.std(), after.std()):
        return []  # some curve makes any picture blank
    _, inverse, counts = np.unique(before, return_inverse=True, return_counts=True)
    curve = np.sort(after, axis=None)[np.cumsum(counts) - (counts + 1) // 2]
    toned = curve[inverse].astype(float)
    return _fitting(turns, toned, after, tolerance + TONE_SLACK * np.abs(toned - before).mean())


def _at_one_size(*details: bytes) -> tuple[np.ndarray, np.ndarray]:
    images = [Image.open(io.BytesIO(detail)) for detail in details]
    size = min(image.size for image in images)
    old, new = (np.asarray(image.resize(size, Image.Resampling.BILINEAR)) for image in images)
    return old, new
