"""The default grounder's weights, and the fitted numbers of every grounder's score."""

import hashlib
from dataclasses import dataclass

from foveal.calibration import read_calibration
from foveal.disk import ASSETS
from foveal.perception.runtime import Graph
from foveal.training.run import CONFIG, WEIGHTS

DEFAULT_RUN = ASSETS / "mattnet"


@dataclass(frozen=True)
class GroundCalibration:
    # The encoder's log odds that a thing is there, from the best patches' share and the best region's cosine.
    patch_share: float
    region_cosine: float
    bias: float
    encoder_weight: float  # of those, beside the log odds of the best box from `detect`
    undetected: float  # taken from those where the detector knows the class and has not found it
    # The detector's confidence at even odds: low for its own class names, as it seldom invents an object.
    even_for_class: float
    even_for_synonym: float
    # Added to the log odds of a thing that the phrase only mentions, which may be hidden or out of the picture.
    mentioned_class: float
    mentioned_other: float
    # How a box from `detect` and a neighbour change the model's probabilities, and how those become scores.
    plain_support_power: float
    support_power: float
    support_floor: float
    bare_noun_support: float  # the share of that power for "jeep", where "the jeep" has all of it
    neighbour_decay: float  # for each side of the image between a box and its neighbour
    runner_up_power: float


CAL = read_calibration("ground", GroundCalibration)


def default_graph() -> Graph:
    digest = hashlib.sha256((DEFAULT_RUN / WEIGHTS).read_bytes() + (DEFAULT_RUN / CONFIG).read_bytes()).hexdigest()
    # Its scores are small differences of large sums, which half precision would blur.
    return Graph("grounder", "foveal.tasks.ground.network:export", (digest,), bf16=False)
