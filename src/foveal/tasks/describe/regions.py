"""A phrase for each salient region: the nearest noun in the encoder's text space, with the modifiers that fit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from foveal.boxes import (
    Box,
    Floats,
    area,
    as_boxes,
    centres,
    from_unit,
    hull,
    intersection,
    iou,
    nms,
    to_box,
    to_unit,
)
from foveal.models.open_vocabulary import OpenVocabulary
from foveal.perception.image import ImageSource
from foveal.probs import softmax
from foveal.scenes import Scene, l2_normalise
from foveal.store.closer_look import CloserLook
from foveal.store.features import FeatureStore
from foveal.tasks.describe.phrasebook import bare, modified, phrasebook

COUNT = 10
TEMPERATURE = 0.01  # of cosines between regions and words
SURE = 0.7  # a detection with less confidence is left out
CLASS_BONUS = 0.04  # added to the cosines of the nouns of a detection's class, at full confidence
LIKELY = 0.3  # the probability that a modifier needs among its alternatives
MARGIN = 0.025  # how far a region's noun may lie below one that a detection has taken
SYNONYMS = 0.92  # the cosine of two nouns that may name one thing, such as grass and a field
CLUTTER = 1.25  # a cut-out that the detections, itself included, cover more often than this would show the others
OWNED = 0.7  # the share of a box that must lie within another to belong to it
SAME_PLACE = 0.55  # IoU
THERE = 0.5  # the share of the smaller box that a region and a box for its noun must have in common
DETECTED = 0.1  # the least score of such a box
WEIGHTS = {"being": 0.4, "thing": 0.4, "part": 0.5, "stuff": 0.45}  # of a region that no detection vouches for
MIN_SCORE = 0.15


@dataclass(frozen=True)
class Description:
    """`score` is how salient and how certain the region is; for a box that was given, how certain its noun is."""

    box: Box
    text: str
    score: float


@dataclass(frozen=True, eq=False)
class _Region:
    box: Floats  # in fractions of the image
    vector: Floats
    noun: int
    score: float
    detection: int | None = None  # its place in the scene


def describe_scene(
    feature_store: FeatureStore, image: ImageSource, scene: Scene, count: int | None
) -> list[Description]:
    """Up to `count` regions, most salient first. No two share a place."""
    detected = _detected(scene)
    regions = sorted([*detected, *_class_free(scene, detected)], key=lambda region: -region.score)
    regions = [region for region in regions if region.score >= MIN_SCORE] or regions[:1]
    regions = [regions[index] for index in nms([region.box for region in regions], SAME_PLACE)[:count]]
    regions = _fitted_to_things(regions, CloserLook(feature_store, image, scene))
    boxes = from_unit([region.box for region in regions], scene.size_wh)
    # Colours and actions show better in a cut-out, while the scene's own vector knows the surroundings.
    things = [at for at, region in enumerate(regions) if region.detection is not None]
    things = [at for at in things if intersection(boxes[at], boxes[things]).sum() < CLUTTER * area(boxes[at])[0]]
    for at, close in zip(things, feature_store.crops(image, boxes[things]), strict=True):
        vector = (regions[at].vector + close) / 2
        regions[at] = replace(regions[at], vector=vector, noun=_name(vector, scene, regions[at].detection)[0])
    return [
        Description(to_box(box), _phrase(region.noun, region.vector), round(region.score, 4))
        for box, region in zip(boxes, regions, strict=True)
    ]


def _fitted_to_things(regions: Sequence[_Region], look: CloserLook) -> list[_Region]:
    """A class-free region is a few patches, so it takes the box that `foveal detect` finds there for its noun."""
    fitted, detector = [], cache(lambda: OpenVocabulary(look))
    for region in regions:
        noun = phrasebook().nouns[region.noun]
        if region.detection is None and noun.role != "stuff":
            boxes, scores = detector().detect(bare(noun.text))
            shared = intersection(region.box, boxes)[0] / np.minimum(area(region.box), area(boxes))
            if (there := (shared >= THERE) & (scores >= DETECTED)).any():
                region = replace(region, box=boxes[there.argmax()])
        fitted.append(region)
    return [fitted[index] for index in nms([region.box for region in fitted], SAME_PLACE)]


def describe_box(feature_store: FeatureStore, image: ImageSource, scene: Scene, box: Box) -> Description:
    """The phrase for a box that lies in the image, seen both in its place and cut out."""
    vector = (
        feature_store.pool(feature_store.grid(image), to_unit(box, scene.size_wh))[0]
        + feature_store.crops(image, [box])[0]
    ) / 2
    backing = (iou(box, scene.boxes)[0] >= SAME_PLACE) * scene.scores
    noun, prob = _name(vector, scene, int(backing.argmax()) if backing.any() else None)
    return Description(to_box(box), _phrase(noun, vector), round(prob, 4))


def describe_whole(scene: Scene) -> str:
    """The phrase for the whole image."""
    return _phrase(_name(scene.vector, scene, None)[0], scene.vector)


def told_apart(found: Sequence[Description]) -> list[Description]:
    """Of the regions that share a phrase, the best three separate ones are named by their order. The rest go."""
    chosen: dict[str, list[int]] = defaultdict(list)
    for at, item in enumerate(found):
        others = as_boxes([found[other].box for other in chosen[item.text]])
        nested = intersection(item.box, others) >= OWNED * np.minimum(area(item.box), area(others))
        if len(others) < 3 and not nested.any():
            chosen[item.text].append(at)
    texts = {}
    for text, indices in chosen.items():
        middles = centres([found[at].box for at in indices])
        axis = int(np.ptp(middles, axis=0).argmax())
        first, last = (("on the left", "on the right"), ("at the top", "at the bottom"))[axis]
        words = ([""], [first, last], [first, "in the middle", last])[len(indices) - 1]
        for order, where in zip(np.argsort(middles[:, axis], kind="stable"), words, strict=True):
            texts[indices[order]] = f"{text} {where}".strip()
    return [replace(found[at], text=texts[at]) for at in sorted(texts)]


def _probs(cosines: Floats) -> Floats:
    return softmax(cosines / TEMPERATURE)


@cache
def _nouns_of(name: str | None) -> np.ndarray:
    """Which nouns have a role, or are kinds of a detector's class."""
    return np.array([name == noun.role or name in noun.classes for noun in phrasebook().nouns])


def _name(vector: Floats, scene: Scene, detection: int | None) -> tuple[int, float]:
    cosines = phrasebook().fits(vector)
    if detection is not None:
        cosines += CLASS_BONUS * scene.scores[detection] ** 4 * _nouns_of(scene.labels[detection])
        cosines[_nouns_of("stuff")] -= CLASS_BONUS
        cosines[_nouns_within(scene, detection)] = -1
    return _best(cosines)


def _nouns_within(scene: Scene, detection: int) -> np.ndarray:
    """The nouns of other classes' things that lie within a detection. A table's vector shows the cup upon it too."""
    box = scene.boxes[detection]
    within = (intersection(box, scene.boxes)[0] >= OWNED * area(scene.boxes)) & (iou(box, scene.boxes)[0] < SAME_PLACE)
    own = _nouns_of(scene.labels[detection])
    nouns = np.zeros_like(own)
    for index in np.flatnonzero(within & (scene.scores >= SURE)):
        nouns |= _nouns_of(scene.labels[index])
    return nouns & ~own


def _best(cosines: Floats) -> tuple[int, float]:
    """The likeliest noun, and its probability together with that of its near synonyms."""
    vectors, best = phrasebook().noun_vectors, int(cosines.argmax())
    return best, min(1.0, float(_probs(cosines) @ (vectors @ vectors[best] >= SYNONYMS)))


def _phrase(noun: int, vector: Floats) -> str:
    book = phrasebook()
    text = book.nouns[noun].text
    for name in book.nouns[noun].slots:
        gains, slot = book.shifts[name] @ vector, book.slots[name]
        if _probs(gains).max() >= LIKELY and (gains.max() > 0 or not slot.optional):
            text = modified(text, slot.options[gains.argmax()])
    return text


def _salience(box: Floats) -> float:
    return float(area(box)[0] ** 0.15)


def _detected(scene: Scene) -> list[_Region]:
    boxes = to_unit(scene.boxes, scene.size_wh)
    return [
        _Region(box, vector, _name(vector, scene, at)[0], float(confidence) ** 4 * _salience(box), at)
        for at, (box, vector, confidence) in enumerate(zip(boxes, scene.features, scene.scores, strict=True))
        if confidence >= SURE
    ]


def _class_free(scene: Scene, detected: Sequence[_Region]) -> list[_Region]:
    """The other regions: parts of people and animals, things that the detector has no class for, and stuff."""
    book = phrasebook()
    regions: list[_Region] = []
    for box, vector, label in zip(to_unit(scene.boxes, scene.size_wh), scene.features, scene.labels, strict=True):
        if label is None:
            cosines = book.fits(vector)
            noun, prob = _best(np.where(_free_nouns(box, detected), cosines, -1))
            behind = cosines.max() - cosines[noun]
            # A second choice is fair for a part or a background, but a thing of its own would have come first.
            if behind <= MARGIN if book.nouns[noun].role in ("part", "stuff") else not behind and prob >= LIKELY:
                regions.append(_Region(box, vector, noun, prob))
    joined: list[_Region] = []
    for region in sorted(regions, key=lambda region: -region.score):
        at = next((at for at, other in enumerate(joined) if _belong_together(region, other)), None)
        if at is None:
            joined.append(region)
        elif book.nouns[region.noun].role != "part":
            boxes, vectors = np.stack([region.box, joined[at].box]), np.stack([region.vector, joined[at].vector])
            joined[at] = replace(joined[at], box=hull(boxes), vector=l2_normalise(area(boxes) @ vectors))
    return [
        replace(region, score=WEIGHTS[book.nouns[region.noun].role] * region.score**0.5 * _salience(region.box))
        for region in joined
    ]


def _free_nouns(box: Floats, detected: Sequence[_Region]) -> np.ndarray:
    """The nouns that a region may take without repeating a detection. The detector misses no salient person."""
    taken, owned = _nouns_of("person").copy(), False
    for region in detected:
        noun, covered = phrasebook().nouns[region.noun], intersection(box, region.box)[0, 0] / area(box)[0]
        beside = noun.role == "being" and covered > 0
        taken |= np.any([_nouns_of(name) for name in (["being"] if beside else noun.classes)], axis=0)
        owned |= beside and covered >= OWNED
    return ~taken if owned else ~taken & ~_nouns_of("part")


def _belong_together(first: _Region, second: _Region) -> bool:
    book = phrasebook()
    role = book.nouns[first.noun].role
    alike = book.noun_vectors[first.noun] @ book.noun_vectors[second.noun] >= SYNONYMS
    near = role == "stuff" or intersection(first.box + 0.02 * as_boxes([-1, -1, 1, 1]), second.box).any()
    return bool(alike and near and role == book.nouns[second.noun].role)
