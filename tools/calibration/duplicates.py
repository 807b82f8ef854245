"""The thresholds of `foveal duplicates`: low percentiles of what altered copies of training photos reach."""

import tempfile
from pathlib import Path

import numpy as np
from altered_copies import training_pairs

from foveal.perception.image import read_image
from foveal.perception.pipeline import Pipeline
from foveal.tasks.duplicates.align import overlay_crop, overlay_whole, sketch
from foveal.tasks.duplicates.candidates import crowding, whiten
from foveal.tasks.duplicates.verify import Thresholds


def fit(data: Path) -> Thresholds:
    with tempfile.TemporaryDirectory() as scratch:
        photos, _, pairs, vectors = training_pairs(data, Path(scratch))
        sketches = [[sketch(read_image(path).image) for path in pair] for pair in pairs]
    correlations, worst_cells, _ = np.array([max(overlay_whole(*pair), overlay_crop(*pair)) for pair in sketches]).T
    folder, originals, copies = (
        whiten(np.array([vectors[path] for path in paths]), Pipeline()) for paths in (photos, *zip(*pairs, strict=True))
    )
    cosines = np.vecdot(originals, copies)
    margins = cosines - (crowding(originals, folder) + crowding(copies, folder)) / 2
    return Thresholds(
        cosine=np.percentile(cosines, 0.5),
        margin=np.percentile(margins, 1.5),
        correlation=0.9 * correlations.min(),  # with room to spare, since other pictures fall far below
        worst_cell=np.percentile(worst_cells, 1.5),
    )
