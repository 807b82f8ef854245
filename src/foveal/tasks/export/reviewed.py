"""People's reviews in a plain export: their boxes take the place of the detector's."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from foveal.boxes import Box
from foveal.store.closer_look import CloserLook
from foveal.tasks.detect.base import Detector, masks_of
from foveal.tasks.detect.detection import Detection, Mask
from foveal.tasks.review.apply import reviewed_images, unreviewed
from foveal.tasks.review.folder import respelt


class Exported(NamedTuple):
    label: str
    box: Box
    score: float | None  # None for a box that a person has accepted
    mask: Mask | None


class Corrections:
    """The reviews of a folder, under the labels of one export. `labels` are the detector's for `names`, if any."""

    def __init__(self, folder: Path, detector: Detector, names: Sequence[str], labels: Sequence[str] | None) -> None:
        self._detector, self._images = detector, reviewed_images(folder)
        self._spellings = {label.casefold(): label for label in labels or detector.classes}
        self._spellings |= {name.casefold(): label for name in names if (label := detector.label(name))}
        if labels is None:
            for review in (review for image in self._images.values() for review in image.accepted):
                self._spellings.setdefault(review.label.casefold(), review.label)
        self.classes = list(dict.fromkeys(self._spellings.values()))
        self.paths = {os.fspath(path) for path in self._images if self._accepted(path)}  # that have a box to export

    def applied(self, path: Path, detections: Sequence[Detection], masks: bool) -> list[Exported]:
        """The image's accepted boxes, and then those of the detector's that nobody has spoken of."""
        accepted = self._accepted(path)
        outlines: Sequence[Mask | None] = [None] * len(accepted)
        if masks and accepted:
            outlines = masks_of(CloserLook(self._detector.feature_store, path), [box for _, box in accepted])
        return [
            *(Exported(label, box, None, mask) for (label, box), mask in zip(accepted, outlines, strict=True)),
            *(Exported(one.label, one.box, one.score, one.mask) for one in self._unreviewed(path, detections)),
        ]

    def _accepted(self, path: Path) -> list[tuple[str, Box]]:
        reviews = self._images[path].accepted if path in self._images else ()
        spelt = ((self._spellings.get(review.label.casefold()), review.box) for review in reviews)
        return list(dict.fromkeys((label, box) for label, box in spelt if label))

    def _unreviewed(self, path: Path, detections: Sequence[Detection]) -> Sequence[Detection]:
        if path not in self._images:
            return detections
        image = respelt(self._images[path], self._spellings)
        kept = unreviewed([one.label for one in detections], [one.box for one in detections], image)
        return [detections[index] for index in kept]
