"""Training examples for Faster R-CNN and DenseCap: images with their boxes, decoded on demand."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from foveal.boxes import Box, area, clip, from_unit, to_box, to_unit
from foveal.data.rows import Object
from foveal.nn.padding import Array
from foveal.perception.image import read_image
from foveal.perception.runtime.devices import cpu_streams
from foveal.perception.trained import square_pixels
from foveal.progress import track
from foveal.scenes import OnDemand

log = logging.getLogger("foveal")


class BoxBatch(NamedTuple, Generic[Array]):
    """B images of side S, N true boxes, R given proposals. Boxes are in pixels of the square."""

    inputs: Array  # B x S x S x 3 bytes, or B x H x W x D patches
    boxes: Array  # B x N x 4
    mask: Array  # B x N
    targets: Array  # B x N classes, or B x N x T tokens
    names: Sequence[Sequence[str]]  # for each image, its boxes' labels or phrases
    proposals: Array  # B x R x 4
    proposal_mask: Array  # B x R
    ignored: Sequence[Any]  # for each image, a list of its crowds and difficult `Object`s


def unpadded(boxes: Tensor, mask: Tensor) -> list[Tensor]:
    """B x N x 4 boxes as each image's own."""
    return [image_boxes[image_mask] for image_boxes, image_mask in zip(boxes, mask, strict=True)]


class AnnotatedImage(NamedTuple):
    """An image with its true boxes in pixels, and their labels or phrases."""

    image: Path
    boxes: Sequence[Box]
    names: Sequence[str]
    unit_proposals: ArrayLike = ()
    ignored: Sequence[Object] = ()


def box_examples(
    items: Sequence[AnnotatedImage],
    side: int,
    encode: Callable[[Sequence[str]], np.ndarray],
    patches: Callable[[Path], np.ndarray] | None = None,
) -> Sequence[BoxBatch[np.ndarray]]:
    """Every image is read once at the start, so that a bad one stops the run before it has cost anything.

    `patches` gives what the backbone reads in place of an image's pixels.
    """
    with ThreadPoolExecutor(cpu_streams()) as pool:
        reading = pool.map(lambda item: read_image(item.image, min_side=1).size_wh, items)
        sizes_wh = [size_wh for _, size_wh in zip(track(items, "Checking images"), reading, strict=True)]

    def in_square(boxes: ArrayLike, index: int) -> np.ndarray:
        return from_unit(clip(to_unit(boxes, sizes_wh[index]), (1, 1)), (side, side))

    square_boxes = [in_square(item.boxes, index) for index, item in enumerate(items)]
    outside = [item.image for item, boxes in zip(items, square_boxes, strict=True) if not area(boxes).all()]
    if outside:
        log.warning("%s: skipped: a box outside its image (in %d images)", outside[0], len(outside))

    def example(index: int) -> BoxBatch[np.ndarray]:
        item, kept = items[index], np.flatnonzero(area(square_boxes[index]))
        names = [item.names[number] for number in kept.tolist()]
        proposals = from_unit(item.unit_proposals, (side, side))
        return BoxBatch(
            inputs=patches(item.image) if patches else square_pixels(read_image(item.image, side).image, side),
            boxes=square_boxes[index][kept],
            mask=np.ones(len(kept), bool),
            targets=encode(names),
            names=names,
            proposals=proposals,
            proposal_mask=np.ones(len(proposals), bool),
            ignored=[replace(one, box=to_box(in_square(one.box, index)[0])) for one in item.ignored],
        )

    return OnDemand(range(len(items)), example)
