"""Whether the thing that a phrase names is in the image at all.

The numbers were chosen on COCO training images, asked for classes that they do and do not show.
"""

import numpy as np

from foveal.boxes import Floats
from foveal.models.grounding.candidates import Query, Sight
from foveal.probs import sigmoid

# A logistic regression on the share of the best patches and the cosine of the best region.
SHARE_WEIGHT, COSINE_WEIGHT, BIAS = 1.0, 69.0, -1.7
BEST_PATCHES = 3
# The detector confidence that counts as even odds: low for its own class names, as it seldom invents an object.
EVEN_FOR_CLASS, EVEN_FOR_KIN = 0.2, 0.35
DOUBT = 1.5  # in logits: what the encoder must overcome where the detector knows the class and has not found it


def presence(sight: Sight, query: Query) -> float:
    """From 0 to 1: the stronger of the detector's and the encoder's evidence."""
    scene = sight.scene
    if not query.phrase.noun:  # "the one on the left" needs only some object
        return float(sigmoid(_logit(scene.scores.max(initial=0))))
    exact = query.classes.max(initial=0) == 1
    named = sight.people if sight.means_wearer(query.phrase) else sight.named(query.classes)
    detected = _logit((named * scene.scores).max(initial=0)) - _logit(EVEN_FOR_CLASS if exact else EVEN_FOR_KIN)
    seen = max(_seen(sight, vector) for vector in (query.thing, query.noun)) - DOUBT * exact
    return float(sigmoid(max(detected, seen)))


def _seen(sight: Sight, vector: Floats) -> float:
    share = np.sort(sight.shares(vector))[-BEST_PATCHES:].mean()
    cosine = (sight.scene.features @ vector).max(initial=float(sight.scene.vector @ vector))
    return SHARE_WEIGHT * _logit(share) + COSINE_WEIGHT * float(cosine) + BIAS


def _logit(chance: float) -> float:
    return float(np.log((chance + 1e-4) / (1 - chance + 1e-4)))
