"""What every task's scoring is given, and the steps that several share."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foveal.data.names import COCO_PREFIX
from foveal.data.read import DataSet
from foveal.data.rows import ImageRow, Row
from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.perception.trained import is_run
from foveal.training.run import IMAGES, Run, name_digest, read_image_digests, read_run

log = logging.getLogger("foveal")

Report = dict[str, Any]
LEFT_OUT = "rows left out as training images"


@dataclass(frozen=True)
class Request:
    """The arguments of `evaluate`. With `predictions` there is no `model` and no `save`."""

    data: StrPath
    model: StrPath | None
    images: StrPath | None
    split: str | None
    predictions: StrPath | None
    save: StrPath | None
    device: str | None
    limit: int | None  # on the number of rows
    given: frozenset[str]  # the options that were not left to their defaults

    def open(self) -> DataSet:
        return DataSet(self.data, self.images)

    def rows(self, kind: type[Row], opened: DataSet | None = None, *, labelled: bool = False) -> list[Row]:
        """Saving needs no labels, unless the task predicts from `labelled` rows. Saved predictions need no images."""
        labelled, need_images = labelled or self.save is None, self.predictions is None
        rows = (opened or self.open()).rows(kind, self.split, labelled=labelled, need_images=need_images)[: self.limit]
        if self.model is not None and is_run(self.model):
            _report_familiar(read_run(self.model), {row.image for row in rows})
        return rows

    def unscored(self, why: str) -> Report:
        """Where there is nothing to score: a note for the report if predictions are saved, and otherwise an error."""
        if self.save is None:
            raise InputError(f"{self.data}: {why}, so there is nothing to score")
        return {"note": "no row could be scored; the predictions were saved"}

    def seen_in_training(self, rows: Sequence[ImageRow], places: Sequence[int], listing: Path) -> set[int]:
        """Those of the places whose images shipped weights were trained on, by the COCO file names in `listing`."""
        digests = read_image_digests(listing)

        def is_listed(image: Path) -> bool:
            number = COCO_PREFIX.sub("", image.stem)
            return any(name_digest(number + suffix) in digests for suffix in (".jpg", ".png", ".webp"))

        seen = {place for place in places if is_listed(rows[place].image)}
        if seen:
            if len(seen) == len(places):
                self.unscored("the shipped weights were trained on all of these images")
            log.warning(
                "%d of %d rows are not scored: the shipped weights were trained on their images", len(seen), len(places)
            )
        return seen


def _report_familiar(run: Run, images: set[Path]) -> None:
    """They are still scored, since a run lists only names, and those of its validation images too."""
    digests = run.image_digests() if (run.folder / IMAGES).is_file() else set()
    if count := sum(name_digest(image.name) in digests for image in images):
        log.warning(
            "%d of the %d images have names that the run was trained or validated on; it may do worse on new ones",
            count,
            len(images),
        )
