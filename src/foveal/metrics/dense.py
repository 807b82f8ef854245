"""DenseCap's mean average precision (Johnson et al. 2016): a prediction must match a true box and its phrases."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import snowballstemmer

from foveal.boxes import Box, Floats, as_boxes, iou
from foveal.metrics.bootstrap import Statistic, observed
from foveal.metrics.detection import Ranking
from foveal.metrics.ptb import tokenize

OVERLAPS = (0.3, 0.4, 0.5, 0.6, 0.7)
PHRASE_SCORES = (0, 0.05, 0.1, 0.15, 0.2, 0.25)
RECALLS = np.arange(101) / 100
SAME_BOX = 0.7
STAND_IN = "stem match (a stand-in for METEOR; not comparable with published figures)"
_FUNCTION_WORDS = frozenset(
    ["a", "an", "the", "of", "in", "on", "at", "to", "by", "for", "with", "from", "and", "or", "is", "are", "'s"]
) | {"his", "her", "its", "their", "this", "that", "some", "other", "one", "two", "up", "out", "over", "into"}
_stem = cache(snowballstemmer.stemmer("english").stemWord)

Tokens = Sequence[str]
Predicted = Sequence[Sequence[tuple[Box, str, float]]]
Truths = Sequence[Sequence[tuple[Box, str]]]
Scorer = Callable[[Sequence[Tokens], Sequence[Sequence[Tokens]]], Sequence[float]]


def stem_match(candidate: Tokens, reference: Tokens) -> float:
    """METEOR 1.5's formula and English constants, aligning words by their form and stem only."""
    links: dict[int, tuple[int, float]] = {}  # for a place in the candidate, its place in the reference and its weight
    for form, weight in ((str, 1.0), (_stem, 0.6)):
        for place, word in enumerate(candidate):
            taken = {other for other, _ in links.values()}
            free = [at for at, other in enumerate(reference) if at not in taken and form(other) == form(word)]
            if free and place not in links:
                following = links[place - 1][0] + 1 if place - 1 in links else None
                links[place] = following if following in free else free[0], weight
    if not links:
        return 0.0

    def share(words: Tokens, matched: dict[int, float]) -> float:
        worth = [0.25 if word in _FUNCTION_WORDS else 0.75 for word in words]
        return sum(worth[place] * weight for place, weight in matched.items()) / sum(worth)

    precision = share(candidate, {place: weight for place, (_, weight) in links.items()})
    recall = share(reference, dict(links.values()))
    pairs = sorted((place, at) for place, (at, _) in links.items())
    chunks = 1 + sum(after != (place + 1, at + 1) for (place, at), after in pairwise(pairs))
    whole = chunks == 1 and len(links) == len(candidate) == len(reference)
    penalty = 0 if whole else 0.6 * (chunks / len(links)) ** 0.2
    return precision * recall / (0.85 * precision + 0.15 * recall) * (1 - penalty)


def stem_matches(candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> list[float]:
    """Each candidate's score against the best of its references."""
    return [max(stem_match(one, other) for other in group) for one, group in zip(candidates, references, strict=True)]


def merge_regions(regions: Sequence[tuple[Box, str]]) -> tuple[Floats, list[list[str]]]:
    """True boxes that nearly coincide become their mean box, which keeps all their phrases."""
    boxes = as_boxes([box for box, _ in regions])
    partners = (iou(boxes, boxes) >= SAME_BOX) | np.eye(len(boxes), dtype=bool)
    merged, phrases = [], []
    while partners.any():
        group = np.flatnonzero(partners[partners.sum(axis=1).argmax()]).tolist()
        merged.append(boxes[group].mean(axis=0))
        phrases.append([regions[index][1] for index in group])
        partners[group] = partners[:, group] = False
    return as_boxes(merged), phrases


class _Claim(NamedTuple):
    image: int
    confidence: float
    overlap: float  # 0 for a prediction whose box was already claimed
    text: str
    phrases: list[str]


def dense_map(predictions: Predicted, truths: Truths, scorer: Scorer = stem_matches) -> dict[str, float]:
    """`mAP` and `localisation mAP`, times 100, from each image's (box, text, score) and its true (box, phrase)."""
    statistics = dense_statistics(predictions, truths, scorer)
    return {name: observed(statistic, len(truths)) for name, statistic in statistics.items()}


def dense_statistics(predictions: Predicted, truths: Truths, scorer: Scorer = stem_matches) -> dict[str, Statistic]:
    """The scores of `dense_map`, for resampling."""
    claims: list[_Claim] = []
    counts = np.zeros(len(truths))
    for image, (predicted, regions) in enumerate(zip(predictions, truths, strict=True)):
        boxes, phrases = merge_regions(regions)
        counts[image] = len(boxes)
        taken = set()
        for box, text, confidence in sorted(predicted, key=lambda item: -item[2]):
            overlaps = iou(box, boxes)[0]
            best = int(overlaps.argmax()) if overlaps.any() else None
            if best is None or best in taken:
                claims.append(_Claim(image, confidence, 0, text, []))
            else:
                taken.add(best)
                claims.append(_Claim(image, confidence, float(overlaps[best]), text, phrases[best]))
    images = np.array([claim.image for claim in claims], dtype=np.intp)
    overlap, confidence = np.array([(claim.overlap, claim.confidence) for claim in claims]).reshape(-1, 2).T
    wording = np.zeros(len(claims))
    if placed := np.flatnonzero(overlap >= OVERLAPS[0]).tolist():
        wording[placed] = scorer(
            [tokenize(claims[index].text) for index in placed],
            [[tokenize(phrase) for phrase in claims[index].phrases] for index in placed],
        )

    def ranking(right: np.ndarray) -> Ranking:
        order = np.lexsort((right, -confidence))  # of ties, the wrong ones come first
        return Ranking(images[order], right[None, order], np.zeros((1, len(order)), bool), counts)

    def mean_ap(least_scores: Sequence[float]) -> Statistic:
        rankings = [ranking((overlap >= near) & (wording > least)) for near in OVERLAPS for least in least_scores]
        return lambda weights: np.nan_to_num(
            np.mean([one.average_precision(weights, recalls=RECALLS) for one in rankings], axis=0)
        )

    return {"mAP": mean_ap(PHRASE_SCORES), "localisation mAP": mean_ap([-1])}
