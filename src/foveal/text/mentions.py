"""Which of a detector's classes an English question names, and which it asks to count."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from foveal.boxes import nms
from foveal.scenes import Scene
from foveal.text.lexicon import PEOPLE, word_set
from foveal.text.words import singular, split_words

_SAME = {
    "people": "person", "human": "person", "individual": "person", "plane": "airplane", "jet": "airplane",
    "aeroplane": "airplane", "bike": "bicycle", "motorbike": "motorcycle", "sofa": "couch", "table": "dining table",
    "television": "tv", "fridge": "refrigerator", "phone": "cell phone", "cellphone": "cell phone", "cattle": "cow",
    "doughnut": "donut", "hotdog": "hot dog", "knive": "knife", "mice": "mouse", "hydrant": "fire hydrant",
    "racket": "tennis racket", "bat": "baseball bat", "plant": "potted plant", "busse": "bus", "ball": "sports ball",
}  # fmt: skip
_GROUPS = {
    "animal": ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"),
    "vehicle": ("car", "motorcycle", "bus", "truck"),
}
_SOME_PEOPLE = PEOPLE | {"passenger"}
_COUNTING = re.compile(r"(?:\bhow many(?: of the)?|\bnumber of|^count the) (.+)")
# Words that ask for nothing more than how many there are.
ABOUT_THE_PICTURE = word_set(
    "are is there here in on the this that these a picture photo photograph image pic scene shot frame view shown "
    "pictured visible seen present depicted displayed featured can do you we be see appear total altogether"
)
_AFTER_NOUN = ABOUT_THE_PICTURE | word_set("have has does did at with near of were was could would")
SAME_THING = 0.7  # the IoU above which two detections are counted once


def classes_of(noun: str, class_names: Collection[str]) -> frozenset[str]:
    """The classes that a noun means, in the singular or the plural."""
    one = singular(noun)
    meant = {noun, one, _SAME.get(one), *_GROUPS.get(one, ()), "person" if one in _SOME_PEOPLE else None}
    return frozenset(name for name in class_names if name.lower() in meant)


def mentioned(question: str, class_names: Collection[str]) -> frozenset[str]:
    """Every class that the question names. "Hot dog" does not name a dog."""
    words = [word.removesuffix("'s") for word in split_words(question)]
    found: set[str] = set()
    while words:
        classes, length = _leading(words, class_names)
        found |= classes
        words = words[length:]
    return frozenset(found)


def counted(question: str, class_names: Collection[str]) -> tuple[frozenset[str], bool]:
    """The classes that the question asks to count, and whether it wants all of them, not only red or seated ones."""
    asked = _COUNTING.search(" ".join(split_words(question)))
    words = asked[1].split() if asked else []
    for start in range(min(3, len(words))):
        if words[start] in _AFTER_NOUN:
            break
        classes, length = _leading(words[start:], class_names)
        rest = words[start + length :]
        if classes and (not rest or rest[0] in _AFTER_NOUN or rest[0].endswith("ing")):  # "train cars" are not trains
            some = singular(words[start]) in _SOME_PEOPLE - {"person", "people", "human"}
            if start and classes_of(words[start - 1], class_names) and words[start - 1] not in PEOPLE:
                break  # nor are they cars
            return classes, not start and not some and ABOUT_THE_PICTURE.issuperset(rest)
    return frozenset(), False


def detections(scene: Scene, classes: Collection[str]) -> list[int]:
    """The regions of those classes, most confident first, with each thing once."""
    found = [region for region, label in enumerate(scene.labels) if label in classes]
    return [found[index] for index in nms(scene.boxes[found], SAME_THING)]


def count_distribution(confidences: Sequence[float] | np.ndarray, most: int) -> np.ndarray:
    """The probability of each count from 0 to `most` or more, if each confidence is that of a true detection."""
    probs = np.eye(1, most + len(confidences) + 1)[0]
    for confidence in confidences:
        probs = (1 - confidence) * probs + confidence * np.roll(probs, 1)
    return np.append(probs[:most], probs[most:].sum())


def _leading(words: Sequence[str], class_names: Collection[str]) -> tuple[frozenset[str], int]:
    """The classes that the first word or two name, and how many words that takes."""
    if len(words) > 1 and (classes := classes_of(" ".join(words[:2]), class_names)):
        return classes, 2
    return classes_of(words[0], class_names), 1
