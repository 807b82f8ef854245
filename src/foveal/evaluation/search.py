"""Recall from captions, accuracy from pairs of captions, and mAP from boxes or region phrases."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from foveal.boxes import area
from foveal.data.predictions import write_predictions
from foveal.data.rankings import predicted_pair_scores, predicted_scores
from foveal.data.rows import BoxRow, CaptionRow, Object, PairRow, RegionRow
from foveal.data.write import write_jsonl
from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.evaluation.request import LEFT_OUT, Report, Request
from foveal.metrics.bootstrap import Estimate, mean_where_defined
from foveal.metrics.retrieval import (
    ap_statistic,
    average_precision,
    pair_accuracy,
    pairs_won,
    recall_at_k,
    recall_both_ways,
    recall_in_folds,
    recall_statistics,
)
from foveal.perception.pipeline import Pipeline
from foveal.probs import sigmoid
from foveal.store.features import get_feature_store
from foveal.tasks.search.batch import WHOLE_IMAGE_ONLY, Scorer
from foveal.tasks.search.relations import TRAINING_IMAGES
from foveal.tasks.search.rerank import DEPTH
from foveal.tasks.search.scoring import MIN_SCORE, without_labels
from foveal.tasks.search.trained import search_run

PIPELINE_OPTIONS = ("encoder", "detector", "detail")
MODEL_OPTIONS = (*PIPELINE_OPTIONS, "rerank")
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's, in square pixels
FOLDER_SIZE = 50
SHUFFLES = 4
# "A man in red" has the phrase "red", which names no thing.
COLOURS = {"black", "blue", "brown", "gray", "green", "grey", "orange", "pink", "purple", "red", "white", "yellow"}


@dataclass(frozen=True)
class Options:
    encoder: str = Pipeline.encoder
    detector: str = Pipeline.detector
    detail: bool = False
    min_images: int = 5  # a word is a query if this many images have it
    types: str = ""  # of region phrases, joined by commas; empty for all
    words: int = 20  # at most this many nouns of each type, the commonest first
    rerank: int = DEPTH  # how many of each query's best are re-ranked; 0 is all
    captions: int = 0  # how many of each image's captions are queries; 0 is all
    fold: int = 1000  # recall is also averaged over consecutive folds of this many images, if they make several


def score(request: Request, options: Options) -> Report:
    data, model, predictions, save = request.data, request.model, request.predictions, request.save
    if model is not None and request.given.intersection(PIPELINE_OPTIONS):
        raise InputError("a run is scored with the encoder and detector that it was trained with")
    kind, rows = _read(request, options)
    if predictions is not None and kind is PairRow:
        return _pairs_report(rows, predicted_pair_scores(predictions, rows))
    if predictions is not None:
        return _saved(rows, predictions, options)

    seen: set[int] = set()
    if model is None and kind in (CaptionRow, PairRow):
        seen = request.seen_in_training(rows, range(len(rows)), TRAINING_IMAGES)
        rows = [row for index, row in enumerate(rows) if index not in seen]
    sizes: dict[str, np.ndarray] = {}
    if kind in (BoxRow, RegionRow):
        sizes = _object_sizes(rows, options) if kind is BoxRow else _noun_sizes(rows, options)
        if not sizes:
            raise InputError(f"{data}: no word is in {options.min_images} images; lower that with --set min_images=N")
    if model is None:
        pipeline = Pipeline().changed(options.encoder, options.detector, options.detail)
    else:
        pipeline = search_run(model)[1]
    scorer = Scorer(get_feature_store(request.device, pipeline), model, [row.image for row in rows])
    if kind is PairRow:
        report = _pairs(scorer, rows, save)
    elif kind is CaptionRow:
        report = _captions(scorer, rows, options, save)
    else:
        report = _words(scorer, sizes, kind is BoxRow, save)
    left_out = {LEFT_OUT: len(seen), "reference_images_left_out": scorer.left_out}
    return report | {name: count for name, count in left_out.items() if count}


def _read(request: Request, options: Options) -> tuple[type, list[Any]]:
    opened = request.open()
    if (kind := opened.kind(request.split, boxes=True)) not in (CaptionRow, PairRow, BoxRow, RegionRow):
        raise InputError(f"{opened.path}: scoring search takes its queries from captions, pairs, objects or regions")
    if request.predictions is not None and kind not in (CaptionRow, PairRow):
        raise InputError(f"{opened.path}: --predictions scores a ranking of captions or pairs, and this has neither")
    rows: list[Any] = request.rows(kind, opened, labelled=True)
    if kind is CaptionRow:
        rows = [replace(row, captions=row.captions[: options.captions or None]) for row in rows]
    return kind, rows


def _captions(scorer: Scorer, rows: Sequence[CaptionRow], options: Options, save: StrPath | None) -> Report:
    queries, owners = [caption for row in rows for caption in row.captions], _owners(rows)
    terms = scorer.terms(queries)
    first, baselines = scorer.first_stage(terms)

    def reranked(texts: slice, pictures: slice) -> tuple[np.ndarray, np.ndarray]:
        return scorer.rerank(terms[texts], pictures, first[texts, pictures], options.rerank)

    by_text, by_image = reranked(slice(None), slice(None))
    _save_rankings(save, queries, scorer.images, by_text)
    report: Report = {"images": len(rows), "queries": len(queries), **_recalls(rows, by_text, by_image)}
    report |= recall_in_folds(reranked, owners, options.fold)
    for variant, matrix in baselines.items():
        report |= {name + variant: value for name, value in recall_at_k(matrix, owners).items()}
    return report


def _saved(rows: Sequence[CaptionRow], predictions: StrPath, options: Options) -> Report:
    scores, both_ways = predicted_scores(predictions, rows)
    owners = _owners(rows)
    report = _recalls(rows, scores, scores)
    if both_ways:
        report |= recall_in_folds(lambda texts, pictures: (scores[texts, pictures],) * 2, owners, options.fold)
    else:
        report = {name: value for name, value in report.items() if name.startswith("text_to_image")}
    return {"images": len(rows), "queries": len(owners), **report}


def _recalls(rows: Sequence[CaptionRow], by_text: np.ndarray, by_image: np.ndarray) -> Report:
    images, owners = [row.image for row in rows], _owners(rows)
    headlines = {name: Estimate(images, one) for name, one in recall_statistics(by_text, by_image, owners).items()}
    return {**recall_both_ways(by_text, by_image, owners), **headlines}


def _owners(rows: Sequence[CaptionRow]) -> np.ndarray:
    return np.repeat(np.arange(len(rows)), [len(row.captions) for row in rows])


def _pairs(scorer: Scorer, rows: Sequence[PairRow], save: StrPath | None) -> Report:
    terms = scorer.terms([text for row in rows for text in (row.caption, row.negative)])
    pairs = np.stack([np.arange(len(terms)), np.arange(len(terms)) // 2], 1)
    scores = {variant: both.reshape(-1, 2) for variant, both in scorer.pair_scores(terms, pairs).items()}
    if save is not None:
        saved = zip(rows, scores[""], strict=True)
        write_predictions(
            save, rows, [{"caption": row.caption, "negative": row.negative, "scores": two} for row, two in saved]
        )
    report: Report = {}
    for variant, both in scores.items():
        report |= _pairs_report(rows, both, variant)
    return report


def _pairs_report(rows: Sequence[PairRow], scores: np.ndarray, variant: str = "") -> Report:
    accuracies: Report = pair_accuracy(scores, [row.kind for row in rows])
    if not variant:
        accuracies["accuracy"] = Estimate.percent([row.image for row in rows], pairs_won(scores))
    return {"pairs": len(rows)} | {name + variant: value for name, value in accuracies.items()}


def _words(scorer: Scorer, sizes: dict[str, np.ndarray], objects: bool, save: StrPath | None) -> Report:
    terms, largest = scorer.terms(list(sizes)), np.array(list(sizes.values()))
    first, baselines = scorer.first_stage(terms)
    scores = {"": scorer.rerank(terms, slice(None), first, 0)[0]}
    scores |= {variant: matrix for variant, matrix in baselines.items() if variant == WHOLE_IMAGE_ONLY}
    if objects and scorer.is_default:
        scores["_labels_ignored"] = scorer.first_stage([without_labels(term) for term in terms])[0]
    _save_rankings(save, list(sizes), scorer.images, scores[""])
    report: Report = {"images": len(scorer.images), "queries": len(sizes)}
    report |= {f"map{variant}": _mean_ap(matrix, largest) for variant, matrix in scores.items()}
    each = [ap_statistic(row, relevant) for row, relevant in zip(scores[""], largest > 0, strict=True)]
    report["map"] = Estimate(scorer.images, lambda weights: mean_where_defined([one(weights) for one in each]))
    if objects:
        report |= {f"map_{name}": _mean_ap(scores[""], largest, *limits) for name, limits in SIZES.items()}
        report |= _refusals(scores[""], largest > 0)
    return {name: value for name, value in report.items() if value is not None}


def _save_rankings(save: StrPath | None, queries: Sequence[str], images: Sequence[Path], scores: np.ndarray) -> None:
    if save is not None:
        best = ([images[index] for index in np.argsort(-row)[:10]] for row in scores)
        write_jsonl(save, ({"query": query, "images": found} for query, found in zip(queries, best, strict=True)))


def _object_sizes(rows: Sequence[BoxRow], options: Options) -> dict[str, np.ndarray]:
    """For each label that is common enough, the area of its largest box in each image; 0 where it is absent."""
    sizes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(rows)))
    for index, row in enumerate(rows):
        for thing in row.objects:
            sizes[thing.label][index] = max(sizes[thing.label][index], area(thing.box)[0])
    return {label: areas for label, areas in sorted(sizes.items()) if np.count_nonzero(areas) >= options.min_images}


def _noun_sizes(rows: Sequence[RegionRow], options: Options) -> dict[str, np.ndarray]:
    """Likewise for the commonest last words of the phrases of each wanted type."""
    types = {name.strip() for name in options.types.split(",")} if options.types else None
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    nouns = [[(region.phrase.lower().split()[-1], region) for region in row.regions] for row in rows]
    for found in nouns:
        for noun, kind in sorted({(noun, region.type or "") for noun, region in found if noun not in COLOURS}):
            counts[kind][noun] += 1
    chosen = {
        noun for kind in counts if types is None or kind in types for noun, _ in counts[kind].most_common(options.words)
    }
    labelled = [
        BoxRow(row.image, tuple(Object(noun, region.box) for noun, region in found if noun in chosen))
        for row, found in zip(rows, nouns, strict=True)
    ]
    return _object_sizes(labelled, options)


def _mean_ap(scores: np.ndarray, largest: np.ndarray, least: float = 0, most: float = np.inf) -> float | None:
    """Images whose largest instance is of another size count neither for nor against."""
    relevant = (largest > least) & (largest <= most)
    counted = relevant | (largest == 0)
    each = [
        average_precision(row[keep], hit[keep])
        for row, hit, keep in zip(scores, relevant, counted, strict=True)
        if hit.any()
    ]
    return float(np.mean(each)) if each else None


def _refusals(log_odds: np.ndarray, present: np.ndarray) -> dict[str, float]:
    """How often a search of a small random folder gives no match, for absent and for present things."""
    count, random = log_odds.shape[1], np.random.default_rng(0)
    size = min(FOLDER_SIZE, count)
    folders = np.vstack([random.permutation(count)[: count - count % size].reshape(-1, size) for _ in range(SHUFFLES)])
    refused = sigmoid(log_odds[:, folders].max(axis=-1)) < MIN_SCORE
    there = present[:, folders].any(axis=-1)
    cases = {"no_match_when_absent": ~there, "no_match_when_present": there}
    return {name: 100 * float(refused[case].mean()) for name, case in cases.items() if case.any()}
