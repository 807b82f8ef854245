"""What an export takes from a scene, and copies of images that any tool reads the way Foveal does."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from foveal.boxes import Box, Floats, as_boxes, clip, from_unit, grid_boxes, to_box
from foveal.perception.detector import CONFIDENT
from foveal.perception.image import read_image
from foveal.scenes import Scene
from foveal.store.looker import Looker
from foveal.tasks.search import Term

ALIKE = 0.015  # how far a further instance's cosine with the query may lie below the best region's
BLUR = 0.3  # in patches: how far each is widened before it is compared with a query
WARM = 0.62  # of the way from the worst patch's fit to the best
_SUFFIXES = {"JPEG": ".jpg", "PNG": ".png"}


class Instance(NamedTuple):
    box: Box
    label: str
    score: float
    vector: Floats


def detections(scene: Scene, min_score: float) -> list[Instance]:
    return [
        Instance(to_box(box), label, round(float(score), 4), vector)
        for box, label, score, vector in zip(scene.boxes, scene.labels, scene.scores, scene.features, strict=True)
        if label is not None and score >= min_score
    ]


def instances(looker: Looker, image: Path, term: Term, label: str, score: float, min_score: float) -> list[Instance]:
    """Every box of what a query names, in an image that matched it with `score`. There is at least one.

    A query that names a class gets its detections. Otherwise, if the best region is a detection, it is joined by
    those of its class that fit about as well, and if it is not, the boxes are drawn around the patches that fit.
    """
    scene = looker.scene(image)
    if term.class_index is not None and (named := [one for one in detections(scene, 0) if one.label == label]):
        return [one for one in named if one.score >= min_score] or [max(named, key=lambda one: one.score)]
    fits = scene.features @ term.region_vector + 0.01 * scene.scores
    order = np.argsort(-fits, kind="stable").tolist()
    if order and scene.scores[best := order[0]] >= CONFIDENT:
        alike = [at for at in order if fits[at] >= fits[best] - ALIKE and scene.scores[at] >= CONFIDENT]
        alike = [at for at in alike if scene.labels[at] == scene.labels[best]]
        boxes, vectors = scene.boxes[alike], scene.features[alike]
    else:
        grid = looker.grid(image)
        cells = clip(grid_boxes(grid.side) + as_boxes([-1, -1, 1, 1]) * BLUR / grid.side, (1, 1))
        unit_boxes = hot_spots((looker.pool(grid, cells) @ term.region_vector).reshape(grid.side, grid.side))
        boxes, vectors = from_unit(unit_boxes, scene.size_wh), looker.pool(grid, unit_boxes)
    return [Instance(to_box(box), label, score, vector) for box, vector in zip(boxes, vectors, strict=True)]


def hot_spots(heat: Floats) -> Floats:
    """Boxes, in fractions of a square map, around its connected warm areas, without the much smaller ones."""
    from scipy import ndimage

    heat = ndimage.zoom(heat - heat.min(), 4, order=1, grid_mode=True, mode="nearest")
    areas, count = ndimage.label(heat >= WARM * heat.max())
    masses = ndimage.sum_labels(heat, areas, range(1, count + 1))
    boxes = as_boxes([(xs.start, ys.start, xs.stop, ys.stop) for ys, xs in ndimage.find_objects(areas)])
    return boxes[masses >= masses.max() / 2] / len(heat)


def upright_copy(source: Path, stem: Path) -> Path:
    """Copy a plain JPEG or PNG as it is. Write any other image as upright 8-bit RGB, since tools differ over those.

    It is never a link: some trainers mend a file in place.
    """
    kind, plain = None, False
    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError), Image.open(source) as image:
        kind = image.format
        upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        plain = upright and image.mode in ("RGB", "L") and not image.has_transparency_data
    target = stem.with_name(stem.name + _SUFFIXES.get(kind or "", ".jpg"))
    if plain and kind in _SUFFIXES:
        shutil.copyfile(source, target)
    else:
        read_image(source).image.save(target, quality=95)
    return target
