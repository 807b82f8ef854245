"""The hand-made features that `hints` adds to each region for an answerer. They are in none of the papers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from foveal.boxes import Floats, area
from foveal.scenes import Scene
from foveal.text.mentions import count_distribution, counted, detections, mentioned

MAX_COUNT = 8


class RegionHints(NamedTuple):
    """The columns that differ from region to region. The probability of each count up to `MAX_COUNT` follows them."""

    mentioned: ArrayLike = 0  # the detector's confidence, if the question names the region's class
    whole_image: ArrayLike = 0
    confidence: ArrayLike = 0
    area: ArrayLike = 0
    x1: ArrayLike = 0
    y1: ArrayLike = 0
    x2: ArrayLike = 0
    y2: ArrayLike = 0


# Each hint's weight in the attention logits before training. The model adds the last: the best match with a word.
ATTENTION_INIT = (*RegionHints(mentioned=2, whole_image=2), *[0] * (MAX_COUNT + 1), 0.5)


def region_hints(scene: Scene, boxes: Floats, question: str, class_names: Sequence[str]) -> Floats:
    """A row for each of the unit `boxes` that are read, of which the first is the whole image."""
    count, names = len(boxes), mentioned(question, class_names)
    confidence = np.append(0, scene.scores)[:count]
    is_mentioned = np.array([False, *(label in names for label in scene.labels)])[:count]
    hints = RegionHints(is_mentioned * confidence, np.arange(count) == 0, confidence, area(boxes), *(boxes - 0.5).T)
    count_probs = np.zeros(MAX_COUNT + 1)
    if classes := counted(question, class_names)[0]:
        count_probs = count_distribution(scene.scores[detections(scene, classes)] ** 4, MAX_COUNT)
    return np.column_stack([*hints, np.tile(count_probs, (count, 1))]).astype(np.float32)
