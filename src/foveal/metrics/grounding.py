"""Acc@0.5 for referring expressions, in percent."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foveal.boxes import Box, iou
from foveal.errors import InputError

IOU_THRESHOLD = 0.5


def hits(boxes: Sequence[ArrayLike | None], truths: Sequence[Box]) -> NDArray[np.bool_]:
    """For each expression, whether its box, or any of its boxes, has an IoU of at least 0.5 with the true one."""
    if len(boxes) != len(truths) or not len(truths):
        raise InputError(f"expected an answer for each of one or more true boxes; got {len(boxes)} for {len(truths)}")
    return np.array(
        [box is not None and (iou(box, truth) >= IOU_THRESHOLD).any() for box, truth in zip(boxes, truths, strict=True)]
    )


def accuracy(predicted: Sequence[Box | None], truths: Sequence[Box]) -> float:
    """The share of expressions whose predicted box is right. None is a refusal, and counts as wrong."""
    return 100 * float(hits(predicted, truths).mean())


def ceiling(candidates: Sequence[ArrayLike], truths: Sequence[Box]) -> float:
    """The accuracy of a model that always picks the best of each expression's N x 4 candidates."""
    return 100 * float(hits(candidates, truths).mean())
