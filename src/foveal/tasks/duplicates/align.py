"""Whether one picture is a copy of another, by laying it over the other and comparing their edges.

The encoder finds two frames of a burst, or two pages of a letter, as alike as two copies. Their pixels differ.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import fft, ndimage

from foveal.boxes import Floats

SIDE = 256  # of the grey copies that are compared
DETAIL_SIDE = 1024  # at which a blink, or one changed figure of a form, shows
COARSE_SIDE = 40  # at which every position is tried
SCALES = 0.935 ** np.arange(13)  # of a crop, from the largest that fits down to 45% of that
CELL = 12  # pixels a side
NOISE = 0.15  # of a picture's usual edge: fainter differences do not count
SETTLED = 0.1  # pixels: a step of alignment that is the last
HOPELESS = 0.4  # a correlation that refining will not turn into a match
LEAST_MARK, MARK_FACTOR = 2, 4  # a changed mark's squared difference passes this, plus so many times that of other ink
MARK_REACH = 0.1  # of the longer side: what is further from a mark is other ink
TILE, TILES = 96, 4  # an enlargement is judged by so many tiles a side, each of so many pixels
FILTERS = (Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)
DETAIL_BAND = (0.75, 1.15)  # the frequencies around the highest that the smaller picture can hold, which is 1
_WHOLE = np.array([0.0, 0.0, 1.0, 1.0])


class Overlay(NamedTuple):
    correlation: float  # of the edges, from -1 to 1
    worst_cell: float  # the same in the least alike cell, which is where something has moved or been rewritten
    box: Floats  # where the inner picture lies, in fractions of the outer one

    @property
    def area(self) -> float:
        return float((self.box[2:] - self.box[:2]).prod())


def sketch(image: Image.Image) -> Image.Image:
    grey = image.convert("L")
    return grey.resize(_size(grey, SIDE), Image.Resampling.BICUBIC)


def overlay_whole(outer: Image.Image, inner: Image.Image) -> Overlay:
    return _compare(outer, inner, _WHOLE)


def overlay_crop(outer: Image.Image, inner: Image.Image) -> Overlay:
    """The inner picture at the place and scale where it fits the outer one best."""
    box, correlation = _locate(outer, inner)
    if correlation < HOPELESS:
        return Overlay(correlation, -1, box)
    for side in (COARSE_SIDE, 3 * COARSE_SIDE):
        box = _refine(outer, inner, box, side)
    return _compare(outer, inner, box)


def is_page(sketched: Image.Image) -> bool:
    """Whether it is mostly plain, light paper."""
    pixels = np.asarray(sketched, np.float32)
    paper = np.percentile(pixels, 75)
    return bool(paper > 128 and (np.abs(pixels - paper) < 24).mean() > 0.5)


def has_changed_mark(outer: Image.Image, inner: Image.Image, box: Floats) -> bool:
    """Whether two grey pictures differ at one spot, far more than resizing and compression make their edges differ."""
    box = _refine(outer, inner, box, DETAIL_SIDE // 2)
    shorter = min(((box[2:] - box[:2]) * outer.size).max(), max(inner.size))
    size = _size(inner, min(DETAIL_SIDE, round(shorter / 2)))  # halving averages out JPEG's noise
    first, second = _edges(_pixels(outer, size, box)), _edges(_pixels(inner, size))
    differences = ndimage.uniform_filter((first - second) ** 2, 3)
    is_ink = np.abs(first) >= min(2, np.abs(first).max())
    y, x = np.unravel_index(differences.argmax(), differences.shape)
    reach = round(MARK_REACH * max(size))
    is_ink[max(0, y - reach) : y + reach, max(0, x - reach) : x + reach] = False  # or a large mark would hide itself
    usual = np.percentile(differences[is_ink], 99) if is_ink.any() else 0
    return bool(differences.max() > LEAST_MARK + MARK_FACTOR * usual)


def unexplained_detail(large: Image.Image, small: Image.Image, box: Floats | None) -> float:
    """The share of a grey picture's fine detail that scaling up a smaller one, or its `box`, does not give.

    It is near 0 for an enlargement. The reverse does not hold, since making a copy smaller loses detail.
    """
    if box is None:
        corners = _WHOLE * np.tile(small.size, 2)
    else:
        corners = (_refine(small, large, box, DETAIL_SIDE // 2) * np.tile(small.size, 2)).round()
    scale = (corners[2:] - corners[:2]) / large.size
    if scale.max() >= 1 or min(large.size) < TILE:
        return 1.0
    xs, ys = (np.linspace(0, side - TILE, TILES).round() for side in large.size)
    tiles = [np.array([x, y, x + TILE, y + TILE]) for x in xs for y in ys]
    boxes = [tuple(np.minimum(tile * np.tile(scale, 2) + np.tile(corners[:2], 2), small.size * 2)) for tile in tiles]
    frequencies = 2 * np.maximum(np.abs(fft.fftfreq(TILE))[:, None], fft.rfftfreq(TILE)) / scale.max()
    in_band = (frequencies > DETAIL_BAND[0]) & (frequencies <= DETAIL_BAND[1])

    def detail(images: list[Image.Image]) -> np.ndarray:
        pixels = np.array(images, np.float32)
        pixels -= pixels.mean(axis=(1, 2), keepdims=True)
        return fft.rfft2(pixels * np.outer(np.hanning(TILE), np.hanning(TILE)))[:, in_band].ravel()

    own = detail([large.crop(tuple(tile)) for tile in tiles])
    scaled_up = [detail([small.resize((TILE, TILE), kind, part) for part in boxes]) for kind in FILTERS]
    cosines = [np.vdot(own, other).real / (np.linalg.norm(own) * np.linalg.norm(other) + 1e-6) for other in scaled_up]
    return float(1 - max(cosines) ** 2)


def _locate(outer: Image.Image, inner: Image.Image) -> tuple[Floats, float]:
    """The box, in fractions of the outer picture, with the highest cross-correlation over positions and scales."""
    width, height = _size(outer, COARSE_SIDE)
    spectrum = fft.rfft2(_levelled(_pixels(outer, (width, height))))
    largest = min(width / inner.width, height / inner.height)
    small = inner.resize(_size(inner, 2 * COARSE_SIDE), Image.Resampling.BOX)
    best = _WHOLE, -1.0
    for scale in largest * SCALES:
        columns, rows = round(inner.width * scale), round(inner.height * scale)
        if min(columns, rows) < 8:
            break
        template = _levelled(_pixels(small, (columns, rows)))
        sums = fft.irfft2(spectrum * fft.rfft2(template, (height, width)).conj(), (height, width))
        sums = sums[: height - rows + 1, : width - columns + 1]
        y, x = divmod(int(sums.argmax()), sums.shape[1])
        correlation = float(sums[y, x] / (np.vdot(template, template) + 1e-6))
        if correlation > best[1]:
            best = np.array([x, y, x + columns, y + rows]) / (width, height, width, height), correlation
    return best


def _refine(outer: Image.Image, inner: Image.Image, box: Floats, side: int) -> Floats:
    """A few steps of Lucas and Kanade's alignment, on the box's four sides."""
    size = _size(inner, side)
    template = _levelled(_pixels(inner, size))
    dy, dx = np.gradient(template)
    u, v = np.linspace(0, 1, size[0]), np.linspace(0, 1, size[1])[:, None]
    jacobian = np.stack([dx * (1 - u), dy * (1 - v), dx * u, dy * v]).reshape(4, -1)
    solve = np.linalg.pinv(jacobian @ jacobian.T) @ jacobian
    for _ in range(4):
        step = solve @ (template - _levelled(_pixels(outer, size, box))).ravel()
        moved = (box + step * np.tile((box[2:] - box[:2]) / size, 2)).clip(0, 1)
        if (moved[2:] - moved[:2]).min() < 0.1:
            break
        box = moved
        if np.abs(step).max() < SETTLED:
            break
    return box


def _compare(outer: Image.Image, inner: Image.Image, box: Floats) -> Overlay:
    extent = box[2:] - box[:2]
    size = _size(inner, round((extent * outer.size).max()))  # neither picture is enlarged
    first, second = _edges(_pixels(outer, size, box)), _edges(_pixels(inner, size))
    shared, total = (ndimage.uniform_filter(values, CELL) for values in (2 * first * second, first**2 + second**2))
    cells = (shared + NOISE) / (total + NOISE)
    return Overlay(float((first * second).mean()), float(cells.min()), box)


def _size(image: Image.Image, side: int) -> tuple[int, int]:
    scale = min(1, side / max(image.size))
    return max(2, round(image.width * scale)), max(2, round(image.height * scale))


def _pixels(image: Image.Image, size: tuple[int, int], box: Floats = _WHOLE) -> Floats:
    x1, y1, x2, y2 = box * np.tile(image.size, 2)
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, (x1, y1, x2, y2)), np.float32)


def _edges(pixels: Floats) -> Floats:
    """The fine structure, with a variance of 1, which brightness and contrast do not change."""
    edges = pixels - ndimage.uniform_filter(pixels, 5)
    return edges / (edges.std() + 1e-3)


def _levelled(pixels: Floats) -> Floats:
    """Edges of about equal strength everywhere, so that no bright corner decides an alignment."""
    edges = pixels - ndimage.uniform_filter(pixels, 5)
    return edges / np.sqrt(ndimage.uniform_filter(edges**2, 7) + 4)
