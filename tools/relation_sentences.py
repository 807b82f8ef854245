"""Sentences about left, right, above and below, made from labelled boxes."""

from collections import Counter
from itertools import permutations

from foveal.boxes import area, centres, to_unit
from foveal.data.headers import upright_size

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


def placements(row):
    """Each (a, side, b) that clearly holds, for things that are the only ones of their classes and are not tiny."""
    counts, size_wh = Counter(thing.label for thing in row.objects), upright_size(row.image)
    boxes = {thing.label: to_unit(thing.box, size_wh) for thing in row.objects if counts[thing.label] == 1}
    points = {label: centres(box)[0] for label, box in boxes.items() if area(box)[0] >= MIN_AREA}
    found = []
    for a, b in permutations(points, 2):
        dx, dy = points[a] - points[b]
        offsets = {"left": -dx, "right": dx, "above": -dy, "below": dy}
        found += [(a, side, b) for side, offset in offsets.items() if offset > MIN_OFFSET]
    return found


def sentence_pairs(row, rng, count):
    """Up to `count` true sentences, each with the false one that swaps its two things."""
    facts = placements(row)
    for a, side, b in rng.sample(facts, min(count, len(facts))):
        frame = rng.choice(FRAMES[:2] * 3 + FRAMES + (SIDEWAYS_FRAMES if side in ("left", "right") else UPRIGHT_FRAMES))
        words = {"predicate": rng.choice(PREDICATES[side]), "side": side, "opposite": OPPOSITE[side]}
        yield frame.format(a=a, b=b, **words), frame.format(a=b, b=a, **words)
