"""An image's DINOv2 patches at several scales. Level N is a grid of about N x N patches, in the image's own shape."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from foveal.boxes import Floats
from foveal.perception.dino import PATCH, Dino, View
from foveal.perception.image import Picture

LEVELS = (8, 11, 16, 23, 32, 45, 64, 90, 128)  # each has twice the patches of the last
MAX_ASPECT = 4.0  # a longer image is squeezed
MAX_TILE = 40  # patches a side, since attention takes time with the square of their number
MARGIN = 2  # patches of context around a tile


class Look(Protocol):
    """An image, as a trained detector reads it."""

    @property
    def size_wh(self) -> tuple[int, int]: ...

    def picture(self, min_side: int) -> Picture: ...

    def patches(self, view: View) -> Floats: ...


@dataclass(frozen=True)
class UncachedLook:
    """A picture that is already decoded. Its patches are computed at each call, and not kept."""

    decoded: Picture
    dino: Dino
    streams: int = 1

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.decoded.size_wh

    def picture(self, min_side: int) -> Picture:
        return self.decoded

    def patches(self, view: View) -> Floats:
        return self.dino.encode(self.decoded.image, view, self.streams)


def levels_between(coarsest: int, finest: int) -> tuple[int, ...]:
    return tuple(level for level in LEVELS if min(coarsest, finest) <= level <= finest)


def grid_hw(size_wh: tuple[int, int], level: int) -> tuple[int, int]:
    stretch = math.sqrt(np.clip(size_wh[0] / size_wh[1], 1 / MAX_ASPECT, MAX_ASPECT))
    return round(level / stretch), round(level * stretch)


def min_side(level: int) -> int:
    """How far an image may be reduced while it is decoded."""
    return PATCH * level


def level_patches(look: Look, level: int) -> Floats:
    """Rows x columns x D. A fine level is joined from overlapping tiles."""
    rows, columns = grid_hw(look.size_wh, level)

    def tile(down: _Span, across: _Span) -> Floats:
        unit_box = across.start / columns, down.start / rows, across.stop / columns, down.stop / rows
        view = View(unit_box, grid_hw=(down.stop - down.start, across.stop - across.start))
        return look.patches(view)[down.kept, across.kept]

    strips = [np.concatenate([tile(down, across) for across in _spans(columns)], axis=1) for down in _spans(rows)]
    return np.concatenate(strips)


@dataclass(frozen=True)
class _Span:
    """A tile's patches along one axis."""

    start: int
    stop: int
    kept: slice  # counted from `start`; the others are its margins


def _spans(length: int) -> list[_Span]:
    edges = np.linspace(0, length, math.ceil(length / MAX_TILE) + 1).round().astype(int).tolist()
    spans = []
    for low, high in pairwise(edges):
        start, stop = max(low - MARGIN, 0), min(high + MARGIN, length)
        spans.append(_Span(start, stop, slice(low - start, high - start)))
    return spans
