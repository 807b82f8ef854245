"""DenseCap's mean average precision (Johnson et al. 2016): a prediction must match a true box and its phrases."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import snowballstemmer

from foveal.boxes import Box, Floats, as_boxes, iou
from foveal.metrics.bootstrap import Statistic, observed
from foveal.metrics.detection import Ranking
from foveal.metrics.ptb import tokenize

IOU_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7)
METEOR_THRESHOLDS = (0, 0.05, 0.1, 0.15, 0.2, 0.25)
RECALLS = np.arange(101) / 100
MERGE_IOU = 0.7
# METEOR 1.5's constants for English.
RECALL_WEIGHT, PRECISION_WEIGHT = 0.85, 0.15  # in their harmonic mean
FRAGMENTATION_WEIGHT, FRAGMENTATION_POWER = 0.6, 0.2
CONTENT_WORD_WEIGHT, FUNCTION_WORD_WEIGHT = 0.75, 0.25
STEM_WEIGHT = 0.6
STAND_IN = "stem match (a stand-in for METEOR; not comparable with published figures)"
_FUNCTION_WORDS = {
    *("a", "an", "the", "of", "in", "on", "at", "to", "by", "for", "with", "from", "and", "or", "is", "are", "'s"),
    *("his", "her", "its", "their", "this", "that", "some", "other", "one", "two", "up", "out", "over", "into"),
}
_stem = cache(snowballstemmer.stemmer("english").stemWord)

Tokens = Sequence[str]
Predicted = Sequence[Sequence[tuple[Box, str, float]]]
Truths = Sequence[Sequence[tuple[Box, str]]]
Scorer = Callable[[Sequence[Tokens], Sequence[Sequence[Tokens]]], Sequence[float]]


def stem_match(candidate: Tokens, reference: Tokens) -> float:
    """METEOR 1.5's formula and English constants, aligning words by their form and stem only."""
    alignment = _align(candidate, reference)
    if not alignment:
        return 0.0
    precision = _matched_share(candidate, {link.candidate: link.weight for link in alignment})
    recall = _matched_share(reference, {link.reference: link.weight for link in alignment})
    f_mean = precision * recall / (RECALL_WEIGHT * precision + PRECISION_WEIGHT * recall)

    pairs = sorted((link.candidate, link.reference) for link in alignment)
    chunks = 1 + sum(following != (first + 1, second + 1) for (first, second), following in pairwise(pairs))
    if chunks == 1 and len(alignment) == len(candidate) == len(reference):
        return f_mean
    return f_mean * (1 - FRAGMENTATION_WEIGHT * (chunks / len(alignment)) ** FRAGMENTATION_POWER)


class _Link(NamedTuple):
    """Two aligned words, by their indices."""

    candidate: int
    reference: int
    weight: float


def _align(candidate: Tokens, reference: Tokens) -> list[_Link]:
    """Greedily: equal words first, and then equal stems. A word continues the chunk before it if it can."""
    links: dict[int, _Link] = {}
    for form, weight in ((str, 1.0), (_stem, STEM_WEIGHT)):
        for index, word in enumerate(candidate):
            taken = {link.reference for link in links.values()}
            free = [other for other, text in enumerate(reference) if other not in taken and form(text) == form(word)]
            if index in links or not free:
                continue
            continuation = links[index - 1].reference + 1 if index - 1 in links else -1
            links[index] = _Link(index, continuation if continuation in free else free[0], weight)
    return list(links.values())


def _matched_share(words: Tokens, match_weights: dict[int, float]) -> float:
    word_weights = [FUNCTION_WORD_WEIGHT if word in _FUNCTION_WORDS else CONTENT_WORD_WEIGHT for word in words]
    return sum(word_weights[index] * weight for index, weight in match_weights.items()) / sum(word_weights)


def stem_matches(candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> list[float]:
    """Each candidate's score against the best of its references."""
    return [max(stem_match(one, other) for other in group) for one, group in zip(candidates, references, strict=True)]


def merge_regions(regions: Sequence[tuple[Box, str]]) -> tuple[Floats, list[list[str]]]:
    """True boxes that nearly coincide become their mean box, which keeps all their phrases."""
    boxes = as_boxes([box for box, _ in regions])
    overlapping = (iou(boxes, boxes) >= MERGE_IOU) | np.eye(len(boxes), dtype=bool)
    merged, phrases = [], []
    while overlapping.any():
        group = np.flatnonzero(overlapping[overlapping.sum(axis=1).argmax()]).tolist()
        merged.append(boxes[group].mean(axis=0))
        phrases.append([regions[index][1] for index in group])
        overlapping[group] = overlapping[:, group] = False
    return as_boxes(merged), phrases


class _Match(NamedTuple):
    image: int
    confidence: float
    overlap: float  # 0 for a prediction whose box was already matched
    text: str
    phrases: list[str]


def dense_map(predictions: Predicted, truths: Truths, scorer: Scorer = stem_matches) -> dict[str, float]:
    """`mAP` and `localisation mAP`, times 100, from each image's (box, text, score) and its true (box, phrase)."""
    statistics = dense_statistics(predictions, truths, scorer)
    return {name: observed(statistic, len(truths)) for name, statistic in statistics.items()}


def dense_statistics(predictions: Predicted, truths: Truths, scorer: Scorer = stem_matches) -> dict[str, Statistic]:
    """The scores of `dense_map`, for resampling."""
    matches: list[_Match] = []
    counts = np.zeros(len(truths))
    for image, (predicted, regions) in enumerate(zip(predictions, truths, strict=True)):
        boxes, phrases = merge_regions(regions)
        counts[image] = len(boxes)
        taken = set()
        for box, text, confidence in sorted(predicted, key=lambda item: -item[2]):
            overlaps = iou(box, boxes)[0]
            best = int(overlaps.argmax()) if overlaps.any() else None
            if best is None or best in taken:
                matches.append(_Match(image, confidence, 0, text, []))
            else:
                taken.add(best)
                matches.append(_Match(image, confidence, float(overlaps[best]), text, phrases[best]))
    images = np.array([match.image for match in matches], dtype=np.intp)
    overlap, confidence = np.array([(match.overlap, match.confidence) for match in matches]).reshape(-1, 2).T
    meteor = np.zeros(len(matches))
    if localised := np.flatnonzero(overlap >= IOU_THRESHOLDS[0]).tolist():
        meteor[localised] = scorer(
            [tokenize(matches[index].text) for index in localised],
            [[tokenize(phrase) for phrase in matches[index].phrases] for index in localised],
        )

    def ranking(true_positive: np.ndarray) -> Ranking:
        order = np.lexsort((true_positive, -confidence))  # of ties, the wrong ones come first
        return Ranking(images[order], true_positive[None, order], np.zeros((1, len(order)), bool), counts)

    def mean_ap(meteor_thresholds: Sequence[float]) -> Statistic:
        criteria = product(IOU_THRESHOLDS, meteor_thresholds)
        rankings = [ranking((overlap >= min_iou) & (meteor > min_meteor)) for min_iou, min_meteor in criteria]
        return lambda weights: np.nan_to_num(
            np.mean([one.average_precision(weights, recalls=RECALLS) for one in rankings], axis=0)
        )

    return {"mAP": mean_ap(METEOR_THRESHOLDS), "localisation mAP": mean_ap([-1])}
