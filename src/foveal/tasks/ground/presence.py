"""Whether a phrase holds in an image: its subject is there, has its colours, and so is what else it mentions."""

from itertools import takewhile
from statistics import fmean

import numpy as np

from foveal.boxes import Floats
from foveal.models.grounding.candidates import GroundingImage, GroundingQuery
from foveal.models.open_vocabulary.colours import colour_probs, colours_in
from foveal.probs import sigmoid
from foveal.tasks.ground.shipped import CAL
from foveal.text.lexicon import PEOPLE

BEST_PATCHES = 3


def phrase_probability(image: GroundingImage, query: GroundingQuery, box: Floats) -> float:
    """That of its least likely part. `box` is the best match, in pixels."""
    probs = [presence(image, query)]
    for mention in query.mentions:
        allowance = CAL.mentioned_class if mention.query.names_class else CAL.mentioned_other
        probs.append(float(sigmoid(scene_log_odds(image, mention.query) + allowance)))

    if colours := _colour_probs(image, query, box):
        probs.append(fmean(colours))  # one of several colours may cover too little of the box to be seen
    return min(probs)


def presence(image: GroundingImage, query: GroundingQuery) -> float:
    """The probability that the phrase's subject is there."""
    if not image.needs_detection(query):
        return float(sigmoid(scene_log_odds(image, query)))
    # The whole phrase makes up for a wrong parse, but it would also match any other thing that it names.
    phrase, vectors = query.phrase, [query.thing, query.noun]
    if not query.mentions or phrase.words[phrase.subject_length :][:1] == ("of",):
        vectors.append(query.vector)
    seen = max(_encoder_log_odds(image, vector) for vector in vectors)
    detected = _logit(image.detections(query)[1][0]) + CAL.encoder_weight * seen
    return float(sigmoid(max(detected, _detector_log_odds(image, query))))


def scene_log_odds(image: GroundingImage, query: GroundingQuery) -> float:
    """The stronger of the detector's and the encoder's evidence."""
    if not query.phrase.noun:  # "the one on the left" needs only some object
        return _logit(image.scene.scores.max(initial=0))
    seen = max(_encoder_log_odds(image, vector) for vector in (query.thing, query.noun))
    return max(_detector_log_odds(image, query), seen - CAL.undetected * query.names_class)


def _colour_probs(image: GroundingImage, query: GroundingQuery, box: Floats) -> list[float]:
    """For each colour of the subject, or of what it wears. One that follows another thing's name is that thing's."""
    phrase = query.phrase
    own = colours_in(word for word in phrase.words[: phrase.subject_length] if word != phrase.noun)
    others = {word for mention in query.mentions for word in mention.query.phrase.words}
    rest = () if query.negates else takewhile(lambda word: word not in others, phrase.words[phrase.subject_length :])
    one_colour = len(own) == 1 and not (phrase.plural or phrase.noun in PEOPLE or image.means_wearer(phrase))
    whole = own if one_colour and phrase.noun else []
    return [
        float(colour_probs(image.feature_store, image.image, box, colour, colour in whole)[0])
        for colour in colours_in([*own, *rest])
    ]


def _detector_log_odds(image: GroundingImage, query: GroundingQuery) -> float:
    named = image.people if image.means_wearer(query.phrase) else image.named(query.classes)
    even = CAL.even_for_class if query.names_class else CAL.even_for_synonym
    return _logit((named * image.scene.scores).max(initial=0)) - _logit(even)


def _encoder_log_odds(image: GroundingImage, vector: Floats) -> float:
    share = np.sort(image.shares(vector))[-BEST_PATCHES:].mean()
    cosine = (image.scene.features @ vector).max(initial=float(image.scene.vector @ vector))
    return CAL.patch_share * _logit(share) + CAL.region_cosine * float(cosine) + CAL.bias


def _logit(prob: float) -> float:
    return float(np.log((prob + 1e-4) / (1 - prob + 1e-4)))
