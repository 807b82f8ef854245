"""What an export takes from a scene, and copies of images that any tool reads the way Foveal does."""

import contextlib
import io
import logging
import os
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveal.boxes import Box, Floats, as_boxes, clip, from_unit, grid_boxes, suppress, to_boxes
from foveal.data.headers import UNREADABLE, exif_orientation, open_header
from foveal.data.strip import without_metadata
from foveal.errors import ImageError
from foveal.perception.detector import CONFIDENT
from foveal.perception.image import file_status, read_file, read_image
from foveal.scenes import Scene
from foveal.store.captions import CaptionTables
from foveal.store.database import Listed
from foveal.store.features import FeatureStore
from foveal.store.records import Stamp
from foveal.store.words import WordIndex
from foveal.tasks.review.folder import folder_annotations
from foveal.tasks.search.scoring import Term
from foveal.tasks.words import update_words

log = logging.getLogger("foveal")

PAGE = 256  # files whose scenes are in memory at once
SAME_THING = 0.5  # the IoU above which two boxes of a class are one label; a scene keeps closer ones, for grounding
ALIKE = 0.015  # how far a further instance's cosine with the query may lie below the best region's
BLUR = 0.3  # in patches: how far each is widened before it is compared with a query
WARM = 0.62  # of the way from the worst patch's fit to the best
REDUCED_SIDE = 2048
_SUFFIXES = {"JPEG": ".jpg", "PNG": ".png"}


class Selection:
    """A folder's indexed files, or `only` some of them, in order of path. Making it gives them all current regions."""

    def __init__(self, feature_store: FeatureStore, folder: Path, only: Container[str] | None) -> None:
        self._feature_store, self._folder, self._only = feature_store, folder, only
        self._left_out: set[str] = set()
        self.count, stale = 0, []
        for file in self.files():
            try:
                if Stamp.of(file_status(file.path)) != file.stamp or file.quick:
                    stale.append(file.path)
                self.count += 1
            except ImageError:
                self._left_out.add(file.path)
        for record in feature_store.precompute(stale):
            if record.error:
                log.warning("not exported: %s: %s", record.path, record.error)
                self._left_out.add(record.path)
                self.count -= 1

    def pages(self) -> Iterator[list[Listed]]:
        store, pipeline, after = self._feature_store.store, self._feature_store.pipeline, None
        while page := store.listing(self._folder, pipeline, after=after, limit=PAGE):
            after = page[-1].path
            yield [
                file
                for file in page
                if file.scene_id and not file.missing and file.path not in self._left_out
                if self._only is None or file.path in self._only
            ]

    def files(self) -> Iterator[Listed]:
        return (file for page in self.pages() for file in page)


class StoredCaptions:
    """For the files under a folder: people's edits, or else the captions in their metadata, or else a captioner's."""

    def __init__(self, feature_store: FeatureStore, folder: Path, captioner: str | None) -> None:
        self._tables, self._captioner = CaptionTables(feature_store.store), captioner
        images = folder_annotations(folder).images
        self._edited = {os.fspath(image.path): image.caption for image in images if image.caption}
        update_words(feature_store.store, folder)
        self._words = WordIndex(feature_store.store)

    def of(self, files: list[Listed]) -> dict[str, str]:
        """By path, for the files that have one."""
        contents = {file.path: file.content for file in files if file.content}
        stored = self._tables.captions(list(contents.values()), self._captioner) if self._captioner else {}
        texts = {path: stored[content][0] for path, content in contents.items() if content in stored}
        for path, words in self._words.words_of(list(contents)).items():
            if written := next((text.text for text in words.texts if text.source == "caption"), None):
                texts[path] = written
        return texts | {path: self._edited[path] for path in contents if path in self._edited}


class Instance(NamedTuple):
    box: Box
    label: str
    score: float
    vector: Floats


def detections(scene: Scene, min_score: float) -> list[Instance]:
    labels, scores = scene.labels, scene.scores.tolist()
    places = _distinct(scene, [at for at in (scene.scores >= min_score).nonzero()[0].tolist() if labels[at]])
    return [
        Instance(box, labels[at] or "", round(scores[at], 4), scene.features[at])
        for at, box in zip(places, to_boxes(scene.boxes[places]), strict=True)
    ]


def _distinct(scene: Scene, places: list[int]) -> list[int]:
    """Of detections given best first, those that are not a further box on the same thing."""
    labels = [scene.labels[at] for at in places]
    if len(set(labels)) == len(labels):
        return places
    return [places[at] for at in suppress(scene.boxes[places], SAME_THING, list(map(labels.index, labels)))]


def instances(
    feature_store: FeatureStore, image: Path, scene: Scene, term: Term, label: str, score: float, min_score: float
) -> list[Instance]:
    """Every box of what a query names, in an image that matched it with `score`. There is at least one.

    A query that names a class gets its detections. Otherwise, if the best region is a detection, it is joined by
    those of its class that fit about as well, and if it is not, the boxes are drawn around the patches that fit.
    """
    if term.class_index is not None and (named := [one for one in detections(scene, 0) if one.label == label]):
        return [one for one in named if one.score >= min_score] or [max(named, key=lambda one: one.score)]
    fits = scene.features @ term.region_vector + 0.01 * scene.scores
    order = np.argsort(-fits, kind="stable").tolist()
    if order and scene.scores[best := order[0]] >= CONFIDENT:
        alike = [at for at in order if fits[at] >= fits[best] - ALIKE and scene.scores[at] >= CONFIDENT]
        alike = _distinct(scene, [at for at in alike if scene.labels[at] == scene.labels[best]])
        boxes, vectors = scene.boxes[alike], scene.features[alike]
    else:
        grid = feature_store.grid(image)
        cells = clip(grid_boxes(grid.side) + as_boxes([-1, -1, 1, 1]) * BLUR / grid.side, (1, 1))
        unit_boxes = hot_spots((feature_store.pool(grid, cells) @ term.region_vector).reshape(grid.side, grid.side))
        boxes, vectors = from_unit(unit_boxes, scene.size_wh), feature_store.pool(grid, unit_boxes)
    return [Instance(box, label, score, vector) for box, vector in zip(to_boxes(boxes), vectors, strict=True)]


def hot_spots(heat: Floats) -> Floats:
    """Boxes, in fractions of a square map, around its connected warm areas, without the much smaller ones."""
    from scipy import ndimage

    heat = ndimage.zoom(heat - heat.min(), 4, order=1, grid_mode=True, mode="nearest")
    areas, count = ndimage.label(heat >= WARM * heat.max())
    masses = ndimage.sum_labels(heat, areas, range(1, count + 1))
    boxes = as_boxes([(xs.start, ys.start, xs.stop, ys.stop) for ys, xs in ndimage.find_objects(areas)])
    return boxes[masses >= masses.max() / 2] / len(heat)


def upright_copy(source: Path, stem: Path) -> Path:
    """Copy an image without its metadata, which may tell of a place or a person.

    A plain JPEG or PNG keeps its encoded pixels. Any other is written as upright 8-bit RGB, since tools differ over
    those. It is never a link: some trainers mend a file in place.
    """
    encoded, kind, bare = read_file(source), None, None
    with contextlib.suppress(*UNREADABLE), open_header(io.BytesIO(encoded.data)) as image:
        kind = image.format
        if kind in _SUFFIXES and image.mode in ("RGB", "L") and not image.has_transparency_data:
            image.getexif()  # a PNG's may follow its pixels
            if exif_orientation(image) == 1 and not encoded.turns:
                bare = without_metadata(encoded.data)
    target = stem.with_name(stem.name + _SUFFIXES.get(kind or "", ".jpg"))
    if bare:
        target.write_bytes(bare)
        return target
    try:
        picture = read_image(encoded)
    except ImageError:  # a JPEG may be too large to decode whole; YOLO's fractions hold for a reduced copy too
        picture = read_image(encoded, REDUCED_SIDE)
    picture.image.info.clear()
    picture.image.save(target, quality=95)
    return target
