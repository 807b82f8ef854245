"""Photographs that scikit-image ships, and a few texts. They serve the demo, and calibrate int8 networks."""

from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from PIL import Image

from foveal.perception.image import read_image

PHOTOS = (
    "astronaut.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "hubble_deep_field.jpg",
    "motorcycle_left.png",
    "page.png",
    "rocket.jpg",
)
CALIBRATION_TEXTS = (
    "dog",
    "invoice",
    "wooden table",
    "a red car",
    "a plate of pasta",
    "two children playing football in a park",
    "sunset over the sea, with a sailing boat on the horizon",
    "a screenshot of a spreadsheet with 12 columns",
    "the woman on the left, who wears a striped shirt and holds an umbrella",
    "Which country is this building in?",
    "ein alter mann liest zeitung",
    "一只猫在沙发上",
)


def sample_photos() -> list[Path]:
    package = distribution("scikit-image")
    return [Path(str(package.locate_file(f"skimage/data/{name}"))) for name in PHOTOS]


def calibration_pixels(size_wh: tuple[int, int]) -> Iterator[np.ndarray]:
    """Each sample photo whole, and a part of it: 1 x H x W x 3 bytes each."""
    for path in sample_photos():
        image = read_image(path).image
        width, height = image.size
        for box in (None, (width // 4, height // 8, width * 7 // 8, height * 3 // 4)):
            yield np.asarray(image.resize(size_wh, Image.Resampling.BILINEAR, box))[None]
