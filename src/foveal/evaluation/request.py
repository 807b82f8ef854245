"""What every task's scoring is given, and the steps that several share."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foveal.data.read import DataSet
from foveal.data.rows import ImageRow, Row
from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.evaluation.held_out import HeldOut
from foveal.training.seen import SeenImages

log = logging.getLogger("foveal")

Report = dict[str, Any]
LEFT_OUT = "rows left out as training images"
ALL_SEEN = "the run was trained on all of these images; give others, or score these with --set training_images=true"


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
    training_images: bool  # whether they are scored too
    held_out: HeldOut
    must_score: bool  # false where saving the predictions is enough, so that the data needs no labels

    def open(self) -> DataSet:
        return DataSet(self.data, self.images)

    def rows(self, kind: type[Row], opened: DataSet | None = None, *, labelled: bool = False) -> list[Row]:
        """Without a run's training images, unless their predictions are to be saved.

        Saving needs no labels, unless the task predicts from `labelled` rows. Saved predictions need no images.
        """
        labelled, need_images = labelled or self.must_score, self.predictions is None
        rows = (opened or self.open()).rows(kind, self.split, labelled=labelled, need_images=need_images)[: self.limit]
        unseen = self.held_out.rows(rows)
        if self.save is not None:
            return rows
        if not unseen:
            raise InputError(f"{self.data}: {ALL_SEEN}")
        return unseen

    def unscored(self, why: str) -> Report:
        """Where there is nothing to score: a note for the report if predictions are saved, and otherwise an error."""
        if self.must_score:
            raise InputError(f"{self.data}: {why}, so there is nothing to score")
        return {"note": "no row could be scored; the predictions were saved"}

    def seen_in_training(self, rows: Sequence[ImageRow], indices: Sequence[int], listing: Path) -> set[int]:
        """Those of the indices whose images shipped weights were trained on, by the COCO file names in `listing`."""
        if self.training_images:
            return set()
        shipped = SeenImages.read(listing)
        seen = {index for index in indices if shipped.has_coco_name(rows[index].image)}
        if seen:
            if len(seen) == len(indices):
                self.unscored("the shipped weights were trained on all of these images")
            log.warning(
                "%d of %d rows are not scored: the shipped weights were trained on their images",
                len(seen),
                len(indices),
            )
        return seen
