"""A detector that the user has trained: its run as it serves, and the store's own copy of that run.

An index names the copy by its digest. So the run may be moved, deleted or trained again, and the index stays true.
"""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from foveal.boxes import Floats, area, as_boxes, clip, nms
from foveal.disk import PRIVATE_FILE, StrPath, home_dir, private_folder, replacing, user_path
from foveal.errors import InputError, ModelError
from foveal.perception.detector import Detections
from foveal.perception.dino import View, get_dino
from foveal.perception.few_shot import FewShotHead
from foveal.perception.hub import Checkpoint
from foveal.perception.pyramid import Look, levels_between, min_side
from foveal.perception.runtime import Graph, Network

WEIGHTS, CONFIG = "model.safetensors", "config.json"
FILES = WEIGHTS, CONFIG  # of a run; the config is copied last, and marks a whole copy
# An empty file in a copy, until a run is trained on its regions. Only such a copy is pruned.
SPARE = "no-run-needs-this"
DINO_BACKBONE = "dinov2-small"
STRIDE = 16  # of Faster R-CNN's feature map
MIN_SCORE = 0.01
MAX_DETECTIONS = 100
MAX_CANDIDATES = 1000


class TrainedDetector(ABC):
    names: tuple[str, ...]
    min_side: int  # how far an image may be reduced while it is decoded
    needs_proposals = False

    @abstractmethod
    def graphs(self) -> list[Graph]:
        """The networks that it runs."""

    @abstractmethod
    def detect(self, look: Look, unit_proposals: ArrayLike = (), streams: int = 1) -> Detections:
        """Only a detector that `needs_proposals` reads `unit_proposals`."""


class FewShotDetector(TrainedDetector):
    def __init__(self, run: Checkpoint, record: dict[str, Any], device: str, svd_rank: int | None) -> None:
        from safetensors import SafetensorError
        from safetensors.numpy import load

        if svd_rank:
            raise InputError("svd_rank factors the layers of a faster-rcnn run, and this is a few-shot one")
        self.names, self.device = tuple(record["facts"]["labels"]), device
        levels = levels_between(record["config"]["coarsest"], record["config"]["finest"])
        self.min_side = min_side(levels[-1])
        try:
            self.head = FewShotHead(load((run.folder / WEIGHTS).read_bytes()), self.names, levels)
        except (OSError, SafetensorError, ValueError) as error:
            raise ModelError(f"{run.folder / WEIGHTS}: cannot be loaded into few-shot: {error}") from error

    def graphs(self) -> list[Graph]:
        return [get_dino(self.device).network.graph]

    def detect(self, look: Look, unit_proposals: ArrayLike = (), streams: int = 1) -> Detections:
        return self.head.detect(look)


class FasterRcnnDetector(TrainedDetector):
    def __init__(self, run: Checkpoint, record: dict[str, Any], device: str, svd_rank: int | None) -> None:
        config, self.names = record["config"], tuple(record["facts"]["labels"])
        self.min_side, self.nms_iou, self.backbone = config["side"], config["nms_iou"], config["backbone"]
        self.needs_proposals = config["mode"] == "fast"
        if svd_rank is None:
            svd_rank = config["svd_rank"]
        # The converted network is found by the digest alone, so a run and its copy share it.
        arguments = Checkpoint("run", run.revision, run.folder), svd_rank
        self.network = Network(Graph("trained detector", "foveal.tasks.detect.faster_rcnn:export", arguments), device)

    def graphs(self) -> list[Graph]:
        encoders = [get_dino(self.network.device).network.graph] if self.backbone == DINO_BACKBONE else []
        return [*encoders, self.network.graph]

    def detect(self, look: Look, unit_proposals: ArrayLike = (), streams: int = 1) -> Detections:
        inputs = [backbone_input(look, self.backbone, self.min_side)[None]]
        if self.needs_proposals:
            inputs.append(as_boxes(unit_proposals))
            if not len(inputs[1]):
                return Detections(as_boxes(()), (), np.zeros(0, np.float32))
        probs, boxes = self.network(*inputs, streams=streams)
        return select(probs, boxes, self.names, self.nms_iou)


_DETECTORS = {"few-shot": FewShotDetector, "faster-rcnn": FasterRcnnDetector}


def load_detector(folder: Path, digest: str, device: str, svd_rank: int | None = None) -> TrainedDetector:
    """`svd_rank` takes the place of the run's own setting."""
    run = Checkpoint(os.path.abspath(folder), digest, folder.absolute())
    record = run.read_json(CONFIG)
    with run.reading():
        if record["model"] not in _DETECTORS:
            raise ModelError(
                f"{folder}: holds {record['model']}, and only {' and '.join(_DETECTORS)} serve as detectors"
            )
        return _DETECTORS[record["model"]](run, record, device, svd_rank)


def backbone_input(look: Look, backbone: str, side: int) -> np.ndarray:
    """The image as a square: S x S x 3 bytes, or for DINOv2 its patches, one for each cell of the feature map."""
    if backbone == DINO_BACKBONE:
        return look.patches(View(grid_hw=(side // STRIDE, side // STRIDE)))
    return square_pixels(look.picture(side).image, side)


def square_pixels(image: Image.Image, side: int) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def select(probs: Floats, unit_boxes: Floats, names: tuple[str, ...], nms_iou: float) -> Detections:
    """R x K probabilities and R x K x 4 boxes to detections, most confident first, suppressed class by class."""
    scores, boxes = probs.ravel(), clip(unit_boxes, (1, 1))
    classes = np.arange(len(scores)) % len(names)
    order = np.argsort(-scores, kind="stable")[:MAX_CANDIDATES]
    order = order[(scores[order] >= MIN_SCORE) & (area(boxes[order]) > 0)]
    order = order[nms(boxes[order], nms_iou, classes[order])[:MAX_DETECTIONS]]
    return Detections(boxes[order], tuple(names[index] for index in classes[order]), scores[order])


def is_run(name: StrPath) -> bool:
    """Whether a name is a run folder of Foveal's, and not a transformers checkpoint."""
    try:
        return {"format", "task", "facts"} <= set(json.loads((user_path(name) / CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def run_digest(folder: Path) -> str:
    return _digest(_contents(folder))


def keep(run: StrPath) -> str:
    """Copy a run into the store's folder, unless it is there, and return its digest."""
    contents = _contents(user_path(run))
    digest = _digest(contents)
    copy = kept_folder(digest)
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
    return load_detector(folder, digest, device)


def _contents(folder: Path) -> list[bytes]:
    try:
        config = (folder / CONFIG).read_bytes()
        record = json.loads(config)
        if record["task"] != "detect":
            raise ModelError(f"{folder}: is a model for `foveal {record['task']}`, not a detector")
        return [(folder / WEIGHTS).read_bytes(), config]
    except OSError as error:
        raise ModelError(f"{error.filename}: {error.strerror}; if training was cut short, use --resume") from error


def _digest(contents: list[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]
