"""Notices predicted boxes that are written in another form than corners, and so would score nothing."""

import logging
from collections.abc import Sequence

import numpy as np

from foveal.boxes import Box, as_boxes, iou
from foveal.disk import StrPath
from foveal.errors import InputError

log = logging.getLogger("foveal")

SAMPLE = 500  # images
# What the four numbers may really be, and the matrix that turns a row of them into corners.
OTHER_FORMS = {
    "x, y, width, height": [[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]],
    "a centre, a width and a height": [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]],
    "y1, x1, y2, x2": [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]],
    "corners in a field named bbox": [[1, 0, -1, 0], [0, 1, 0, -1], [0, 0, 1, 0], [0, 0, 0, 1]],
}
CLOSE = 0.75  # an IoU that boxes in a wrong form rarely reach, even when they are large and near the corner
FEWEST = 5  # true boxes, below which a better fit may be chance


def check_box_form(path: StrPath, predicted: Sequence[Sequence[Box]], truths: Sequence[Sequence[Box]]) -> None:
    """Refuse a file whose boxes fit the true ones far better in another form, and tell of one that fits in none."""
    pairs = [(as_boxes(own), true) for own, true in zip(predicted, truths, strict=True) if own and true][:SAMPLE]
    total = sum(len(true) for _, true in pairs)

    def found(matrix: np.ndarray, overlap: float = CLOSE) -> int:
        return sum(int((iou(own @ matrix, true) >= overlap).any(axis=0).sum()) for own, true in pairs)

    as_given = found(np.eye(4))
    if 2 * as_given >= total:
        return
    counts = {form: found(np.array(matrix)) for form, matrix in OTHER_FORMS.items()}
    form = max(counts, key=counts.__getitem__)
    rule = "a box is x1, y1, x2, y2 in pixels of the full image, and COCO's bbox is x, y, width, height"
    if counts[form] > 2 * as_given and 4 * counts[form] >= total:
        doubt = f"{path}: its boxes seem to be {form}: read so, they fit {counts[form]} true boxes, not {as_given}"
        if counts[form] >= FEWEST:
            raise InputError(f"{doubt}; {rule}")
        log.warning("%s; %s", doubt, rule)
    elif 20 * found(np.eye(4), overlap=0.5) < total:
        log.warning("%s: hardly any of its boxes fits a true one; check their form, since %s", path, rule)
