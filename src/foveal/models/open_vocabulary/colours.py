"""Whether a thing has the colour that a phrase gives it. A text's cosine hardly falls for a wrong colour, so the
colours are made to compete on a crop.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from foveal.boxes import Floats, as_boxes
from foveal.models.open_vocabulary import with_default_encoder, without_determiner
from foveal.models.open_vocabulary.assets import CAL, logistic, vectors
from foveal.perception.image import ImageSource
from foveal.store.features import FeatureStore
from foveal.text.lexicon import BASIC_COLOURS


def colours_in(words: Iterable[str]) -> list[str]:
    spelt = ("grey" if word == "gray" else word for word in words)
    return [word for word in dict.fromkeys(spelt) if word in BASIC_COLOURS]


def split_colour(phrase: str) -> tuple[str | None, str]:
    """Split "a red car" into "red" and "car". A phrase that does not start with a colour gives None and itself."""
    first, *rest = without_determiner(phrase)
    colours = colours_in([first])
    return (colours[0], " ".join(rest)) if colours and rest else (None, phrase)


def colour_probs(
    feature_store: FeatureStore, image: ImageSource, boxes: ArrayLike, colour: str, whole: bool = True
) -> Floats:
    """For each box in pixels. Unless it is the `whole` thing's colour, a part of it will do, such as a shirt."""
    features = colour_features(feature_store, image, boxes)[:, BASIC_COLOURS.index(colour)]
    return logistic(CAL.own_colour if whole else CAL.part_colour, features)


def colour_features(feature_store: FeatureStore, image: ImageSource, boxes: ArrayLike) -> Floats:
    """Boxes x colours x 2: each colour's cosine less the mean one, and less the best one."""
    cosines = with_default_encoder(feature_store).crops(image, as_boxes(boxes)) @ vectors("colours").T
    mean, best = cosines.mean(axis=1, keepdims=True), cosines.max(axis=1, keepdims=True)
    return 100 * np.stack([cosines - mean, cosines - best], axis=-1)
