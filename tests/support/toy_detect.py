"""Toy pictures for the models that read pixels: coloured blocks on grey."""

import tempfile
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image, ImageDraw

from foveal.boxes import as_boxes
from foveal.data.rows import BoxRow, Object, Region, RegionRow
from foveal.perception import dino
from foveal.perception.image import read_image
from foveal.scenes import Scene
from foveal.store.features import LazyImage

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


class ColourPatches:
    """Stands in for DINOv2. A patch's state is a fixed function of its mean colour."""

    _MIXING = np.random.default_rng(0).normal(size=(3, dino.WIDTH))

    def encode(self, image, view, streams=1):
        rows, columns = view.grid_hw
        colours = view.pixels(image).reshape(rows, dino.PATCH, columns, dino.PATCH, 3).mean(axis=(1, 3)) / 255
        return np.sin(colours @ self._MIXING).astype(np.float32)


class PatchFeatureStore(ProposingFeatureStore):
    def __init__(self):
        arrays = {}
        self.cache = SimpleNamespace(get=arrays.get, put=arrays.update)
        self.extractor = SimpleNamespace(dino=ColourPatches())

    def lazy_image(self, image):
        return LazyImage(bytes(image), partial(read_image, image), file=image)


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
TINY_FEW_SHOT = {"width": 16, "coarsest": 8, "finest": 11, "min_chips": 16, "chips_per_image": 1}
CASES = {
    "few-shot": Case(
        box_rows,
        box_rows(["empty"])[0],
        TINY_FEW_SHOT,
        PatchFeatureStore(),
        overfit={"train.epochs": 1, "min_chips": 640},
        exempt={"test_what_lies_in_padding_changes_nothing": "all chips have one size"},
    ),
    "faster-rcnn": Case(box_rows, box_rows(["empty"])[0], TINY, overfit={"flip": False, **_LONGER}),
    "densecap": Case(region_rows, region_rows(["empty"])[0], TINY, overfit={"dropout": 0, **_LONGER}, perfect=80),
}
