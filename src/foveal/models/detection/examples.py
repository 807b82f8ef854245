"""Training examples for the models that read pixels: images with their boxes, decoded on demand."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from foveal.boxes import Box, area, clip, from_unit, to_unit
from foveal.perception.image import read_image
from foveal.perception.runtime.devices import cpu_streams
from foveal.perception.trained import square_pixels
from foveal.progress import track
from foveal.scenes import OnDemand

log = logging.getLogger("foveal")


class BoxBatch(NamedTuple):
    """B images of side S, N true boxes, R given proposals. Boxes are in pixels of the square."""

    pixels: Tensor  # B x S x S x 3 bytes
    boxes: Tensor  # B x N x 4
    mask: Tensor  # B x N
    targets: Tensor  # B x N classes, or B x N x T tokens
    names: Any  # for each image, its boxes' labels or phrases
    proposals: Tensor  # B x R x 4
    proposal_mask: Tensor  # B x R

    def truths(self) -> list[Tensor]:
        return [boxes[mask] for boxes, mask in zip(self.boxes, self.mask, strict=True)]

    def given(self) -> list[Tensor]:
        return [boxes[mask] for boxes, mask in zip(self.proposals, self.proposal_mask, strict=True)]


class Annotated(NamedTuple):
    image: Path
    boxes: Sequence[Box]
    names: Sequence[str]
    unit_proposals: Any = ()


def box_examples(
    items: Sequence[Annotated], side: int, encode: Callable[[Sequence[str]], np.ndarray]
) -> Sequence[BoxBatch]:
    """Every image is read once at the start, so that a bad one stops the run before it has cost anything."""
    with ThreadPoolExecutor(cpu_streams()) as pool:
        sizes = pool.map(lambda item: read_image(item.image, min_side=1).size_wh, items)
        squared = [
            from_unit(clip(to_unit(item.boxes, size_wh), (1, 1)), (side, side))
            for item, size_wh in zip(track(items, "Checking images"), sizes, strict=True)
        ]
    if outside := [item.image for item, boxes in zip(items, squared, strict=True) if not area(boxes).all()]:
        log.warning("%s: skipped: a box outside its image (in %d images)", outside[0], len(outside))

    def example(index: int) -> BoxBatch:
        item, kept = items[index], np.flatnonzero(area(squared[index]))
        names = [item.names[place] for place in kept.tolist()]
        proposals = from_unit(item.unit_proposals, (side, side))
        fields: tuple[Any, ...] = (
            square_pixels(read_image(item.image, side).image, side),
            squared[index][kept],
            np.ones(len(kept), bool),
            encode(names),
            names,
            proposals,
            np.ones(len(proposals), bool),
        )
        return BoxBatch(*fields)

    return OnDemand(range(len(items)), example)
