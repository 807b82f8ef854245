"""A person's gender and age are only ever judged from appearance, so a word for either needs clear evidence."""

from functools import cache

import numpy as np

from foveal.boxes import Floats
from foveal.probs import sigmoid
from foveal.tasks.describe.calibration import CAL
from foveal.tasks.describe.phrasebook import phrasebook
from foveal.text.lexicon import word_set
from foveal.text.words import words

# The probability that people would agree, which each claim needs. "A man" says little of age, so that needs less.
MIN_PROBS = {"male": 0.9, "female": 0.9, "child": 0.9, "adult": 0.5}
GENDERED_WORDS = {
    "male": word_set("man men boy boys guy guys dude male males gentleman gentlemen father dad groom he his him"),
    "female": word_set("woman women girl girls lady ladies female females mother mom bride she her"),
}
_NOUNS: dict[tuple[str | None, ...], str] = {  # by gender and age; None says neither
    ("male", "adult"): "a man",
    ("female", "adult"): "a woman",
    ("male", "child"): "a boy",
    ("female", "child"): "a girl",
    (None, "child"): "a child",
}
_CLAIMS = {noun: claims for claims, noun in _NOUNS.items()}


def male_leaning(vectors: Floats) -> Floats:
    """How much greater the cosines are with male nouns than with female ones."""
    return vectors @ _direction(("a man", "a boy"), ("a woman", "a girl"))


def child_leaning(vectors: Floats) -> Floats:
    return vectors @ _direction(("a boy", "a girl", "a child"), ("a man", "a woman", "a person"))


@cache
def _direction(towards: tuple[str, ...], away: tuple[str, ...]) -> Floats:
    vectors = {noun.text: vector for noun, vector in zip(phrasebook().nouns, phrasebook().noun_vectors, strict=True)}
    return np.mean([vectors[noun] for noun in towards], axis=0) - np.mean([vectors[noun] for noun in away], axis=0)


def evident_noun(noun: str, vector: Floats) -> str:
    """A region's noun, less what is not clear: "a girl" may become "a child" or "a person". Other nouns stay."""
    if noun not in _CLAIMS:
        return noun
    male = sigmoid(CAL.male_slope * male_leaning(vector) + CAL.male_bias)
    child = sigmoid(CAL.child_slope * child_leaning(vector) + CAL.child_bias)
    probs = {"male": male, "female": 1 - male, "child": child, "adult": 1 - child}
    claims = tuple(claim if claim and probs[claim] >= MIN_PROBS[claim] else None for claim in _CLAIMS[noun])
    return _NOUNS.get(claims, "a person")


def genders_named(text: str) -> set[str]:
    return {gender for gender, own in GENDERED_WORDS.items() if not own.isdisjoint(words(text))}
