"""Scoring a detector, and finding the trained one that applies to an image."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foveal.boxes import Scored, to_box, to_unit
from foveal.data.rows import BoxRow
from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.metrics.detection import average_precision
from foveal.perception.image import ImageSource, read_image
from foveal.perception.runtime import cpu_streams, resolve_device
from foveal.perception.trained import TrainedDetector, keep, run_digest
from foveal.progress import track
from foveal.store.database import open_store
from foveal.store.looker import get_looker
from foveal.training.run import read_run


def trained_for(image: ImageSource, detector: StrPath | None = None) -> str | None:
    """The digest of the run `detector`, or else of the one that the image's folder was indexed with, if any."""
    if detector is not None:
        return keep(read_run(detector, "detect").folder)
    if not isinstance(image, str | os.PathLike):
        return None
    # An indexed folder may be reached through a link, and may itself hold links to other folders.
    folders = Path(image).absolute().parents
    settings = (open_store().setting_of(folder.resolve()) for folder in folders)
    return next((setting.pipeline.trained for setting in settings if setting), None)


@dataclass(frozen=True)
class Options:
    svd_rank: int = 0


def evaluate(
    data: StrPath,
    *,
    model: StrPath | None = None,
    images: StrPath | None = None,
    split: str | None = None,
    predictions: StrPath | None = None,
    save: StrPath | None = None,
    device: str | None = None,
    **options: object,
) -> dict[str, Any]:
    """COCO's AP of a trained run, of saved predictions, or of the detections that an index holds by default."""
    from foveal.api.evaluate import read_options
    from foveal.data.detections import read_detections, write_detections
    from foveal.data.read import read_rows

    svd_rank = read_options(Options(), options).svd_rank if options else None
    if predictions is not None and (model is not None or save is not None):
        raise InputError("--predictions scores a file of boxes, so it takes no --model or --save")
    if options and model is None:
        raise InputError("svd_rank factors the layers of a trained run; name one with --model")
    rows = read_rows(data, BoxRow, images=images, split=split, labelled=save is None, need_images=predictions is None)
    labels = {item.label for row in rows for item in row.objects}
    if not labels and save is None:
        raise InputError(f"{data}: no image has a box, so there is nothing to score")
    report: dict[str, Any] = {"images": len(rows), "objects": sum(len(row.objects) for row in rows)}
    if predictions is not None:
        found = read_detections(predictions, rows, data)
    else:
        names, detect = _default(device) if model is None else _trained(model, device, svd_rank)
        if labels and labels.isdisjoint(names):
            raise InputError(
                f"the detector has none of the data's classes, such as {min(labels)!r}; it has {names[0]!r}"
            )
        if unknown := sorted(labels - set(names)):
            report["classes that the detector lacks"] = ", ".join(unknown)
        found = detect(rows)
        if save is not None:
            write_detections(save, rows, found, data)
    if not labels:
        return report | {"note": "no image has a box to score against; the predictions were saved"}
    truths = [[(item.label, item.box) for item in row.objects] for row in rows]
    ignored = [[(item.label, item.box) for item in row.ignored] for row in rows]
    return report | average_precision(found, truths, ignored)


Detect = Callable[[Sequence[BoxRow]], list[list[Scored]]]


def _default(device: str | None) -> tuple[Sequence[str], Detect]:
    looker = get_looker(device)

    def detect(rows: Sequence[BoxRow]) -> list[list[Scored]]:
        return [
            [
                (label, to_box(box), score)
                for label, box, score in zip(scene.labels, scene.boxes, scene.scores.tolist(), strict=True)
                if label
            ]
            for scene in looker.scenes([row.image for row in rows])
        ]

    return looker.class_names, detect


def _trained(model: StrPath, device: str | None, svd_rank: int | None) -> tuple[Sequence[str], Detect]:
    folder = read_run(model, "detect").folder
    detector = TrainedDetector(folder, run_digest(folder), resolve_device(device), svd_rank)

    def detect(rows: Sequence[BoxRow]) -> list[list[Scored]]:
        scenes = get_looker(device).scenes([row.image for row in rows]) if detector.needs_proposals else None

        def one(index: int) -> list[Scored]:
            picture = read_image(rows[index].image, detector.side)
            proposals = to_unit(scenes[index].boxes, picture.size_wh) if scenes else ()
            return detector.detect(picture.image, proposals, cpu_streams()).listed(picture.size_wh)

        pool = ThreadPoolExecutor(cpu_streams())
        try:
            results = pool.map(one, range(len(rows)))
            return [found for _, found in zip(track(rows, "Detecting"), results, strict=True)]
        finally:
            pool.shutdown(cancel_futures=True)

    return detector.names, detect
