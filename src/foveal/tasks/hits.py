"""From a folder's scores to the hits that a search returns."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foveal.boxes import Box, to_box
from foveal.perception.detector import CONFIDENT
from foveal.scenes import Scene
from foveal.store.database import Listed, Store
from foveal.store.records import Stamp
from foveal.store.view import FolderView
from foveal.tasks.search import NO_REGION, Explanation, Query, score_query
from foveal.tasks.shortlist import rough_scores


@dataclass(frozen=True)
class Hit:
    path: Path
    score: float
    box: Box
    label: str | None  # the detector's name for what is in the box, if it is confident of one
    explanation: Explanation | None = None


def ranked_hits(
    store: Store, view: FolderView, query: Query, k: int | None, min_score: float, explain: bool
) -> Iterator[Hit]:
    """Hits, best first. In a large folder only the first `k` can be relied on."""
    galleries = view.galleries(
        k, lambda gallery: score_query(gallery, query)[0], lambda index: rough_scores(index, query)
    )
    scored = [(gallery.scene_ids, *score_query(gallery, query)) for gallery in galleries]
    if not scored:
        return
    log_scores = np.concatenate([part[1] for part in scored])
    starts = np.cumsum([0] + [len(part[0]) for part in scored])
    for place in np.argsort(-log_scores, kind="stable"):
        if (score := float(np.exp(log_scores[place]))) < min_score:
            return
        part = np.searchsorted(starts, place, side="right") - 1
        (ids, _, details), index = scored[part], place - starts[part]
        scene_id, region = int(ids[index]), details.region[index]
        for packed in store.packed_scenes([scene_id]).values():
            box, label = _shown(packed.unpack(), region)
            for file in filter(_unchanged, view.files[scene_id]):
                yield Hit(Path(file.path), round(score, 4), box, label, details.explain(index) if explain else None)


def _shown(scene: Scene, region: int) -> tuple[Box, str | None]:
    if region == NO_REGION:
        return to_box((0, 0, *scene.size_wh)), None
    return to_box(scene.boxes[region]), scene.labels[region] if scene.scores[region] >= CONFIDENT else None


def _unchanged(file: Listed) -> bool:
    """Whether the file is still the one that was indexed, which matters when no update has run since."""
    try:
        return Stamp.of(os.stat(file.path)) == file.stamp
    except OSError:
        return False
