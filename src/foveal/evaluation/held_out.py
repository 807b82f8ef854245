"""Keeping a run's own training images out of its score."""

import logging
from collections.abc import Sequence
from functools import cached_property, reduce
from operator import or_
from pathlib import Path

from foveal.data.rows import Row
from foveal.disk import StrPath
from foveal.perception.trained import is_run
from foveal.training.run import IMAGES, read_run
from foveal.training.seen import SeenImages, image_digests, name_digest

log = logging.getLogger("foveal")


class HeldOut:
    """Picks the rows that none of the models was trained on, so that two which are compared get the same rows."""

    def __init__(self, *models: StrPath | None) -> None:
        self._models = models
        self._trained_on: dict[Path, bool] = {}
        self.kept = self.left_out = 0  # how many rows, at the latest call

    def rows(self, rows: Sequence[Row]) -> list[Row]:
        if self._seen == SeenImages():
            return list(rows)
        if new := {row.image for row in rows} - self._trained_on.keys():
            self._recognise(sorted(new))
        kept = [row for row in rows if not self._trained_on[row.image]]
        self.kept, self.left_out = len(kept), len(rows) - len(kept)
        return kept

    @cached_property
    def _seen(self) -> SeenImages:
        runs = [read_run(model) for model in self._models if model is not None and is_run(model)]
        return reduce(or_, (SeenImages.read(run.folder / IMAGES) for run in runs), SeenImages())

    def _recognise(self, images: Sequence[Path]) -> None:
        seen = self._seen
        digests = image_digests(images) if seen.trained or seen.validated else {}
        for image in images:
            self._trained_on[image] = digests.get(image) in seen.trained or seen.has_coco_name(image)
        kept = [image for image in images if not self._trained_on[image]]
        if count := sum(digests.get(image) in seen.validated for image in kept):
            log.warning("%d of the %d scored images chose a run's weights, as its validation set.", count, len(kept))
        if count := sum(name_digest(image.name) in seen.names for image in kept):
            log.warning(
                "%d of the %d scored images have names that a run was trained or validated on. Release 0.4 and earlier "
                "recorded only names, which other images may share; train again to have the true ones left out.",
                count,
                len(kept),
            )
