"""Toy pictures for the models that read pixels: coloured blocks on grey."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from foveal.boxes import as_boxes
from foveal.data.rows import BoxRow, Object, Region, RegionRow
from foveal.scenes import Scene

from support.toy import Case, ToyFeatureStore

SIZE = (128, 96)
_FOLDER = tempfile.TemporaryDirectory()


def blocks(number):
    """A block on the left, and in two images of three a block of the other colour on the right."""
    if number == "empty":
        return []
    random = np.random.default_rng(number)
    found = []
    for colour, left in zip(random.permutation(["red", "blue"]).tolist(), (0, 64), strict=True):
        x, y, width, height = random.integers((2, 4, 36, 36), (12, 40, 50, 50)).tolist()
        found.append((colour, (left + x, y, left + x + width, y + height)))
    return found[: 1 + (number % 3 > 0)]


@cache
def picture(number):
    image = Image.new("RGB", SIZE, "grey")
    for colour, (x1, y1, x2, y2) in blocks(number):
        ImageDraw.Draw(image).rectangle((x1, y1, x2 - 1, y2 - 1), colour)
    image.save(path := Path(_FOLDER.name) / f"{number}.png")
    return path


def box_rows(numbers):
    return [BoxRow(picture(n), tuple(Object(*block) for block in blocks(n))) for n in numbers]


def region_rows(numbers):
    return [RegionRow(picture(n), tuple(Region(f"a {c} block", box) for c, box in blocks(n))) for n in numbers]


class ProposingFeatureStore(ToyFeatureStore):
    """Its scenes hold each block a little off its place, and two boxes that miss."""

    def scene(self, image):
        if image.stem == "empty":
            return Scene.without_regions(SIZE, np.ones(2, np.float32))
        boxes = as_boxes([*(np.add(box, 3) for _, box in blocks(int(image.stem))), (0, 0, *SIZE), (50, 0, 70, 96)])
        blank = np.zeros((len(boxes), 2), np.float32)
        return Scene(SIZE, blank[0], boxes, (None,) * len(boxes), blank[:, 0], blank)


TINY = {
    "backbone": "tiny",
    "side": 64,
    "width": 16,
    "hidden_width": 32,
    "bins": 3,
    "language_width": 32,
    "largest_anchor": 32,
    "anchor_sizes": 2,
    "proposals": 16,
    "train_proposals": 16,
    "samples": 16,
    "min_count": 1,
}
_LONGER = {"train.epochs": 160, "validate_every": 160, "learning_rate": 0.005}
CASES = {
    "faster-rcnn": Case(box_rows, box_rows(["empty"])[0], TINY, overfit={"flip": False, **_LONGER}),
    "densecap": Case(region_rows, region_rows(["empty"])[0], TINY, overfit={"dropout": 0, **_LONGER}, perfect=80),
}
