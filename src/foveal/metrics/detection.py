"""COCO's average precision. pycocotools matches the boxes, and the matches are accumulated here to be resampled."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foveal.boxes import Box, ScoredBox, xyxy_to_xywh
from foveal.metrics.bootstrap import Statistic, Weights, mean_where_defined, observed

Labelled = tuple[str, Box]
MAX_BOXES = 100  # of each class in an image
COCO_RECALLS = np.linspace(0, 1, 101)
IOU_RANGES = {"AP": slice(None), "AP50": slice(0, 1), "AP75": slice(5, 6)}  # among the IoUs 0.5, 0.55, ... 0.95


@dataclass(frozen=True)
class Ranking:
    """One class's P predictions, best first, as judged under each of C criteria."""

    images: NDArray[np.intp]  # P
    true_positive: NDArray[np.bool_]  # C x P
    ignored: NDArray[np.bool_]  # C x P: neither a true nor a false positive
    truth_counts: NDArray[np.float64]  # how many true boxes each image has

    def average_precision(
        self, weights: Weights, criteria: slice = slice(None), recalls: NDArray[np.float64] = COCO_RECALLS
    ) -> NDArray[np.float64]:
        """In percent: the best precision at each recall or above, averaged over the recalls and the criteria.

        The curve has a point at each true positive, and a column for each resample.
        """
        truths = self.truth_counts @ weights
        repeats = weights[self.images]  # of each prediction in each resample
        predicted = repeats.cumsum(axis=0)
        per_criterion = []
        for true_positive, ignored in zip(self.true_positive[criteria], self.ignored[criteria], strict=True):
            hits = repeats[true_positive].cumsum(axis=0)
            ignored_totals = np.pad(repeats[ignored], ((1, 0), (0, 0))).cumsum(axis=0)
            ignored_before = ignored_totals[ignored.cumsum()[true_positive]]
            precision = hits / np.maximum(predicted[true_positive] - ignored_before, 1)
            interpolated = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
            # Each point stands for the recall thresholds that it is the first to reach.
            reached = np.searchsorted(recalls, hits / np.maximum(truths, 1), side="right")
            per_criterion.append((interpolated * np.diff(reached, axis=0, prepend=0)).sum(axis=0) / len(recalls))
        return np.where(truths > 0, 100 * np.mean(per_criterion, axis=0), np.nan)


class BoxMatches:
    """Predictions matched to true boxes. Each argument has a list for each image.

    A prediction counts neither way if it lies in an `ignored` box, which is a crowd, or if it has the IoU with a
    `difficult` one that a true box would need. The means are over the classes that have a true box.
    """

    def __init__(
        self,
        predictions: Sequence[Sequence[ScoredBox]],
        truths: Sequence[Sequence[Labelled]],
        ignored: Sequence[Sequence[Labelled]] = (),
        difficult: Sequence[Sequence[Labelled]] = (),
    ) -> None:
        self.images = len(truths)
        names = sorted({label for image in truths for label, _ in image})
        true = [
            *_annotations(truths, names, iscrowd=0),
            *_annotations(ignored, names, iscrowd=1),
            *_annotations(difficult, names, iscrowd=1, difficult=1),
        ]
        predicted = list(_annotations(predictions, names, iscrowd=0))
        matches = _match(predicted, true, self.images, len(names)) if names else {}
        self.rankings = {name: _ranking(matches[index], self.images) for index, name in enumerate(names)}

    def statistic(self, name: str) -> Statistic:
        """For AP, AP50 or AP75."""
        return lambda weights: mean_where_defined(
            [ranking.average_precision(weights, IOU_RANGES[name]) for ranking in self.rankings.values()]
        )

    def report(self) -> dict[str, float]:
        """AP over IoU 0.5 to 0.95, AP50, AP75, recall, and each class's AP50, in percent; 0 with no true box."""
        if not self.rankings:
            return dict.fromkeys((*IOU_RANGES, "recall"), 0.0)
        report = {name: observed(self.statistic(name), self.images) for name in IOU_RANGES}
        recalls = [ranking.true_positive.sum(axis=1) / ranking.truth_counts.sum() for ranking in self.rankings.values()]
        report["recall"] = 100 * float(np.mean(recalls))
        for name, ranking in self.rankings.items():
            report[f"AP50 {name}"] = ranking.average_precision(np.ones((self.images, 1)), IOU_RANGES["AP50"]).item()
        return report


def _annotations(images: Sequence[Sequence[Any]], names: Sequence[str], **flags: int) -> Iterator[dict[str, Any]]:
    ids = {name: index for index, name in enumerate(names)}
    for image_id, image in enumerate(images):
        for label, box, *score in image:
            if label in ids:
                _, _, width, height = box_xywh = xyxy_to_xywh(box)
                shape = {"bbox": list(box_xywh), "area": width * height, **flags}
                yield {"image_id": image_id, "category_id": ids[label], "score": score[0] if score else 1, **shape}


def _coco(annotations: list[dict[str, Any]], images: int, classes: int) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(images)],
        "categories": [{"id": index} for index in range(classes)],
        "annotations": [{"id": number, **annotation} for number, annotation in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco


def _match(
    predicted: list[dict[str, Any]], true: list[dict[str, Any]], images: int, classes: int
) -> dict[int, list[dict[str, Any]]]:
    """For each class, pycocotools' result for each image that has a box of it."""
    from pycocotools import mask
    from pycocotools.cocoeval import COCOeval

    class Matcher(COCOeval):
        def computeIoU(self, image: int, category: int) -> Any:
            """A difficult box takes any number of predictions, as a crowd does, but by their plain IoU."""
            boxes = self._gts[image, category]
            best = sorted(self._dts[image, category], key=lambda box: -box["score"])[:MAX_BOXES]
            crowds = [int(box["iscrowd"] and "difficult" not in box) for box in boxes]
            return mask.iou([box["bbox"] for box in best], [box["bbox"] for box in boxes], crowds) if best else []

    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        matcher = Matcher(_coco(true, images, classes), _coco(predicted, images, classes), "bbox")
        matcher.params.areaRng, matcher.params.maxDets = [[0, np.inf]], [MAX_BOXES]
        matcher.evaluate()
    results = defaultdict(list)
    for result in filter(None, matcher.evalImgs):
        results[result["category_id"]].append(result)
    return results


def _ranking(results: list[dict[str, Any]], images: int) -> Ranking:
    order = np.argsort([-score for result in results for score in result["dtScores"]], kind="stable")
    image_ids = np.repeat([result["image_id"] for result in results], [len(result["dtScores"]) for result in results])
    matched, ignored = (np.hstack([result[key] for result in results]) > 0 for key in ("dtMatches", "dtIgnore"))
    truth_counts = np.zeros(images)
    for result in results:
        truth_counts[result["image_id"]] = np.count_nonzero(result["gtIgnore"] == 0)
    return Ranking(image_ids[order], (matched & ~ignored)[:, order], ignored[:, order], truth_counts)
