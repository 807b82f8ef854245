"""People's reviews as labels: in place of a model's boxes, and as rows to train on."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from foveal.boxes import Box, iou
from foveal.data.rows import BoxRow, Object, PartialBoxRow
from foveal.errors import InputError
from foveal.store.database import file_key
from foveal.store.reviews import Annotations, Review
from foveal.tasks.review.folder import folder_annotations, report_missing

log = logging.getLogger("foveal")

MATCH_IOU = 0.5  # an accepted box takes the place of the one of its label that it overlaps most, from this on
SAME_IOU = 0.7  # a verdict holds for every box of its label that overlaps so much
RELABELLED_IOU = 0.9  # and for a box of another label that is nearly the one that was put to the person


def reviewed_images(folder: Path) -> dict[Path, Annotations]:
    """The images under a folder that have a verdict or a mark of completeness."""
    found = folder_annotations(folder, sidecars=False)
    report_missing(list(filter(_is_reviewed, found.missing)), "reviews")
    return {image.path: image for image in found.images if _is_reviewed(image)}


def unreviewed(labels: Sequence[str], boxes: Sequence[Box], image: Annotations) -> list[int]:
    """The indices of a model's boxes that stay beside the accepted ones, since nobody has spoken of them."""
    folded = np.array([label.casefold() for label in labels], object)
    stays = np.array([not image.is_complete(label) for label in labels], bool)
    for review in image.reviews if labels else ():
        as_proposed, as_left = iou([review.proposed, review.box], boxes)
        overlaps = np.maximum(as_proposed, as_left) * (folded == review.label.casefold())
        stays &= overlaps < SAME_IOU
        if review.verdict == "accepted":
            stays &= as_proposed < RELABELLED_IOU
            stays[overlaps.argmax()] &= overlaps.max() < MATCH_IOU
    return np.flatnonzero(stays).tolist()


def corrected_rows(rows: Sequence[BoxRow], images: dict[Path, Annotations]) -> list[BoxRow]:
    """The rows of a label file, with the reviews of their images applied and spelt as the file spells its labels."""
    spellings = {item.label.casefold(): item.label for row in rows for item in row.objects}
    corrected = []
    for row in rows:
        if image := images.get(Path(file_key(row.image))):
            kept = unreviewed([item.label for item in row.objects], [item.box for item in row.objects], image)
            row = replace(row, objects=(*_objects(image.accepted, spellings), *(row.objects[index] for index in kept)))
        corrected.append(row)
    return corrected


def with_reviewed_rows(rows: Sequence[BoxRow], images: dict[Path, Annotations], partial: bool) -> list[BoxRow]:
    """The rows, and one for each further image that is reviewed. Unless `partial`, only for the complete ones."""
    spellings = {review.label.casefold(): review.label for image in images.values() for review in image.accepted}
    spellings |= {item.label.casefold(): item.label for row in rows for item in row.objects}
    if not spellings:
        raise InputError("no box has been accepted yet, so there is no class to learn")
    listed, added = {Path(file_key(row.image)) for row in rows}, list[BoxRow]()
    for path, image in images.items():
        if path in listed:
            continue
        accepted = _objects(image.accepted, spellings)
        rejected = _objects([review for review in image.rejected if review.label.casefold() in spellings], spellings)
        complete = tuple(label for label in spellings.values() if image.is_complete(label))
        if len(complete) == len(spellings) or (partial and (accepted or rejected or complete)):
            added.append(PartialBoxRow(path, accepted, rejected=rejected, complete_labels=complete))
    if not rows and not any(row.objects for row in added):
        raise InputError(
            "this model learns only from images that are marked as complete, and none of those has a box; "
            "mark some, or train few-shot"
        )
    if left_out := len(images.keys() - listed) - len(added):
        log.info("Reviewed images that are left out, since they are not marked as complete: %d.", left_out)
    return [*rows, *added]


def _is_reviewed(image: Annotations) -> bool:
    return bool(image.reviews or image.complete or image.complete_labels)


def _objects(reviews: Sequence[Review], spellings: dict[str, str]) -> tuple[Object, ...]:
    named = (Object(spellings.get(review.label.casefold(), review.label), review.box) for review in reviews)
    return tuple(dict.fromkeys(named))
