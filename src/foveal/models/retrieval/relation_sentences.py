"""Pairs of a true and a false sentence that differ only in who does what, or where. They need no labelling.

Sentences about left, right, above and below are made from boxes. A caption's false twin has its roles, its colours or
its preposition swapped. All of this is for English.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, permutations
from pathlib import Path

from foveal.boxes import area, centres, to_box, to_unit
from foveal.data.rows import Object, PairRow
from foveal.store.features import FeatureStore
from foveal.text.lexicon import BASIC_COLOURS, word_set
from foveal.text.phrases import scene_graph
from foveal.text.words import split_words

Placement = tuple[str, str, str]  # a thing, its side, and the other thing

MIN_SCORE = 0.7  # of a detection that a sentence names
MIN_AREA = 0.004  # of the image
MIN_OFFSET = 0.06  # between the centres, as a share of the image's side
OPPOSITE = {"left": "right", "right": "left", "above": "below", "below": "above"}

SIDEWAYS = "to the # of|# of|on the # of|at the # side of|on the #-hand side of|further # than"
PREDICATES = {
    "left": SIDEWAYS.replace("#", "left").split("|"),
    "right": SIDEWAYS.replace("#", "right").split("|"),
    "above": ["above", "over", "higher than", "hanging over", "high above", "atop"],
    "below": ["below", "under", "beneath", "underneath", "lower than"],
}
FRAMES = (
    "a {a} {predicate} a {b}",
    "the {a} is {predicate} the {b}",
    "there is a {a} {predicate} the {b}",
    "a {a} that is located {predicate} a {b}",
    "a {a} just {predicate} a {b}",
    "a {a} positioned directly {predicate} a {b}",
    "{predicate} the {b} is a {a}",
    "{predicate} a {b} there is a {a}",
)
SIDEWAYS_FRAMES = (
    "a {b} with a {a} to its {side}",
    "the {b} has a {a} on its {side}",
    "a {b}, and to its {side} is a {a}",
    "a {b} that has at its {side} a {a}",
    "a {a} on the {side} and a {b} on the {opposite}",
    "on the {side} is a {a}, and on the {opposite} is a {b}",
)
UPRIGHT_FRAMES = (
    "a {b} with a {a} {predicate} it",
    "the {b} has a {a} {predicate} it",
    "a {b}, and {predicate} it is a {a}",
)

# With one of these between two things, the sentence stays true when they are swapped.
SYMMETRIC = word_set("and or with next near beside by alongside opposite across against close")
_OPPOSED = (
    ("left", "right"),
    ("above", "below"),
    ("on top of", "underneath"),
    ("over", "under"),
    ("in front of", "behind"),
    ("inside", "outside"),
)
OPPOSITE_PREPOSITIONS = {word: other for pair in _OPPOSED for word, other in permutations(pair)}


def placements(objects: Sequence[Object], size_wh: tuple[int, int]) -> list[Placement]:
    """Each that clearly holds, for things that are the only ones of their classes and are not tiny."""
    counts = Counter(thing.label for thing in objects)
    boxes = {thing.label: to_unit(thing.box, size_wh) for thing in objects if counts[thing.label] == 1}
    points = {label: centres(box)[0] for label, box in boxes.items() if area(box)[0] >= MIN_AREA}
    found = []
    for a, b in permutations(points, 2):
        dx, dy = points[a] - points[b]
        offsets = {"left": -dx, "right": dx, "above": -dy, "below": dy}
        found += [(a, side, b) for side, offset in offsets.items() if offset > MIN_OFFSET]
    return found


def sentence_pairs(facts: Sequence[Placement], rng: random.Random, count: int) -> Iterator[tuple[str, str]]:
    """Up to `count` true sentences, each with the false one that swaps its two things."""
    for a, side, b in rng.sample(facts, min(count, len(facts))):
        frame = rng.choice(FRAMES[:2] * 3 + FRAMES + (SIDEWAYS_FRAMES if side in ("left", "right") else UPRIGHT_FRAMES))
        words = {"predicate": rng.choice(PREDICATES[side]), "side": side, "opposite": OPPOSITE[side]}
        yield frame.format(a=a, b=b, **words), frame.format(a=b, b=a, **words)


def relation_rows(images: Sequence[Path], feature_store: FeatureStore, count: int) -> list[PairRow]:
    """Up to `count` pairs for each image, from the boxes of its confident detections."""
    if not count:
        return []
    rng, rows = random.Random(0), []
    for image, scene in zip(images, feature_store.scenes(images), strict=True):
        regions = zip(scene.labels, scene.boxes, scene.scores, strict=True)
        objects = [Object(label, to_box(box)) for label, box, score in regions if label and score >= MIN_SCORE]
        rows += [PairRow(image, *pair) for pair in sentence_pairs(placements(objects, scene.size_wh), rng, count)]
    return rows


def swapped_captions(caption: str) -> list[str]:
    """The caption with two roles, two colours or a preposition swapped, in each way that it allows."""
    words = split_words(caption)
    swaps = [
        {triple.subject: triple.object, triple.object: triple.subject}
        for triple in scene_graph(caption)[1]
        if SYMMETRIC.isdisjoint(triple.predicate)
    ]
    text = f" {' '.join(words)} "
    for first, second in combinations([word for word in words if word in BASIC_COLOURS], 2):
        if f" {first} and {second} " not in text and f" {first} {second} " not in text:  # or they are of one thing
            swaps.append({first: second, second: first})
    swaps += [{word: other} for word, other in OPPOSITE_PREPOSITIONS.items()]
    return [*dict.fromkeys(swapped for swap in swaps if (swapped := _replace(text, swap)) != text.strip())]


def swapped_pairs(captions: Sequence[str], rng: random.Random, count: int) -> list[tuple[str, str]]:
    """Up to `count` of an image's captions, each with one of its `swapped_captions`."""
    if not count:
        return []
    pairs = [(caption, swapped) for caption in captions for swapped in swapped_captions(caption)]
    return rng.sample(pairs, min(count, len(pairs)))


def _replace(text: str, replacements: dict[str, str]) -> str:
    """Replace whole words and phrases, all at once. Each must have a space on both sides."""
    phrases = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(rf"(?<= )({phrases})(?= )", lambda found: replacements[found[0]], text).strip()
