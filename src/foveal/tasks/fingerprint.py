"""Recognising a picture after its file has been rewritten, so that people's work can stay with it."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from foveal.boxes import Box, from_unit, to_box, to_unit
from foveal.perception.image import read_image

SIDE = 32
SAME_PICTURE = 12  # the most that any value of two fingerprints may differ by, of 255


class Turn(NamedTuple):
    """A flip from top to bottom, if any, and then some quarter turns anticlockwise."""

    flipped: bool
    quarters: int

    def move(self, box: Box, old_wh: tuple[int, int], new_wh: tuple[int, int]) -> Box:
        x1, y1, x2, y2 = to_unit(box, old_wh)[0].tolist()
        if self.flipped:
            y1, y2 = 1 - y2, 1 - y1
        for _ in range(self.quarters):
            x1, y1, x2, y2 = y1, 1 - x2, y2, 1 - x1
        return to_box(from_unit((x1, y1, x2, y2), new_wh)[0])


def fingerprint(path: Path) -> tuple[bytes, tuple[int, int]]:
    """A tiny copy of the upright picture, and the picture's size."""
    picture = read_image(path, 16 * SIDE)
    return picture.image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes(), picture.size_wh


def turn_between(old: bytes, new: bytes) -> Turn | None:
    """What makes the old picture the new one, since the orientation tag is metadata too. None for another picture."""
    before, after = (np.frombuffer(data, np.uint8).reshape(SIDE, -1, 3).astype(int) for data in (old, new))
    gaps = {
        Turn(flipped, quarters): np.abs(after - np.rot90(before[::-1] if flipped else before, quarters)).max()
        for flipped, quarters in product((False, True), range(4))
    }
    nearest = min(gaps, key=gaps.__getitem__)
    return nearest if gaps[nearest] <= SAME_PICTURE else None
