"""Which images to label next: those on which a detector is least sure, and unlike those that are labelled."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foveal.boxes import Floats
from foveal.disk import StrPath, user_path
from foveal.errors import ImageError, InputError
from foveal.perception.dino import View
from foveal.progress import track
from foveal.scenes import l2_normalise
from foveal.store.closer_look import CloserLook
from foveal.store.features import FeatureStore, get_feature_store
from foveal.tasks.arguments import check_k, image_files
from foveal.tasks.detect.detection import Detection
from foveal.tasks.detect.run import RunDetector
from foveal.tasks.review.apply import reviewed_images
from foveal.training.run import IMAGES, Run, read_run
from foveal.training.seen import SeenImages, image_digests, name_digest

log = logging.getLogger("foveal")

SAMPLE = 200  # of a large folder's unlabelled images, and of its labelled ones
OVERVIEW = View(grid_hw=(8, 8))
MIN_SCORE = 0.2  # of a box that a suggestion lists
DOUBTFUL_BOXES = 3  # an image's uncertainty is the mean over so many
MIN_UNCERTAINTY = 0.25  # a run is often sure of a picture unlike any that it has seen, and wrong


@dataclass(frozen=True)
class Suggestion:
    path: Path
    uncertainty: float  # 0 if the run is sure of every box, and 1 if several score 0.5
    novelty: float  # the cosine distance to the nearest image that is labelled or suggested earlier
    detections: tuple[Detection, ...]


def suggest(folder: StrPath, model: StrPath, k: int = 10, *, device: str | None = None) -> list[Suggestion]:
    """The `k` unlabelled images under a folder from which the run `model` would learn most, the most useful first."""
    check_k(k)
    root = user_path(folder).resolve()
    if not root.is_dir():
        raise InputError(f"{os.fspath(folder)} is not a folder")
    run, feature_store = read_run(model, "detect"), get_feature_store(device)
    detector = RunDetector(feature_store, run)
    labelled, unlabelled = _split(root, run, max(SAMPLE, k))

    paths, vectors, found = [], [], []
    for path, vector in _overviews(feature_store, unlabelled, "Detecting"):
        paths.append(path)
        vectors.append(vector)
        found.append(detector.detect(path, min_score=0))
    known = [vector for _, vector in _overviews(feature_store, labelled, "Comparing")]
    uncertainties = [uncertainty([detection.score for detection in detections]) for detections in found]
    return [
        Suggestion(
            paths[index],
            round(uncertainties[index], 4),
            round(novelty, 4),
            tuple(detection for detection in found[index] if detection.score >= MIN_SCORE),
        )
        for index, novelty in choose(uncertainties, vectors, known, k)
    ]


def uncertainty(scores: Sequence[float]) -> float:
    doubts = sorted(4 * score * (1 - score) for score in scores)
    return sum(doubts[-DOUBTFUL_BOXES:]) / DOUBTFUL_BOXES


def choose(
    uncertainties: Sequence[float], vectors: Sequence[Floats], known: Sequence[Floats], k: int
) -> Iterator[tuple[int, float]]:
    """Farthest-point sampling, weighted by uncertainty. It gives each chosen index with its distance to the rest."""
    if not vectors:
        return
    candidates = np.stack(vectors)
    distances = 1 - (candidates @ np.reshape(known, (-1, candidates.shape[1])).T).max(axis=1, initial=0)
    weights, is_left = MIN_UNCERTAINTY + np.asarray(uncertainties), np.ones(len(candidates), bool)
    for _ in range(min(k, len(candidates))):
        best = int(np.where(is_left, weights * distances, -np.inf).argmax())
        yield best, max(float(distances[best]), 0.0)
        is_left[best], distances = False, np.minimum(distances, 1 - candidates @ candidates[best])


def _split(root: Path, run: Run, count: int) -> tuple[list[Path], list[Path]]:
    """A sample of the images that are reviewed or that the run has seen, and up to `count` others.

    Files are read only until there are enough others. If a run has only names, one that files share says nothing.
    """
    paths, seen = image_files(root, paired_raws=False), SeenImages.read(run.folder / IMAGES)
    names = Counter(path.name for path in paths)
    labelled = {path for path in paths if names[path.name] == 1 and name_digest(path.name) in seen.names}
    labelled.update(reviewed_images(root))
    known = seen.trained | seen.validated
    unlabelled: list[Path] = []
    waiting = _shuffled([path for path in paths if path not in labelled])
    while waiting and len(unlabelled) < count:
        part, waiting = waiting[:count], waiting[count:]
        labelled.update(path for path, digest in image_digests(part).items() if digest in known)
        unlabelled += [path for path in part if path not in labelled]
    return sorted(_shuffled(sorted(labelled))[:SAMPLE]), sorted(unlabelled[:count])


def _shuffled(paths: list[Path]) -> list[Path]:
    """The order changes with the number of paths, so each round of labelling looks at other images."""
    return [paths[index] for index in np.random.default_rng(len(paths)).permutation(len(paths)).tolist()]


def _overviews(feature_store: FeatureStore, paths: Sequence[Path], title: str) -> Iterator[tuple[Path, Floats]]:
    """Each image that can be read, with the mean of its patches at a coarse scale."""
    for path in track(paths, title):
        try:
            yield path, l2_normalise(CloserLook(feature_store, path).patches(OVERVIEW).mean(axis=(0, 1)))
        except ImageError as error:
            log.warning("skipped %s", error)
