"""VQA accuracy, under the protocols of the data sets that use it."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from foveal.text.words import stem

Protocol = Literal["official", "normalised", "stemmed", "a-okvqa"]
PROTOCOLS: dict[Protocol, str] = {
    "official": "mean of min(1, matches/3) with each annotator left out; answers normalised unless all agree",
    "normalised": "mean of min(1, matches/3) with each annotator left out; answers always normalised",
    "stemmed": "mean of min(1, matches/3) with each annotator left out; answers normalised and Porter-stemmed",
    "a-okvqa": "min(1, matches/3) over all annotators; answers compared as written",
}
FEWEST_ANNOTATORS = 4  # with fewer, leaving one out would keep even a unanimous answer from full marks
NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_ENDINGS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'ll": "how it somebody someone something they what who why you",
    "'s": "he how somebody someone that there what when where who why",
    "'re": "there they what why you",
    "n't've": "could had might should would",
    "'d've": "he it she somebody someone something there they we who you y'all",
}
_CONTRACTIONS = [word + ending for ending, words in _ENDINGS.items() for word in words.split()]
_CONTRACTIONS += ["ma'am", "o'clock", "'twas", "y'all", "y'all'll", "'ow's'at"]
# The official table restores a contraction that lacks one apostrophe, and has this one the wrong way round.
_WORDS = {word[:i] + word[i + 1 :]: word for word in _CONTRACTIONS for i, mark in enumerate(word) if mark == "'"}
_WORDS |= {"somebody'd": "somebodyd", "none": "0"} | {word: str(number) for number, word in enumerate(NUMBER_WORDS)}


@lru_cache(maxsize=2**16)
def normalise(answer: str) -> str:
    """Lower case, without punctuation and articles, and with small numbers as digits."""
    written = text = _trimmed(answer)
    in_number = re.search(r"\d,\d", written)
    for mark in _MARKS:
        beside_space = f"{mark} " in written or f" {mark}" in written
        text = text.replace(mark, "" if in_number or beside_space else " ")
    words = re.sub(r"\.(?!\d)", "", text).lower().split()
    return " ".join(_WORDS.get(word, word) for word in words if word not in ("a", "an", "the"))


def credit(matches: int, annotators: int) -> float:
    """The score of an answer that some annotators gave: of ten, 0.3, 0.6 and 0.9 for one to three, and then 1."""
    if annotators < FEWEST_ANNOTATORS:
        return float(matches > 0)
    return (matches * min(1, (matches - 1) / 3) + (annotators - matches) * min(1, matches / 3)) / annotators


def votes(answers: Sequence[str]) -> Counter[str]:
    """How many annotators gave each answer, once it is normalised."""
    return Counter(map(normalise, answers))


def accuracy(prediction: str, answers: Sequence[str], protocol: Protocol = "normalised") -> float:
    """One question's score, from 0 to 1. With under four answers it is 1 for matching any, once normalised."""
    if not prediction.strip():
        return 0.0
    texts = [_trimmed(text) for text in (prediction, *answers)]
    few = len(answers) < FEWEST_ANNOTATORS
    if protocol == "a-okvqa" and not few:
        return min(1, texts[1:].count(texts[0]) / 3)
    if protocol != "official" or few or len(set(texts[1:])) > 1:
        texts = [normalise(text) for text in texts]
    if protocol == "stemmed":
        texts = [" ".join(map(stem, text.split())) for text in texts]
    return credit(texts[1:].count(texts[0]), len(answers))


def answer_type(answers: Sequence[str]) -> str:
    """VQA's three types, judged by the commonest answer."""
    [(commonest, _)] = votes(answers).most_common(1)
    if commonest in ("yes", "no"):
        return "yes/no"
    return "number" if commonest.isdecimal() else "other"


def _trimmed(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()
