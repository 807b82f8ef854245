"""Referring expressions made from a scene's confident detections, by position, order, size, colour and neighbour.

A template is used only where it fits one object by a clear margin.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from foveal.boxes import Floats, area, centres, from_frames, hull, intersection
from foveal.models.grounding.candidates import BACKGROUND, GroundingImage
from foveal.text.lexicon import WORN

MIN_SCORE = 0.8
MIN_AREA = 0.015  # of the image: people seldom refer to less
MARGIN = 0.08  # of the image's side, between neighbours in an order

# Each order is a direction in (centre x, centre y, bottom edge, square root of area, height), and what its first is
# called.
_ORDERS = (
    ((-1, 0, 0, 0, 0), ("left {}", "the {} on the left", "{} far left", "leftmost {}", "{} at 9 o clock")),
    ((1, 0, 0, 0, 0), ("right {}", "the {} on the right", "{} far right", "rightmost {}", "{} at 3 o clock")),
    ((0, -1, 0, 0, 0), ("top {}", "the {} at the top", "upper {}", "highest {}", "{} at 12 o clock")),
    ((0, 1, 0, 0, 0), ("bottom {}", "the {} at the bottom", "lower {}", "lowest {}", "{} at 6 o clock")),
    ((0, 0, 0.6, 0.6, 0), ("front {}", "closest {}", "the {} in the foreground", "{} nearest to us", "near {}")),
    (
        (0, 0, -0.6, -0.6, 0),
        ("{} in back", "farthest {}", "the {} in the background", "furthest {}", "far {}", "{} in the distance"),
    ),
    ((0, 0, 0, 1, 0), ("big {}", "the largest {}", "bigger {}", "large {}", "biggest {}")),
    ((0, 0, 0, -1, 0), ("small {}", "the smallest {}", "little {}", "smaller {}")),
    ((0, 0, 0, 0, 0.7), ("tall {}", "taller {}", "the tallest {}")),
    ((0, 0, 0, 0, -0.7), ("short {}", "shorter {}", "the shortest {}")),
)
# Each side of a neighbour is a direction in (x, y).
_SIDES = (
    ((-1, 0), ("left of", "to the left of")),
    ((1, 0), ("right of", "to the right of")),
    ((0, -1), ("above",)),
    ((0, 1), ("below", "under")),
)
# Things for which the detector has no class.
_THINGS = (
    *(word for word in BACKGROUND if word not in ("table", "food", "background")),
    *("jacket", "hat", "helmet", "shorts", "dress", "shoe", "wheel", "door", "lamp", "pole", "flower", "curtain"),
    *("shelf", "cabinet", "box", "basket", "towel", "rug", "bush", "sidewalk", "street", "beach", "hill", "roof"),
)
_COUNTS = ("two", "three", "four", "five")
_ORDINALS = (("first",), ("second", "2nd"), ("third", "3rd"), ("fourth",))
# A kind's first turn and the interval between its turns, where they are not 0 and 1.
_TURNS = {"name": (1, 1), "group": (-0.5, 1), "count": (-0.5, 1), "order": (0, 0.5), "unlabelled": (0, 0.5)}
_PEOPLE = ("person", "person", "guy")
# Upper ends, in degrees of hue.
_HUES = ((14, "red"), (38, "orange"), (68, "yellow"), (170, "green"), (255, "blue"), (295, "purple"), (340, "pink"))
_COLOURS = (*(name for _, name in _HUES), "black", "white", "other")

Template = tuple[int, Sequence[str]]  # an object, and ways to say one thing about it


def synthesise(
    grounding_image: GroundingImage, image: Image.Image, count: int, rng: np.random.Generator
) -> list[tuple[str, Floats]]:
    """Up to `count` expressions, each with its box as fractions of the image."""
    boxes, labels = grounding_image.boxes, grounding_image.scene.labels
    confident = np.flatnonzero((grounding_image.scene.scores >= MIN_SCORE) & (area(boxes) >= MIN_AREA / 3)).tolist()
    kinds: dict[str, list[tuple[Floats, Sequence[str]]]] = defaultdict(list)
    kinds["unlabelled"] += _unlabelled(grounding_image, image)
    for label in dict.fromkeys(labels[index] for index in confident):
        group = [index for index in confident if labels[index] == label]
        found: dict[str, Iterable[Template]] = {"name": [(group[0], ("{}", "the {}", "a {}"))]}
        if len(group) > 1:
            found = {
                "order": _by_extreme(boxes, group),
                "count": _by_ordinal(boxes, group),
                "edge": _by_edge(boxes, group),
                "colour": _by_colour(image, boxes, group, label == "person"),
                "neighbour": _by_neighbour(boxes, group, [index for index in confident if index not in group], labels),
            }
            kinds["group"] += _as_group(boxes[group], str(label))
        nouns = _PEOPLE if label == "person" else (label,)
        for kind, templates in found.items():
            kinds[kind] += [
                (boxes[index], [way.format(noun) for way in wordings for noun in nouns])
                for index, wordings in templates
            ]
    # Kinds take turns, so that the plentiful ones do not crowd out the others.
    ranked = []
    for kind, boxed in kinds.items():
        first_turn, interval = _TURNS.get(kind, (0, 1))
        for turn, (box, wordings) in zip(rng.permutation(len(boxed)), boxed, strict=True):
            if area(box)[0] >= MIN_AREA:
                ranked.append((first_turn + turn * interval + rng.random(), str(rng.choice(wordings)), box))
    return [(text, box) for _, text, box in sorted(ranked, key=lambda entry: entry[0])[:count]]


def _unlabelled(grounding_image: GroundingImage, image: Image.Image) -> Iterator[tuple[Floats, Sequence[str]]]:
    """Things outside the classes that the patches clearly show, boxed by `detect`."""
    for word, vector in zip(_THINGS, grounding_image.feature_store.phrases(_THINGS), strict=True):
        if np.sort(grounding_image.shares(vector))[-3] <= 0.5:
            continue
        boxes, _ = grounding_image.detect(word)
        shares = _colour_histogram(image, boxes[0], person=False)[:-1]
        names = [word, f"{_COLOURS[shares.argmax()]} {word}"] if shares.max() > 0.45 else [word]
        articles = ("the ", "a ", "his ", "her ") if word in WORN else ("the ", "a ", "")
        yield boxes[0], [article + name for article in articles for name in names]
        if len(boxes) > 1:
            extremes = list(_by_extreme(boxes, list(range(len(boxes)))))
            for index, wordings in extremes[:2]:
                yield boxes[index], [f"the {wordings[0].format(word)}"]


def _as_group(boxes: Floats, label: str) -> Iterator[tuple[Floats, Sequence[str]]]:
    if label.endswith(("s", "ch", "sh", "fe", "sheep")):  # these have no regular plural
        return
    count = _COUNTS[len(boxes) - 2] if len(boxes) - 2 < len(_COUNTS) else "several"
    plurals = ("people", "people", "guys") if label == "person" else (f"{label}s",)
    quantifiers = (f"{count} ", f"{count} ", "the ", "", "a couple of " if len(boxes) == 2 else "a group of ")
    yield hull(boxes), [quantifier + plural for quantifier in quantifiers for plural in plurals]


def _geometry(boxes: Floats) -> Floats:
    return np.column_stack([centres(boxes), boxes[:, 3], np.sqrt(area(boxes)), boxes[:, 3] - boxes[:, 1]])


def _by_extreme(boxes: Floats, group: list[int]) -> Iterator[Template]:
    geometry = _geometry(boxes[group])
    for direction, wordings in _ORDERS:
        values = geometry @ direction
        second, first = np.argsort(values)[-2:]
        if values[first] - values[second] > MARGIN * (1 if direction[0] else 1.5):
            yield group[first], wordings
    for vertical, rise in (("top", -1), ("bottom", 1)):
        for side, run in (("left", -1), ("right", 1)):
            inside = np.flatnonzero((((geometry[:, :2] - 0.5) * (run, rise)) > MARGIN).all(axis=1))
            if len(inside) == 1 and len(group) > 2:
                yield group[inside[0]], (f"{vertical} {side} {{}}",)


def _by_ordinal(boxes: Floats, group: list[int]) -> Iterator[Template]:
    xs = centres(boxes[group])[:, 0]
    order = np.argsort(xs)
    gaps = np.diff(xs[order], prepend=-1, append=2)
    for index, member in enumerate(order.tolist()):
        if min(gaps[index : index + 2]) < MARGIN / 2:
            continue
        if len(group) in (3, 5) and index == len(group) // 2:
            yield group[member], ("middle {}", "the {} in the middle", "center {}")
        for side, rank in (("left", index), ("right", len(group) - 1 - index)):
            if rank < len(_ORDINALS) and len(group) > 2:
                forms = ("{0} {{}} from the {1}", "{{}} {0} from {1}")
                yield group[member], [form.format(word, side) for word in _ORDINALS[rank] for form in forms]


def _by_edge(boxes: Floats, group: list[int]) -> Iterator[Template]:
    cut = (boxes[group, 0] < 0.01) | (boxes[group, 2] > 0.99)
    if cut.sum() == 1 and area(boxes[group])[cut][0] < area(boxes[group]).max() / 2:
        yield group[cut.argmax()], ("partial {}", "{} cut off", "half {}", "partially visible {}", "{} at the edge")


def _by_colour(image: Image.Image, boxes: Floats, group: list[int], people: bool) -> Iterator[Template]:
    shares = np.stack([_colour_histogram(image, boxes[index], people) for index in group])
    for colour, name in enumerate(_COLOURS[:-1]):
        second, first = np.argsort(shares[:, colour])[-2:]
        # Skin, fur and wood all pass for orange.
        if shares[first, colour] > 0.45 and shares[second, colour] < 0.15 and name != "orange":
            wordings = (
                (f"{{}} in {name}", f"{name} shirt", f"the {{}} wearing a {name} shirt")
                if people
                else (f"{name} {{}}",)
            )
            yield group[first], wordings


def _colour_histogram(image: Image.Image, unit_box: Floats, person: bool) -> Floats:
    """How much of the middle of an object, or of a person's chest, has each colour."""
    part = np.array([0.3, 0.25, 0.7, 0.55] if person else [0.25, 0.25, 0.75, 0.75])
    box = from_frames(part, unit_box) * (image.size * 2)
    sample = image.resize((12, 12), Image.Resampling.NEAREST, tuple(box)).convert("HSV")
    hue, saturation, value = np.asarray(sample).reshape(-1, 3).T / 255
    names = np.digitize(360 * hue, [end for end, _ in _HUES]) % len(_HUES)
    names[(saturation < 0.4) | (value < 0.3)] = _COLOURS.index("other")
    names[value < 0.2] = _COLOURS.index("black")
    names[(value > 0.72) & (saturation < 0.14)] = _COLOURS.index("white")
    return (np.bincount(names, minlength=len(_COLOURS)) / len(names)).astype(np.float32)


def _by_neighbour(
    boxes: Floats, group: list[int], others: list[int], labels: Sequence[str | None]
) -> Iterator[Template]:
    names = [labels[other] for other in others]
    for other, name in zip(others, names, strict=True):
        if names.count(name) > 1:
            continue
        offsets = centres(boxes[group]) - centres(boxes[other])
        for direction, links in _SIDES:
            along = offsets @ direction
            if (along > 0).sum() == 1 and along.max() > MARGIN:
                yield group[along.argmax()], [f"{{}} {link} the {name}" for link in links]
        distances = np.linalg.norm(offsets, axis=1)
        first, second = np.argsort(distances)[:2]
        if distances[second] < 1.5 * distances[first] + MARGIN or distances[first] > 0.4:
            continue
        held = intersection(boxes[group[first]], boxes[other])[0, 0] > 0.4 * area(boxes[other])[0]
        links = ("with",) if held else ("next to", "near")
        yield group[first], [f"{{}} {link} the {name}" for link in links]
