"""COCO's AP of a trained run, of saved predictions, or of the detections that an index holds by default."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from foveal.boxes import Scored, to_box, to_unit
from foveal.data.detections import read_detections, write_detections
from foveal.data.rows import BoxRow
from foveal.errors import InputError
from foveal.evaluation.intervals import box_scores
from foveal.evaluation.request import Report, Request
from foveal.perception.image import read_image
from foveal.perception.runtime.devices import cpu_streams, resolve_device
from foveal.perception.trained import TrainedDetector, run_digest
from foveal.progress import track
from foveal.scenes import Scene
from foveal.store.features import get_feature_store
from foveal.training.run import read_run

MODEL_OPTIONS = ("svd_rank",)


@dataclass(frozen=True)
class Options:
    svd_rank: int = 0  # the run's own, unless it is given


def score(request: Request, options: Options) -> Report:
    svd_rank = options.svd_rank if "svd_rank" in request.given else None
    if svd_rank is not None and request.model is None:
        raise InputError("svd_rank factors the layers of a trained run; name one with --model")
    rows = request.rows(BoxRow)
    images, labels = [row.image for row in rows], {item.label for row in rows for item in row.objects}
    note = None if labels else request.unscored("no image has a box")
    report: Report = {"images": len(rows), "objects": sum(len(row.objects) for row in rows)}
    if request.predictions is not None:
        found = read_detections(request.predictions, rows, request.data)
    elif request.model is None:
        feature_store = get_feature_store(request.device)
        report |= _lacking(labels, feature_store.class_names)
        found = [detections(scene) for scene in feature_store.scenes(images)]
    else:
        folder = read_run(request.model, "detect").folder
        detector = TrainedDetector(folder, run_digest(folder), resolve_device(request.device), svd_rank)
        report |= _lacking(labels, detector.names)
        if labels and (unscored := sorted(set(detector.names) - labels)):
            report["classes with no true box"] = ", ".join(unscored)
        found = _detect(detector, images, request.device)
    if request.save is not None:
        write_detections(request.save, rows, found, request.data)
    return report | (note or box_scores(rows, found))


def detections(scene: Scene) -> list[Scored]:
    listed = zip(scene.labels, scene.boxes, scene.scores.tolist(), strict=True)
    return [(label, to_box(box), score) for label, box, score in listed if label]


def _lacking(labels: set[str], names: Sequence[str]) -> Report:
    if not (unknown := sorted(labels - set(names))):
        return {}
    if len(unknown) == len(labels):
        raise InputError(f"the detector has none of the data's classes, such as {unknown[0]!r}; it has {names[0]!r}")
    return {"classes that the detector lacks": ", ".join(unknown)}


def _detect(detector: TrainedDetector, images: Sequence[Path], device: str | None) -> list[list[Scored]]:
    scenes = get_feature_store(device).scenes(images) if detector.needs_proposals else None

    def one(place: int) -> list[Scored]:
        picture = read_image(images[place], detector.side)
        proposals = to_unit(scenes[place].boxes, picture.size_wh) if scenes else ()
        return detector.detect(picture.image, proposals, cpu_streams()).listed(picture.size_wh)

    pool = ThreadPoolExecutor(cpu_streams())
    try:
        return list(track(pool.map(one, range(len(images))), "Detecting", len(images)))
    finally:
        pool.shutdown(cancel_futures=True)
