"""A detector that the user has trained: its run as a network, and the store's own copy of that run.

An index names the copy by its digest. So the run may be moved, deleted or trained again, and the index stays true.
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from foveal.boxes import Floats, area, as_boxes, clip, suppress
from foveal.disk import PRIVATE_FILE, StrPath, home_dir, private_folder, replacing, user_path
from foveal.errors import ModelError
from foveal.perception.detector import Detections
from foveal.perception.hub import Checkpoint
from foveal.perception.runtime import Graph, Network

FILES = ("model.safetensors", "config.json")  # of a run; the config is copied last, and marks a whole copy
# An empty file in a copy, until a run is trained on its regions. Only such a copy is pruned.
SPARE = "no-run-needs-this"
MIN_SCORE = 0.01
MAX_DETECTIONS = 100
MAX_CANDIDATES = 1000


class TrainedDetector:
    def __init__(self, folder: Path, digest: str, device: str, svd_rank: int | None = None) -> None:
        """`svd_rank` takes the place of the run's own setting."""
        checkpoint = Checkpoint(os.path.abspath(folder), digest, folder.absolute())
        record = checkpoint.read_json(FILES[1])
        with checkpoint.reading():
            config, self.names = record["config"], tuple(record["facts"]["labels"])
            self.side, self.nms_iou = config["side"], config["nms_iou"]
            self.needs_proposals = config["mode"] == "fast"
            self.svd_rank = config["svd_rank"] if svd_rank is None else svd_rank
        # The converted network is found by the digest alone, so a run and its copy share it.
        weights = Checkpoint("run", digest, checkpoint.folder)
        graph = Graph("trained detector", "foveal.tasks.detect.faster_rcnn:export", (weights, self.svd_rank))
        self.network = Network(graph, device)

    def detect(self, image: Image.Image, unit_proposals: ArrayLike = (), streams: int = 1) -> Detections:
        """Only a run in the Fast R-CNN mode reads `unit_proposals`."""
        inputs = [square_pixels(image, self.side)[None]]
        if self.needs_proposals:
            inputs.append(as_boxes(unit_proposals))
            if not len(inputs[1]):
                return Detections(as_boxes(()), (), np.zeros(0, np.float32))
        probabilities, boxes = self.network(*inputs, streams=streams)
        return select(probabilities, boxes, self.names, self.nms_iou)


def square_pixels(image: Image.Image, side: int) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def select(probabilities: Floats, unit_boxes: Floats, names: tuple[str, ...], nms_iou: float) -> Detections:
    """R x K probabilities and R x K x 4 boxes to detections, most confident first, suppressed class by class."""
    scores, boxes = probabilities.ravel(), clip(unit_boxes, (1, 1))
    order = np.argsort(-scores, kind="stable")[:MAX_CANDIDATES]
    order = order[(scores[order] >= MIN_SCORE) & (area(boxes[order]) > 0)]
    order = order[suppress(boxes[order], nms_iou, order % len(names))[:MAX_DETECTIONS]]
    return Detections(boxes[order], tuple(names[index % len(names)] for index in order), scores[order])


def is_run(name: StrPath) -> bool:
    """Whether a name is a run folder of Foveal's, and not a transformers checkpoint."""
    try:
        return {"format", "task", "facts"} <= set(json.loads((user_path(name) / FILES[1]).read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def run_digest(folder: Path) -> str:
    return _digest(_contents(folder))


def keep(run: StrPath) -> str:
    """Copy a run into the store's folder, unless it is there, and return its digest."""
    contents = _contents(user_path(run))
    copy = kept_folder(digest := _digest(contents))
    try:
        if not copy.is_dir():
            (private_folder(copy) / SPARE).touch(PRIVATE_FILE)
        for name, data in zip(FILES, contents, strict=True):
            if not (copy / name).is_file() or (copy / name).read_bytes() != data:
                with replacing(copy / name) as temporary:
                    temporary.write_bytes(data)
    except OSError as error:
        raise ModelError(f"{run}: cannot be copied to {copy}: {error.strerror}") from error
    return digest


def hold(digest: str) -> None:
    """Keep a copy for good, since a run that needs it may be anywhere."""
    (kept_folder(digest) / SPARE).unlink(missing_ok=True)


def kept_folder(digest: str) -> Path:
    return home_dir() / "detectors" / digest


def kept_detector(digest: str, device: str) -> TrainedDetector:
    folder = kept_folder(digest)
    if not all((folder / name).is_file() for name in FILES):
        raise ModelError(f"{folder}: this copy of a trained detector is gone; run `foveal index` with --detector again")
    return TrainedDetector(folder, digest, device)


def _contents(folder: Path) -> list[bytes]:
    try:
        record = json.loads(config := (folder / FILES[1]).read_bytes())
        if record["task"] != "detect":
            raise ModelError(f"{folder}: is a model for `foveal {record['task']}`, not a detector")
        return [(folder / FILES[0]).read_bytes(), config]
    except OSError as error:
        raise ModelError(f"{error.filename}: {error.strerror}; if training was cut short, use --resume") from error


def _digest(contents: list[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]
