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
from foveal.tasks.describe.calibration import CAL
from foveal.tasks.describe.people import evident_noun
from foveal.tasks.describe.phrasebook import bare, modified, phrasebook

COUNT = 10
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
    detection: int | None = None  # its index in the scene


def describe_scene(
    feature_store: FeatureStore, image: ImageSource, scene: Scene, count: int | None
) -> list[Description]:
    """Up to `count` regions, most salient first. No two have the same box."""
    detected = _detected(scene)
    regions = sorted([*detected, *_class_free(scene, detected)], key=lambda region: -region.score)
    regions = [region for region in regions if region.score >= MIN_SCORE] or regions[:1]
    regions = [regions[index] for index in nms([region.box for region in regions], CAL.same_box_iou)[:count]]
    regions = _with_detected_boxes(regions, CloserLook(feature_store, image, scene))
    boxes = from_unit([region.box for region in regions], scene.size_wh)
    # Colours and actions show better in a crop, while the scene's own vector knows the surroundings.
    things = np.flatnonzero([region.detection is not None for region in regions])
    clutter = intersection(boxes[things], boxes[things]).sum(axis=1)
    things = things[clutter < CAL.max_clutter * area(boxes[things])]
    for index, crop in zip(things, feature_store.crops(image, boxes[things]), strict=True):
        vector = (regions[index].vector + crop) / 2
        noun, _ = _best_noun(vector, scene, regions[index].detection)
        regions[index] = replace(regions[index], vector=vector, noun=noun)
    return [
        Description(to_box(box), _phrase(region.noun, region.vector), round(region.score, 4))
        for box, region in zip(boxes, regions, strict=True)
    ]


def _with_detected_boxes(regions: Sequence[_Region], look: CloserLook) -> list[_Region]:
    """A class-free region is a few patches, so it takes the box that `foveal detect` finds there for its noun."""
    fitted, detector = [], cache(lambda: OpenVocabulary(look))
    for region in regions:
        noun = phrasebook().nouns[region.noun]
        if region.detection is None and noun.role != "stuff":
            boxes, scores = detector().detect(bare(noun.text))
            shared = intersection(region.box, boxes)[0] / np.minimum(area(region.box), area(boxes))
            if (matches := (shared >= CAL.min_overlap) & (scores >= CAL.min_detect_score)).any():
                region = replace(region, box=boxes[matches.argmax()])
        fitted.append(region)
    return [fitted[index] for index in nms([region.box for region in fitted], CAL.same_box_iou)]


def describe_box(feature_store: FeatureStore, image: ImageSource, scene: Scene, box: Box) -> Description:
    """The phrase for a box that lies in the image, seen both in its place and cut out."""
    vector = (
        feature_store.pool(feature_store.grid(image), to_unit(box, scene.size_wh))[0]
        + feature_store.crops(image, [box])[0]
    ) / 2
    backing = (iou(box, scene.boxes)[0] >= CAL.same_box_iou) * scene.scores
    noun, prob = _best_noun(vector, scene, int(backing.argmax()) if backing.any() else None)
    return Description(to_box(box), _phrase(noun, vector), round(prob, 4))


def describe_whole(scene: Scene) -> str:
    """The phrase for the whole image."""
    return _phrase(_best_noun(scene.vector, scene, None)[0], scene.vector)


def told_apart(found: Sequence[Description]) -> list[Description]:
    """Of the regions that share a phrase, the best three separate ones are named by their order. The rest go."""
    chosen: dict[str, list[int]] = defaultdict(list)
    for index, item in enumerate(found):
        others = as_boxes([found[other].box for other in chosen[item.text]])
        nested = intersection(item.box, others) >= CAL.min_containment * np.minimum(area(item.box), area(others))
        if len(others) < 3 and not nested.any():
            chosen[item.text].append(index)
    texts = {}
    for text, indices in chosen.items():
        middles = centres([found[index].box for index in indices])
        axis = int(np.ptp(middles, axis=0).argmax())
        first, last = (("on the left", "on the right"), ("at the top", "at the bottom"))[axis]
        words = ([""], [first, last], [first, "in the middle", last])[len(indices) - 1]
        for order, where in zip(np.argsort(middles[:, axis], kind="stable"), words, strict=True):
            texts[indices[order]] = f"{text} {where}".strip()
    return [replace(found[index], text=texts[index]) for index in sorted(texts)]


def _probs(cosines: Floats) -> Floats:
    return softmax(cosines / CAL.temperature)


@cache
def _noun_mask(name: str | None) -> np.ndarray:
    """Which nouns have a role, or are kinds of a detector's class."""
    return np.array([name == noun.role or name in noun.classes for noun in phrasebook().nouns])


def _best_noun(vector: Floats, scene: Scene, detection: int | None) -> tuple[int, float]:
    cosines = phrasebook().cosines(vector)
    if detection is not None:
        cosines += CAL.class_bonus * _certainty(scene, detection) * _noun_mask(scene.labels[detection])
        cosines[_noun_mask("stuff")] -= CAL.class_bonus
        cosines[_nouns_within(scene, detection)] = -1
    return _argmax_noun(cosines)


def _nouns_within(scene: Scene, detection: int) -> np.ndarray:
    """The nouns of other classes' things that lie within a detection. A table's vector shows the cup upon it too."""
    box = scene.boxes[detection]
    within = intersection(box, scene.boxes)[0] >= CAL.min_containment * area(scene.boxes)
    within &= iou(box, scene.boxes)[0] < CAL.same_box_iou
    own = _noun_mask(scene.labels[detection])
    nouns = np.zeros_like(own)
    for index in np.flatnonzero(within & (scene.scores >= CAL.min_confidence)):
        nouns |= _noun_mask(scene.labels[index])
    return nouns & ~own


def _argmax_noun(cosines: Floats) -> tuple[int, float]:
    """The likeliest noun, and its probability together with that of its near synonyms."""
    vectors, best = phrasebook().noun_vectors, int(cosines.argmax())
    return best, min(1.0, float(_probs(cosines) @ (vectors @ vectors[best] >= CAL.synonym_cosine)))


def _phrase(noun: int, vector: Floats) -> str:
    book = phrasebook()
    text = evident_noun(book.nouns[noun].text, vector)
    for name in book.nouns[noun].slots:
        gains, slot = book.shifts[name] @ vector, book.slots[name]
        if _probs(gains).max() >= CAL.min_prob and (gains.max() > 0 or not slot.optional):
            text = modified(text, slot.options[gains.argmax()])
    return text


def _certainty(scene: Scene, detection: int) -> float:
    return float(scene.scores[detection] ** CAL.confidence_power)


def _salience(box: Floats) -> float:
    return float(area(box)[0] ** CAL.area_power)


def _detected(scene: Scene) -> list[_Region]:
    boxes = to_unit(scene.boxes, scene.size_wh)
    return [
        _Region(box, vector, _best_noun(vector, scene, index)[0], _certainty(scene, index) * _salience(box), index)
        for index, (box, vector, confidence) in enumerate(zip(boxes, scene.features, scene.scores, strict=True))
        if confidence >= CAL.min_confidence
    ]


def _class_free(scene: Scene, detected: Sequence[_Region]) -> list[_Region]:
    """The other regions: parts of people and animals, things that the detector has no class for, and stuff."""
    book = phrasebook()
    regions: list[_Region] = []
    for box, vector, label in zip(to_unit(scene.boxes, scene.size_wh), scene.features, scene.labels, strict=True):
        if label is None:
            cosines = book.cosines(vector)
            noun, prob = _argmax_noun(np.where(_free_nouns(box, detected), cosines, -1))
            behind = cosines.max() - cosines[noun]
            # A second choice is fair for a part or a background, but a thing of its own would have come first.
            if book.nouns[noun].role in ("part", "stuff"):
                fits = behind <= CAL.margin
            else:
                fits = behind == 0 and prob >= CAL.min_prob
            if fits:
                regions.append(_Region(box, vector, noun, prob))
    joined: list[_Region] = []
    for region in sorted(regions, key=lambda region: -region.score):
        index = next((index for index, other in enumerate(joined) if _belong_together(region, other)), None)
        if index is None:
            joined.append(region)
        elif book.nouns[region.noun].role != "part":
            boxes, vectors = np.stack([region.box, joined[index].box]), np.stack([region.vector, joined[index].vector])
            joined[index] = replace(joined[index], box=hull(boxes), vector=l2_normalise(area(boxes) @ vectors))
    weights = [CAL.role_weights[book.nouns[region.noun].role] for region in joined]
    return [
        replace(region, score=weight * region.score**0.5 * _salience(region.box))
        for region, weight in zip(joined, weights, strict=True)
    ]


def _free_nouns(box: Floats, detected: Sequence[_Region]) -> np.ndarray:
    """The nouns that a region may take without repeating a detection. The detector misses no salient person."""
    taken, owned = _noun_mask("person").copy(), False
    for region in detected:
        noun, covered = phrasebook().nouns[region.noun], intersection(box, region.box)[0, 0] / area(box)[0]
        beside = noun.role == "being" and covered > 0
        taken |= np.any([_noun_mask(name) for name in (["being"] if beside else noun.classes)], axis=0)
        owned |= beside and covered >= CAL.min_containment
    return ~taken if owned else ~taken & ~_noun_mask("part")


def _belong_together(first: _Region, second: _Region) -> bool:
    book = phrasebook()
    role = book.nouns[first.noun].role
    alike = book.noun_vectors[first.noun] @ book.noun_vectors[second.noun] >= CAL.synonym_cosine
    near = role == "stuff" or intersection(first.box + CAL.max_gap * as_boxes([-1, -1, 1, 1]), second.box).any()
    return bool(alike and near and role == book.nouns[second.noun].role)
