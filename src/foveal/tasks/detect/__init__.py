"""Boxes for every instance of a thing, in an image or a folder."""

import logging
import os
from collections.abc import Iterator, Sequence

from foveal.disk import StrPath, user_path
from foveal.errors import InputError, check_min_score
from foveal.perception.image import ImageSource
from foveal.tasks.arguments import check_image
from foveal.tasks.detect.detection import Detection
from foveal.tasks.detect.detectors import check_names, detector_for, indexed_pipeline, labels_for
from foveal.tasks.detect.folder import FolderDetector
from foveal.tasks.draw import PALETTE, Mark, check_drawing, draw_boxes, save_drawing
from foveal.tasks.indexed_folder import IndexedFolder

log = logging.getLogger("foveal")


def detect(
    source: ImageSource,
    what: str | Sequence[str] = (),
    *,
    model: StrPath | None = None,
    min_score: float | None = None,
    masks: bool = True,
    draw: StrPath | None = None,
    device: str | None = None,
) -> list[Detection]:
    """Every instance of the things named, in an image or under a folder, best first.

    With nothing named, it finds the detector's own classes. `model` is a trained run or a transformers zero-shot
    detector. `min_score=0` gives the best boxes however weak. `draw` is a picture to write, if anything is found.
    """
    found = detect_each(source, what, model=model, min_score=min_score, masks=masks, draw=draw, device=device)
    return sorted(found, key=lambda detection: -detection.score)


def detect_each(
    source: ImageSource,
    what: str | Sequence[str] = (),
    *,
    model: StrPath | None = None,
    min_score: float | None = None,
    masks: bool = True,
    draw: StrPath | None = None,
    device: str | None = None,
) -> Iterator[Detection]:
    """As `detect`, but a folder's detections come image by image, as they are found."""
    names = check_names(what)
    check_min_score(min_score or 0)
    if isinstance(source, str | os.PathLike) and os.path.isdir(user_path(source)):
        if draw is not None:
            raise InputError(f"{source} is a folder, and only one image can be drawn")
        yield from _in_folder(source, names, model, min_score, masks, device)
        return

    image = check_image(source)
    if draw is not None:
        check_drawing(draw, image)
    detector = detector_for(model, device, indexed_pipeline(image))
    found = detector.detect(image, labels_for(detector, names), min_score, masks)
    if found and draw is not None:
        _draw(image, found, draw)
    yield from found


def _in_folder(
    folder: StrPath,
    names: Sequence[str],
    model: StrPath | None,
    min_score: float | None,
    masks: bool,
    device: str | None,
) -> Iterator[Detection]:
    library = IndexedFolder(folder, device=device)
    detector = detector_for(model, device, indexed_pipeline(library.folder))
    labels = labels_for(detector, names)
    for failure in library.refresh().failed:
        log.warning("skipped %s: %s", failure.path, failure.cause)
    for detected in FolderDetector(library, detector, labels, min_score).detect(masks):
        yield from detected.detections


def _draw(image: ImageSource, found: Sequence[Detection], out: StrPath) -> None:
    labels = list(dict.fromkeys(detection.label for detection in found))
    marks = [
        Mark(
            detection.box,
            f"{detection.score:.2f} {detection.label}",
            PALETTE[labels.index(detection.label) % len(PALETTE)],
            detection.mask.polygons if detection.mask else (),
        )
        for detection in found
    ]
    save_drawing(draw_boxes(image, marks), out)
