"""SigLIP's image side: whole-image vectors, patch grids, and region vectors pooled from a grid."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from foveal.boxes import Floats, as_boxes, grid_boxes
from foveal.errors import ModelError
from foveal.perception.batched import Array, asarray_like, intersections
from foveal.perception.hub import Checkpoint
from foveal.perception.runtime import Graph, Network
from foveal.scenes import Grid, l2_normalise

BUILDERS = "foveal.perception.networks:"


def siglip_config(checkpoint: Checkpoint) -> dict:
    config = checkpoint.read_json("config.json")
    if (kind := config.get("model_type")) != "siglip":
        what = f"a {kind}" if kind else "not a transformers model"
        raise ModelError(f"the encoder must be a fixed-resolution SigLIP checkpoint; {checkpoint.name} is {what}")
    return config


class ImageEncoder:
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        config = siglip_config(checkpoint).get("vision_config", {})
        self.side: int = config.get("image_size", 224)
        self.width: int = config.get("hidden_size", 768)
        self.resample = Image.Resampling(checkpoint.read_json("preprocessor_config.json").get("resample", 2))
        self.tower = Network(Graph("image encoder", BUILDERS + "image_tower", (checkpoint,), "int8"), device)
        self.head = Network(Graph("region head", BUILDERS + "region_head", (checkpoint,), "int8-weights"), device)

    def pixels(self, image: Image.Image, unit_box: Sequence[float] | Floats = (0, 0, 1, 1)) -> np.ndarray:
        """The image, or a part of it, squeezed to the encoder's square: nothing is cropped away."""
        x1, y1, x2, y2 = np.clip(unit_box, 0, 1).tolist()
        box = (x1 * image.width, y1 * image.height, x2 * image.width, y2 * image.height)
        return np.asarray(image.resize((self.side, self.side), self.resample, box))

    def encode(self, pixels: Sequence[np.ndarray], streams: int = 1) -> list[tuple[Floats, Grid]]:
        vectors, early, last = self.tower(np.stack(pixels), streams=streams)
        return list(zip(l2_normalise(vectors), map(Grid, early, last), strict=True))

    def pool(self, grid: Grid, unit_boxes: Floats) -> Floats:
        """A unit vector for each box, from the patch states under it, weighted by overlap."""
        boxes = as_boxes(unit_boxes)[None]
        return self.pool_batch(grid.last[None], boxes, np.ones(boxes.shape[:2], bool))

    def pool_batch(self, patches: Array, unit_boxes: Array, mask: Array, streams: int = 1) -> Floats:
        """The same for B x P x D states and B x R x 4 boxes on any device. Gives a row for each true in the mask."""
        shared = intersections(unit_boxes, asarray_like(patches, grid_boxes(math.isqrt(patches.shape[1]))[None]))
        means = (shared / shared.sum(axis=2, keepdims=True).clip(min=1e-12) @ patches)[mask]
        return l2_normalise(self.head(means, streams=streams)[0]) if len(means) else np.zeros(means.shape, np.float32)
