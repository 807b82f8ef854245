"""DINOv2's patch states (Oquab et al. 2023). They follow the outlines of things far better than SigLIP's do."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from foveal.boxes import Box, Floats, from_unit
from foveal.perception.hub import fetch
from foveal.perception.runtime import Graph, Network

NAME = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
PATCH = 14  # pixels
WIDTH = 384


@dataclass(frozen=True)
class View:
    """The part of an image that an encoder is shown, squeezed to a grid of patches."""

    unit_box: Box = (0.0, 0.0, 1.0, 1.0)  # as fractions of the image
    flip: bool = False  # mirrored from left to right, after it is cut out
    grid_hw: tuple[int, int] = (32, 32)  # rows and columns of patches

    def pixels(self, image: Image.Image) -> np.ndarray:
        [box] = from_unit(np.array([self.unit_box]), image.size).tolist()
        rows, columns = self.grid_hw
        pixels = np.asarray(image.resize((columns * PATCH, rows * PATCH), Image.Resampling.BICUBIC, tuple(box)))
        return np.ascontiguousarray(pixels[:, ::-1]) if self.flip else pixels

    @property
    def min_side(self) -> int:
        """How far the image may be reduced while it is decoded."""
        x1, y1, x2, y2 = self.unit_box
        return round(PATCH * max(self.grid_hw[0] / (y2 - y1), self.grid_hw[1] / (x2 - x1)))


WHOLE = View()


class Dino:
    def __init__(self, device: str) -> None:
        self.network = Network(
            Graph("patch encoder", "foveal.perception.dino_network:build", (fetch(NAME, REVISION),), "int8"), device
        )

    def encode(self, image: Image.Image, view: View = WHOLE, streams: int = 1) -> Floats:
        """The final patch states, rows x columns x WIDTH."""
        [states] = self.network(view.pixels(image)[None], streams=streams)
        return states.reshape(*view.grid_hw, WIDTH)


get_dino = cache(Dino)  # one for each device
