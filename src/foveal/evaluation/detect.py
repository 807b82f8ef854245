"""COCO's AP of a detector or of saved predictions, how many true boxes it finds, and what its scores are worth."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from foveal.boxes import ScoredBox, iou
from foveal.data.detections import read_detections, write_detections
from foveal.data.rows import BoxRow
from foveal.errors import InputError
from foveal.evaluation.intervals import box_scores
from foveal.evaluation.request import LEFT_OUT, Report, Request
from foveal.metrics.bootstrap import Estimate
from foveal.metrics.masks import mask_iou
from foveal.models.open_vocabulary.assets import TRAINING_IMAGES
from foveal.progress import track
from foveal.store.closer_look import CloserLook
from foveal.store.features import get_feature_store
from foveal.tasks.detect.base import Detector, masks_of
from foveal.tasks.detect.detectors import detector_for
from foveal.tasks.detect.run import RunDetector
from foveal.training.run import read_run

MODEL_OPTIONS = ("svd_rank", "ask")
WEAKEST = 1e-4  # every box counts towards AP
HIT = 0.5  # the IoU with a true box that makes a box right
SPARE = 2  # boxes beyond the number of true ones, among which those may be found
BANDS = ((0.9, 1.0), (0.7, 0.9), (0.5, 0.7), (0.3, 0.5), (0.1, 0.3))


@dataclass(frozen=True)
class Options:
    svd_rank: int = 0  # the run's own, unless it is given
    ask: Literal["all", "present"] = "all"  # each image is asked for all of the data's labels, or only for its own


def score(request: Request, options: Options) -> Report:
    rows = request.rows(BoxRow)
    labels = sorted({item.label for row in rows for item in row.objects})
    note = None if labels else request.unscored("no image has a box")
    report: Report = {"images": len(rows), "objects": sum(len(row.objects) for row in rows)}
    if request.predictions is not None:
        found = read_detections(request.predictions, rows, request.data)
        return report | box_scores(rows, found) | _found(rows, found) | _right_by_score(rows, found)

    detector = _detector(request, options)
    names = {label: name for label in labels if (name := detector.label(label))}
    if labels and not names:
        own = detector.classes[0]
        raise InputError(f"the detector has none of the data's classes, such as {labels[0]!r}; it has {own!r}")
    if lacking := [label for label in labels if label not in names]:
        report["classes that the detector lacks"] = ", ".join(lacking)
    if request.model is not None and labels and (unscored := sorted(set(detector.classes) - set(names.values()))):
        report["classes with no true box"] = ", ".join(unscored)
    if request.model is None and set(names.values()) & set(detector.classes):
        detector.feature_store.scenes([row.image for row in rows])  # side by side, which is quicker

    found = [_predict(detector, row, names, options.ask) for row in track(rows, "Detecting")]
    if request.save is not None:
        write_detections(request.save, rows, found, request.data)
    if note:
        return report | note
    if request.model is None and set(names.values()) - set(detector.classes):
        seen = request.seen_in_training(rows, range(len(rows)), TRAINING_IMAGES)
        report |= {LEFT_OUT: len(seen)} if seen else {}
        kept = [index for index in range(len(rows)) if index not in seen]
        rows, found = [rows[index] for index in kept], [found[index] for index in kept]
    report |= box_scores(rows, found) | _found(rows, found)
    return report | _mask_scores(detector, rows, found) | _right_by_score(rows, found)


def _detector(request: Request, options: Options) -> Detector:
    if "svd_rank" not in request.given:
        return detector_for(request.model, request.device)
    if request.model is None:
        raise InputError("svd_rank factors the layers of a trained run; name one with --model")
    return RunDetector(get_feature_store(request.device), read_run(request.model, "detect"), options.svd_rank)


def _predict(detector: Detector, row: BoxRow, names: dict[str, str], ask: str) -> list[ScoredBox]:
    """Under the data's own labels. `names` has the detector's for each; with none, it gives its own classes."""
    if not names:
        return [(found.label, found.box, found.score) for found in detector.detect(row.image, None, WEAKEST)]
    if ask == "present":
        names = {item.label: names[item.label] for item in row.objects if item.label in names}
    detections = detector.detect(row.image, list(dict.fromkeys(names.values())), WEAKEST)
    return [(label, one.box, one.score) for one in detections for label, name in names.items() if one.label == name]


def _best(row: BoxRow, found: Sequence[ScoredBox], label: str) -> list[ScoredBox]:
    count = sum(item.label == label for item in row.objects)
    return sorted((one for one in found if one[0] == label), key=lambda one: -one[2])[: count + SPARE]


def _found(rows: Sequence[BoxRow], found: Sequence[Sequence[ScoredBox]]) -> Report:
    """It needs no threshold, and is fair where not every instance is labelled."""
    images, hits = [], []
    for row, boxes in zip(rows, found, strict=True):
        for item in row.objects:
            images.append(row.image)
            hits.append(iou(item.box, [box for _, box, _ in _best(row, boxes, item.label)]).max(initial=0) >= HIT)
    return {"found": Estimate.percent(images, hits)} if hits else {}


def _mask_scores(detector: Detector, rows: Sequence[BoxRow], found: Sequence[Sequence[ScoredBox]]) -> Report:
    """The mean IoU of the masks of the things that are found, where the data has polygons."""
    overlaps = []
    for row, predicted in zip(rows, found, strict=True):
        look = CloserLook(detector.feature_store, row.image)
        for item in row.objects:
            boxes = [box for _, box, _ in _best(row, predicted, item.label)] if item.polygons else []
            if (box_ious := iou(item.box, boxes)).max(initial=0) >= HIT:
                [mask] = masks_of(look, [boxes[box_ious.argmax()]])
                overlaps.append(mask_iou(mask.polygons, item.polygons, mask.size_wh))
    return {"mask IoU": 100 * fmean(overlaps)} if overlaps else {}


def _right_by_score(rows: Sequence[BoxRow], found: Sequence[Sequence[ScoredBox]]) -> Report:
    """For each band of scores, how many boxes there are, and how many are the first to hit a true box."""
    scores, right = [], []
    for row, predicted in zip(rows, found, strict=True):
        unmatched = list(row.objects)
        for label, box, score in sorted(predicted, key=lambda one: -one[2]):
            if score <= BANDS[-1][0]:
                break
            overlaps = iou(box, [item.box for item in unmatched])[0] * [item.label == label for item in unmatched]
            scores.append(score)
            right.append(overlaps.max(initial=0) >= HIT)
            if right[-1]:
                del unmatched[overlaps.argmax()]
    report: Report = {}
    for low, high in BANDS:
        if band := [hit for score, hit in zip(scores, right, strict=True) if low < score <= high]:
            report |= {f"boxes at {low} to {high}": len(band), f"right at {low} to {high}": 100 * fmean(band)}
    return report
