"""The hand-made features that `zero_shot` adds to MAttNet. They are not in the paper. This does not import torch.

A group's fields, in order, are its columns in a batch and its weights in `prior_layers`.
T words, R candidates, N neighbours, G patches, D features.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from foveal.boxes import Floats, area, centres, grid_boxes, intersection, iou, sizes_wh
from foveal.models.grounding.candidates import GroundingImage, GroundingQuery, fit
from foveal.text.lexicon import COLOURS, DETERMINERS, LINKS, PLACES, SIZES

COSINE_SCALE = 30.0  # brings differences between cosines to about 1


class CandidateBoxes(NamedTuple):
    boxes: Floats  # R x 4
    features: Floats  # R x D
    scores: Floats  # R: the detector's confidence
    categories: np.ndarray  # R: equal for objects of one kind
    owners: np.ndarray  # R: the expression that a box was made for, or -1 for a region of the scene
    groups: np.ndarray  # R: whether it is the box around several objects

    def sizes_wh(self) -> Floats:
        return np.maximum(sizes_wh(self.boxes), 1e-3)

    def peers(self) -> np.ndarray:
        """Whether j is another object of i's category, and not i found twice: R x R."""
        return np.equal.outer(self.categories, self.categories) & (iou(self.boxes, self.boxes) < 0.6)


class WordPriors(NamedTuple):
    """A word's role in the template parse."""

    noun: ArrayLike = 0
    function_word: ArrayLike = 0
    position: ArrayLike = 0
    colour: ArrayLike = 0
    size: ArrayLike = 0
    in_subject: ArrayLike = 0
    class_name: ArrayLike = 0
    other_object: ArrayLike = 0  # a class that is named after the subject


class WordScores(NamedTuple):
    """How well one word matches a candidate."""

    region: ArrayLike = 0
    patch_peak: ArrayLike = 0
    label: ArrayLike = 0
    crop: ArrayLike = 0


class SubjectPriors(NamedTuple):
    """How well the phrase, its subject or its noun matches a candidate. A contrast is against the category's mean."""

    phrase_region: ArrayLike = 0
    subject_region: ArrayLike = 0
    phrase_patch_mean: ArrayLike = 0
    subject_patch_mean: ArrayLike = 0
    phrase_patch_peak: ArrayLike = 0
    phrase_region_contrast: ArrayLike = 0
    phrase_patch_mean_contrast: ArrayLike = 0
    phrase_patch_peak_contrast: ArrayLike = 0
    noun_region_contrast: ArrayLike = 0
    noun_patch_mean_contrast: ArrayLike = 0
    phrase_crop: ArrayLike = 0
    subject_crop: ArrayLike = 0
    label_match: ArrayLike = 0
    label_similarity: ArrayLike = 0
    confidence: ArrayLike = 0
    log_confidence: ArrayLike = 0  # tells apart confidences near 1
    detected: ArrayLike = 0
    heat_fit: ArrayLike = 0  # how well the box frames the subject's heat map
    relative_heat_fit: ArrayLike = 0  # over that of the best region
    heat_mean: ArrayLike = 0
    is_group: ArrayLike = 0
    from_heat_map: ArrayLike = 0


class BoxPriors(NamedTuple):
    """Where a candidate is in the image."""

    x: ArrayLike
    y: ArrayLike
    off_centre: ArrayLike
    bottom: ArrayLike
    size: ArrayLike
    log_size: ArrayLike
    at_left_edge: ArrayLike
    at_top_edge: ArrayLike
    at_right_edge: ArrayLike
    at_bottom_edge: ArrayLike


class RankPriors(NamedTuple):
    """Where a candidate ranks among its peers."""

    first_from_left: ArrayLike
    second_from_left: ArrayLike
    third_from_left: ArrayLike
    fourth_from_left: ArrayLike
    first_from_right: ArrayLike
    second_from_right: ArrayLike
    third_from_right: ArrayLike
    fourth_from_right: ArrayLike
    highest: ArrayLike
    lowest: ArrayLike
    largest: ArrayLike
    smallest: ArrayLike
    nearest: ArrayLike
    x_from_mean: ArrayLike
    y_from_mean: ArrayLike
    size_from_mean: ArrayLike
    between: ArrayLike
    middle: ArrayLike
    has_peer: ArrayLike


class PairPriors(NamedTuple):
    """How a neighbour lies to a candidate."""

    closeness: ArrayLike = 0
    neighbour_covered: ArrayLike = 0
    to_the_right: ArrayLike = 0
    below: ArrayLike = 0
    x_distance: ArrayLike = 0
    y_distance: ArrayLike = 0
    candidate_covered: ArrayLike = 0
    bias: ArrayLike = 0


LOCATION_PRIORS = len(BoxPriors._fields) + len(RankPriors._fields)


def word_priors(query: GroundingQuery) -> Floats:
    """T x `WordPriors`."""
    phrase = query.phrase
    kinds = (phrase.noun.split(), DETERMINERS | LINKS - PLACES, PLACES, COLOURS, SIZES)
    member = np.array([[word in kind for word in phrase.words] for kind in kinds])
    noun, function_word, position, colour, size = member
    in_subject, class_name = np.arange(len(phrase.words)) < phrase.subject_length, query.word_classes.sum(axis=1)
    other_object = class_name * ~in_subject * ~member.any(axis=0)
    return _stack(WordPriors(noun, function_word, position, colour, size, in_subject, class_name, other_object))


def word_matches(
    image: GroundingImage, query: GroundingQuery, candidates: CandidateBoxes, patch_weights: Floats
) -> Floats:
    """T x R x `WordScores`."""
    labels = np.pad(image.named(query.word_classes), ((0, 0), (0, len(candidates.boxes) - len(image.boxes))))
    matches = WordScores(
        region=_region_matches(image, query.words, candidates),
        patch_peak=_soft_maximum(centred(query.words @ image.patches.T), patch_weights),
        label=labels * candidates.scores,
        crop=_crop_matches(image, query.words, candidates),
    )
    return _stack(matches)


def subject_priors(
    image: GroundingImage, query: GroundingQuery, heat: Floats, candidates: CandidateBoxes, patch_weights: Floats
) -> Floats:
    """R x `SubjectPriors`."""
    boxes, scores, padding = candidates.boxes, candidates.scores, (0, len(candidates.boxes) - len(image.boxes))
    label_match = image.people if image.means_wearer(query.phrase) else image.named(query.classes)
    class_cosines = image.feature_store.class_vectors @ query.noun
    texts = np.stack([query.vector, query.thing, query.noun])
    phrase, subject, noun = range(3)
    regions, crops = _region_matches(image, texts, candidates), _crop_matches(image, texts[:noun], candidates)
    patches = centred(texts @ image.patches.T)
    means, peaks = patches @ patch_weights.T, _soft_maximum(patches, patch_weights)
    category = np.equal.outer(candidates.categories, candidates.categories) * (scores**2 * np.sqrt(area(boxes)) + 1e-6)

    def contrast(matches: Floats) -> Floats:
        return matches - category @ matches / category.sum(axis=1)

    heat_fit = fit(heat, boxes)
    priors = SubjectPriors(
        phrase_region=regions[phrase],
        subject_region=regions[subject],
        phrase_patch_mean=means[phrase],
        subject_patch_mean=means[subject],
        phrase_patch_peak=peaks[phrase],
        phrase_region_contrast=contrast(regions[phrase]),
        phrase_patch_mean_contrast=contrast(means[phrase]),
        phrase_patch_peak_contrast=contrast(peaks[phrase]),
        noun_region_contrast=contrast(regions[noun]),
        noun_patch_mean_contrast=contrast(means[noun]),
        phrase_crop=crops[phrase],
        subject_crop=crops[subject],
        label_match=np.pad(label_match, padding),
        label_similarity=np.pad(image.named(np.exp((class_cosines - class_cosines.max()) / 0.03)), padding),
        confidence=scores,
        log_confidence=(scores > 0) * np.log(1.01 - scores) / -4,
        detected=scores > 0,
        heat_fit=heat_fit,
        relative_heat_fit=heat_fit / fit(heat, image.boxes).max(initial=0.2),
        heat_mean=patch_weights @ heat,
        is_group=candidates.groups,
        from_heat_map=(candidates.owners >= 0) & ~candidates.groups,
    )
    return _stack(priors)


def location_priors(candidates: CandidateBoxes, with_ranks: bool) -> Floats:
    """R x (`BoxPriors` and then `RankPriors`)."""
    boxes = candidates.boxes
    (x, y), size, bottom = centres(boxes).T, np.sqrt(candidates.sizes_wh().prod(axis=1)), boxes[:, 3]
    edges = np.hstack([boxes[:, :2] < 0.015, boxes[:, 2:] > 0.985]).T
    box = BoxPriors(
        4 * x - 2, 4 * y - 2, 8 * abs(x - 0.5) - 2, 4 * bottom - 3, 4 * size - 1.5, np.log(size) + 1.2, *edges
    )

    # A peer counts as far as it is certain, not tiny beside the candidate, and not a part of it.
    within = intersection(boxes, boxes) / np.maximum(np.minimum.outer(size, size) ** 2, 1e-9)
    certain = np.where(candidates.owners < 0, np.clip(2.5 * candidates.scores - 1.25, 0, 1), 0.7)
    peers = candidates.peers() * certain * np.clip(4 * size / size[:, None] - 1, 0, 1) * np.where(within > 0.9, 0.4, 1)
    has_peer = peers.max(axis=1)

    def exceeded(values: Floats, blur: float) -> Floats:
        """For each peer, the probability that it has the larger value."""
        return peers * (1 + np.tanh((values - values[:, None]) / blur)) / 2

    def ordinals(peers_before: Floats) -> list[Floats]:
        return [np.maximum(0, 1 - abs(peers_before - rank)) * has_peer for rank in range(4)]

    def maximal(values: Floats) -> Floats:
        return (1 - exceeded(values, 0.05)).prod(axis=1) * has_peer

    def from_mean(values: Floats) -> Floats:
        return np.tanh(4 * (peers * (values[:, None] - values)).sum(axis=1) / (peers.sum(axis=1) + 0.2))

    left, right = exceeded(-x, 0.02).sum(axis=1), exceeded(x, 0.02).sum(axis=1)
    between = np.minimum(1, np.minimum(left, right))
    extremes = map(maximal, (-y, y, size, -size, bottom))
    middle = between * np.exp(-abs(left - right))
    ranks = RankPriors._make(
        [*ordinals(left), *ordinals(right), *extremes, *map(from_mean, (x, y, size)), between, middle, has_peer]
    )
    return np.hstack([_stack(box), _stack(ranks) * with_ranks])


def pair_priors(boxes: Floats, neighbours: np.ndarray) -> Floats:
    """R x N x `PairPriors`."""
    x, y = np.moveaxis(centres(boxes)[neighbours] - centres(boxes)[:, None], -1, 0)
    overlap = np.take_along_axis(intersection(boxes, boxes), np.maximum(neighbours, 0), axis=1)
    areas = np.maximum(area(boxes), 1e-9)
    priors = PairPriors(
        closeness=-4 * np.hypot(x, y),
        neighbour_covered=overlap / areas[neighbours],
        to_the_right=np.tanh(8 * x),
        below=np.tanh(8 * y),
        x_distance=4 * abs(x),
        y_distance=4 * abs(y),
        candidate_covered=overlap / areas[:, None],
        bias=1,
    )
    return _stack(priors)


def exclusive_patch_weights(candidates: CandidateBoxes, cover: Floats, side: int) -> Floats:
    """Weights over the patches that favour a box's middle, and what none of its peers covers: R x G."""
    offsets = centres(grid_boxes(side)) - centres(candidates.boxes)[:, None]
    offsets = offsets / (candidates.sizes_wh()[:, None] + 1 / side)
    central = np.exp(-6 * (offsets**2).sum(-1)) * cover / np.maximum(cover.max(axis=1, keepdims=True), 1e-9)
    weights = central**2 / (central + (candidates.peers() * candidates.scores) @ central + 1e-9)
    return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32)


def centred(cosines: Floats) -> Floats:
    return COSINE_SCALE * (cosines - cosines.mean(axis=-1, keepdims=True))


def _stack(features: tuple[ArrayLike, ...]) -> Floats:
    return np.stack(np.broadcast_arrays(*features), axis=-1).astype(np.float32)


def _soft_maximum(matches: Floats, patch_weights: Floats) -> Floats:
    """Of patch matches, ... x G, within each candidate: ... x R."""
    return np.log(np.exp(1.5 * matches) @ patch_weights.T + 1e-9) / 1.5


def _region_matches(image: GroundingImage, texts: Floats, candidates: CandidateBoxes) -> Floats:
    """How much better each text fits a candidate than the whole image: texts x R."""
    cosines: Floats = texts @ candidates.features.T - (texts @ image.scene.vector)[:, None]
    return COSINE_SCALE * cosines


def _crop_matches(image: GroundingImage, texts: Floats, candidates: CandidateBoxes) -> Floats:
    """How much better each text fits an object's crop than the crops of its kind: texts x R, 0 without a crop."""
    cropped, vectors = image.close_looks
    matches = np.zeros((len(texts), len(candidates.boxes)), np.float32)
    same = np.equal.outer(candidates.categories[cropped], candidates.categories[cropped])
    cosines = COSINE_SCALE * texts @ vectors.T
    matches[:, cropped] = cosines - cosines @ same / same.sum(axis=0)
    return matches
