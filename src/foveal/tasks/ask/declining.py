"""When not to answer: the question's subject is not in the picture, or none of its choices fits.

Among what each test weighs is the language model's answer to a yes-or-no question.
"""

from collections.abc import Callable
from dataclasses import dataclass

from foveal.calibration import read_calibration
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.tasks.describe.phrasebook import with_article
from foveal.tasks.search.batch import gallery_of
from foveal.tasks.search.scoring import score_term, text_term
from foveal.text.mentions import classes_of
from foveal.text.words import singular

YesOrNo = Callable[[str], float]  # from a question about the picture to the log odds of "yes"
LIKELY_CHOICE = -2.0  # the log-probability above which a choice needs no second opinion


@dataclass(frozen=True)
class AskCalibration:
    """The weights of four linear tests, each of which declines below zero."""

    # A subject that is one of the detector's classes.
    class_scene: float
    class_model: float
    class_bias: float
    # Any other subject.
    word_scene: float
    word_model: float
    word_bias: float
    # A subject's colour.
    colour_log_prob: float
    colour_model: float
    colour_bias: float
    # The best of the choices.
    choice_log_prob: float
    choice_model: float
    choice_bias: float


CAL = read_calibration("ask", AskCalibration)


def is_absent(feature_store: FeatureStore, scene: Scene, noun: str, yes_or_no: YesOrNo) -> bool:
    seen = scene_log_odds(feature_store, scene, noun)
    if seen > 0:
        return False
    said = yes_or_no(presence_question(noun))
    if classes_of(noun, feature_store.class_names):
        return CAL.class_scene * seen + CAL.class_model * said + CAL.class_bias < 0
    return CAL.word_scene * seen + CAL.word_model * said + CAL.word_bias < 0


def lacks_colour(log_prob: float, yes_log_odds: float) -> bool:
    """From the colour as the reply to "what colour is the car?", and from the reply to "is there a red car?"."""
    return CAL.colour_log_prob * log_prob + CAL.colour_model * yes_log_odds + CAL.colour_bias < 0


def fits(question: str, choice: str, log_prob: float, yes_or_no: YesOrNo) -> bool:
    """`log_prob` is that of the choice as the reply to the bare question."""
    if log_prob > LIKELY_CHOICE:
        return True
    said = yes_or_no(choice_question(question, choice))
    return CAL.choice_log_prob * log_prob + CAL.choice_model * said + CAL.choice_bias >= 0


def scene_log_odds(feature_store: FeatureStore, scene: Scene, noun: str) -> float:
    """Search's score. A table need not be the detector's dining table, so the word counts as well as its classes."""
    gallery, names = gallery_of([scene], feature_store), {noun, *classes_of(noun, feature_store.class_names)}
    return max(float(score_term(gallery, text_term(feature_store, name)).log_odds[0]) for name in names)


def presence_question(noun: str) -> str:
    plural = singular(noun) != noun or noun in ("people", "men", "women", "children")
    return f"Are there {noun} in the picture?" if plural else f"Is there {with_article(noun)} in the picture?"


def choice_question(question: str, choice: str) -> str:
    return f"{question} Is it {choice}?"
