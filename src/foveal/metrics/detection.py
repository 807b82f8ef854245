"""COCO's average precision, computed by pycocotools."""

import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from foveal.boxes import Box, Scored, xyxy_to_xywh

Labelled = tuple[str, Box]


def average_precision(
    predictions: Sequence[Sequence[Scored]],
    truths: Sequence[Sequence[Labelled]],
    ignored: Sequence[Sequence[Labelled]] = (),
) -> dict[str, float]:
    """AP over IoU 0.5 to 0.95, AP50, AP75, recall, and each class's AP50, in percent.

    Each argument has a list for each image. On an `ignored` box, such as a crowd, a prediction counts neither way.
    The means are over the classes that have a true box. With none at all, they are 0.
    """
    from pycocotools.cocoeval import COCOeval

    names = sorted({label for image in truths for label, _ in image})
    true = [*_annotations(truths, names, iscrowd=0), *_annotations(ignored, names, iscrowd=1)]
    predicted = [*_annotations(predictions, names, iscrowd=0)]
    if not true:
        return dict.fromkeys(("AP", "AP50", "AP75", "recall"), 0.0)
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        scorer = COCOeval(_coco(true, len(truths), len(names)), _coco(predicted, len(truths), len(names)), "bbox")
        scorer.params.areaRng, scorer.params.areaRngLbl, scorer.params.maxDets = [[0, np.inf]], ["all"], [100]
        scorer.evaluate()
        scorer.accumulate()
    precision = 100 * scorer.eval["precision"][..., 0, 0].mean(axis=1)  # thresholds x classes
    report = {"AP": precision.mean(), "AP50": precision[0].mean(), "AP75": precision[5].mean()}
    report["recall"] = 100 * scorer.eval["recall"].mean()
    report |= {f"AP50 {name}": value for name, value in zip(names, precision[0], strict=True)}
    return {key: float(value) for key, value in report.items()}


def _annotations(images: Sequence[Sequence[Any]], names: Sequence[str], iscrowd: int) -> Iterator[dict[str, Any]]:
    ids = {name: index for index, name in enumerate(names)}
    for image_id, image in enumerate(images):
        for label, box, *score in image:
            if label in ids:
                _, _, width, height = box_xywh = xyxy_to_xywh(box)
                shape = {"bbox": list(box_xywh), "area": width * height, "iscrowd": iscrowd}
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
