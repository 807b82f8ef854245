"""The default describer's numbers. Cosines are between a region and a word, unless a comment says otherwise."""

from dataclasses import dataclass

from foveal.calibration import read_calibration


@dataclass(frozen=True)
class DescribeCalibration:
    temperature: float  # of cosines
    min_confidence: float  # of a detection
    confidence_power: float  # a detection counts for its confidence to this power
    area_power: float  # a region's salience is its share of the image to this power
    class_bonus: float  # added to the cosines of the nouns of a detection's class, at full confidence
    min_prob: float  # of a modifier among its alternatives, and of a class-free thing's noun
    margin: float  # how far a region's noun may lie below one that a detection has taken
    synonym_cosine: float  # between two nouns that may name one thing, such as grass and a field
    max_clutter: float  # a crop that the detections, its own included, cover more often than this would show the others
    min_containment: float  # the share of a box that must lie within another to belong to it
    same_box_iou: float
    max_gap: float  # between two regions of one thing, as a share of the image
    min_overlap: float  # the share of the smaller box that a region and `detect`'s box for its noun have in common
    min_detect_score: float  # of such a box
    role_weights: dict[str, float]  # on the score of a class-free region, by its noun's role
    # The log odds that people call a person male and not female, and a child and not an adult: see `people.py`.
    male_slope: float
    male_bias: float
    child_slope: float
    child_bias: float


CAL = read_calibration("describe", DescribeCalibration)
