"""Whether a phrase holds in an image: its subject is there, has its colours, and so is what else it mentions."""

import numpy as np

from foveal.boxes import Floats
from foveal.models.grounding.candidates import GroundingImage, Query
from foveal.models.open_vocabulary.colours import colour_probs, colours_in
from foveal.probs import sigmoid
from foveal.tasks.ground.shipped import CAL
from foveal.text.lexicon import PEOPLE

BEST_PATCHES = 3


def phrase_probability(image: GroundingImage, query: Query, box: Floats) -> float:
    """That of its least likely part. `box` is the best match, in pixels."""
    probs = [presence(image, query)]
    for mention in query.mentions:
        allowance = CAL.mentioned_class if mention.query.names_class else CAL.mentioned_other
        probs.append(float(sigmoid(scene_log_odds(image, mention.query) + allowance)))

    phrase = query.phrase
    own = colours_in(word for word in phrase.words[: phrase.subject_length] if word != phrase.noun)
    is_plain = len(own) == 1 and not (phrase.plural or phrase.noun in PEOPLE or image.means_wearer(phrase))
    others = {word for mention in query.mentions for word in colours_in(mention.query.phrase.words)}
    for colour in colours_in(word for word in phrase.words if word != phrase.noun):
        if colour in own or not (colour in others or query.negates):
            whole = is_plain and colour in own and bool(phrase.noun)
            probs.append(float(colour_probs(image.feature_store, image.image, box, colour, whole)[0]))
    return min(probs)


def presence(image: GroundingImage, query: Query) -> float:
    """The probability that the phrase's subject is there. For a thing outside the classes, `detect` must see it too."""
    if image.needs_detection(query):
        return max(float(image.detections(query)[1][0]), float(sigmoid(_detector_log_odds(image, query))))
    return float(sigmoid(scene_log_odds(image, query)))


def scene_log_odds(image: GroundingImage, query: Query) -> float:
    """The stronger of the detector's and the encoder's evidence."""
    if not query.phrase.noun:  # "the one on the left" needs only some object
        return _logit(image.scene.scores.max(initial=0))
    seen = max(_encoder_log_odds(image, vector) for vector in (query.thing, query.noun))
    return max(_detector_log_odds(image, query), seen - CAL.undetected * query.names_class)


def _detector_log_odds(image: GroundingImage, query: Query) -> float:
    named = image.people if image.means_wearer(query.phrase) else image.named(query.classes)
    even = CAL.even_for_class if query.names_class else CAL.even_for_synonym
    return _logit((named * image.scene.scores).max(initial=0)) - _logit(even)


def _encoder_log_odds(image: GroundingImage, vector: Floats) -> float:
    share = np.sort(image.shares(vector))[-BEST_PATCHES:].mean()
    cosine = (image.scene.features @ vector).max(initial=float(image.scene.vector @ vector))
    return CAL.patch_share * _logit(share) + CAL.region_cosine * float(cosine) + CAL.bias


def _logit(prob: float) -> float:
    return float(np.log((prob + 1e-4) / (1 - prob + 1e-4)))
