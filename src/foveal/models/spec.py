"""What a model takes from its training data before it is built. Reading it does not import torch."""

from dataclasses import dataclass, field

from foveal.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class DataSpec:
    """The part of a model's shape that comes from its data. It is saved with the run."""

    feature_width: int
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    labels: tuple[str, ...] = ()  # whatever the model classifies: attributes, answers, object classes
    text_width: int = 0  # of the text encoder's vectors, for a model that keeps some; 0 otherwise
    aligned: bool = True  # whether the features live in the text encoder's space; precomputed ones do not
