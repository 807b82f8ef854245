"""The few-shot detector's scores. Runs learn from the first images of each domain's `train`, and detect in its rest."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import foveal
from calibration.regression import logistic
from foveal.boxes import iou
from foveal.data.read import read_rows
from foveal.data.rows import BoxRow
from foveal.models.detection.few_shot import ScoreCalibration
from foveal.store.closer_look import CloserLook
from foveal.store.features import get_feature_store

DOMAINS = ("raccoons", "blood-cells", "cards")
IMAGE_COUNTS = (1, 3, 10)
MAX_BOXES = 100


def fit(data: Path) -> ScoreCalibration:
    features, right = [], []
    for domain in DOMAINS:
        file = data / "domains" / domain / "boxes.train.jsonl"
        rows = read_rows(file, BoxRow)
        for count in IMAGE_COUNTS:
            boxes = Counter(item.label for row in rows[:count] for item in row.objects)
            found = list(_detections(file, count, rows[max(IMAGE_COUNTS) :]))
            # A crowded domain would otherwise outweigh the others.
            for index in np.random.default_rng(0).choice(len(found), 2000):
                label, log_score, is_right = found[index]
                features.append([log_score, np.log(min(boxes[label], MAX_BOXES))])
                right.append(is_right)
    (slope, per_log_box), bias = logistic(np.array(features), np.array(right))
    return ScoreCalibration(slope, per_log_box, bias, MAX_BOXES)


def _detections(file, count, rows):
    """Each detection's label, the log of its uncalibrated score, and whether it is the first to find a true box."""
    with tempfile.TemporaryDirectory() as out:
        head = foveal.load_run(foveal.train("few-shot", file, out, settings={"limit": count}).run).numpy_head()
    head.weights = {**head.weights, "score_slope": np.ones(()), "score_bias": np.zeros(len(head.names))}
    for row in rows:
        look, unfound = CloserLook(get_feature_store(), row.image), list(row.objects)
        for label, box, score in head.detect(look).listed(look.size_wh):
            match = next((item for item in unfound if item.label == label and iou(box, item.box) >= 0.5), None)
            if match:
                unfound.remove(match)
            yield label, np.log(score / (1 - score)), match is not None
