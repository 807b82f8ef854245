"""What ships for the box head: its weights, text vectors and fitted numbers."""

import hashlib
from dataclasses import dataclass
from functools import cache

import numpy as np
from safetensors.numpy import load_file

from foveal.boxes import Floats
from foveal.calibration import read_calibration
from foveal.disk import ASSETS
from foveal.perception.runtime import Graph
from foveal.probs import sigmoid

FOLDER = ASSETS / "box_head"
WEIGHTS, VECTORS, TRAINING_IMAGES = FOLDER / "model.safetensors", FOLDER / "vectors.safetensors", FOLDER / "images.json"


@dataclass(frozen=True)
class DetectCalibration:
    """Logistic regressions. Each has a weight for each of its features, and then a bias."""

    box: list[float]  # whether a box is right, from `ranking_features`
    own_colour: list[float]  # whether a thing has a colour, from `colour_features`
    part_colour: list[float]  # the same for a colour that only a part of it need have


CAL = read_calibration("detect", DetectCalibration)


@cache
def vectors(name: str) -> Floats:
    """The default encoder's vectors of everyday `nouns`, or of the basic `colours`."""
    return load_file(VECTORS)[name].astype(np.float32)


@cache
def head_graph() -> Graph:
    digest = hashlib.sha256(WEIGHTS.read_bytes()).hexdigest()
    return Graph("box head", "foveal.models.open_vocabulary.network:build", (digest,), bf16=False)


def logistic(weights: list[float], features: Floats) -> Floats:
    return sigmoid(features @ weights[:-1] + weights[-1]).astype(np.float32)
