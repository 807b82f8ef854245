"""Printed text, read by RapidOCR: the `ocr` extra. Its models come in its package, and run on the CPU."""

import threading
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any

import numpy as np

from foveal.boxes import Box, Floats, from_unit, to_box, to_unit
from foveal.calibration import read_calibration
from foveal.errors import ModelError
from foveal.perception import runtime
from foveal.perception.image import ImageSource, read_image
from foveal.perception.pipeline import Pipeline
from foveal.perception.runtime.devices import core_limit

LONG_SIDE = 1280  # a larger picture is reduced to this
MAX_ASPECT = 8
INSTALL = 'pip install "foveal[ocr]"'
_engine_lock = threading.Lock()  # the engine has one request for each network


@dataclass(frozen=True)
class TextLine:
    text: str
    box: Box


@dataclass(frozen=True)
class TextProbe:
    """A linear classifier of the default encoder's whole-image vector: does the picture seem to hold words?"""

    weights: list[float]
    threshold: float


def may_have_text(pipeline: Pipeline, vectors: Floats) -> np.ndarray:
    """For each unit vector. Another encoder's vectors mean nothing to the probe, so it passes none of them."""
    if not pipeline.has_default_encoder or vectors.shape[1] != len(_probe().weights):
        return np.zeros(len(vectors), bool)
    return vectors @ np.array(_probe().weights, np.float32) > _probe().threshold


@cache
def _probe() -> TextProbe:
    return read_calibration("printed_text", TextProbe)


def available() -> bool:
    return find_spec("rapidocr") is not None


def preload() -> None:
    """Start to load the engine, which takes one core for a second, so that other work can go on."""

    def load() -> None:
        with _engine_lock:
            _engine()

    if not _engine.cache_info().currsize:
        runtime.load_meanwhile(load)


def read_text(image: ImageSource, min_confidence: float = 0.0) -> list[TextLine]:
    """The lines of text in a picture, from top to bottom."""
    picture = read_image(image, LONG_SIDE)
    shown = picture.image
    shown.thumbnail((LONG_SIDE, LONG_SIDE))
    # The engine enlarges the short side, which would make a strip enormous.
    least = max(32, max(shown.size) // MAX_ASPECT)
    padding = (0, max(0, least - shown.height)), (0, max(0, least - shown.width)), (0, 0)
    with _engine_lock:
        found = _engine()(np.pad(np.asarray(shown)[..., ::-1], padding, mode="edge"))  # it takes arrays as BGR
    if not getattr(found, "txts", None):
        return []
    boxes = to_unit(np.hstack([found.boxes.min(axis=1), found.boxes.max(axis=1)]), shown.size).clip(0, 1)
    lines = zip(found.txts, from_unit(boxes, picture.size_wh), found.scores, strict=True)
    return [
        TextLine(text.strip(), to_box(box)) for text, box, score in lines if text.strip() and score >= min_confidence
    ]


@cache
def _engine() -> Any:
    runtime.openvino()  # before RapidOCR imports it, which would report usage
    import rapidocr

    settings: dict[str, Any] = {"Global.use_cls": False, "Global.log_level": "critical"}
    if cores := core_limit():
        settings["EngineConfig.openvino.inference_num_threads"] = cores
    for part in ("Det", "Rec"):
        # Named files, since the engine would download a model that it had to choose and could not find.
        files = [file.locate() for file in metadata.files("rapidocr") or () if file.match(f"*_{part.lower()}_*.onnx")]
        if not files:
            raise ModelError("this RapidOCR has no models in its package; reinstall it, or pass --no-ocr")
        settings |= {f"{part}.engine_type": rapidocr.EngineType.OPENVINO, f"{part}.model_path": str(files[0])}
    return rapidocr.RapidOCR(params=settings)
