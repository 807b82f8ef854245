"""What a search returns."""

import os
from dataclasses import dataclass
from pathlib import Path

from foveal.boxes import Box, to_box
from foveal.perception.detector import CONFIDENT
from foveal.scenes import Scene
from foveal.store.database import Listed
from foveal.store.records import Stamp
from foveal.tasks.search.scoring import NO_REGION, Explanation


@dataclass(frozen=True)
class Hit:
    path: Path
    score: float
    box: Box
    label: str | None  # the detector's name for what is in the box, if it is confident of one
    explanation: Explanation | None = None


def box_and_label(scene: Scene, region: int) -> tuple[Box, str | None]:
    if region == NO_REGION:
        return to_box((0, 0, *scene.size_wh)), None
    return to_box(scene.boxes[region]), scene.labels[region] if scene.scores[region] >= CONFIDENT else None


def is_unchanged(file: Listed) -> bool:
    """Whether the file is still the one that was indexed, which matters when no update has run since."""
    try:
        return Stamp.of(os.stat(file.path)) == file.stamp
    except OSError:
        return False
