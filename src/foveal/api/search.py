"""`foveal eval search`: recall from captions, and mAP from boxes or region phrases."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foveal.api.evaluate import read_options
from foveal.boxes import area
from foveal.data.read import read_rows, row_kind
from foveal.data.rows import BoxRow, CaptionRow, Object, RegionRow
from foveal.data.write import write_jsonl
from foveal.disk import StrPath
from foveal.errors import InputError
from foveal.metrics.retrieval import average_precision, recall_at_k
from foveal.perception.pipeline import Pipeline
from foveal.progress import track
from foveal.store.gallery import exact_gallery
from foveal.store.looker import Looker, get_looker
from foveal.store.records import PackedScene
from foveal.tasks.search import MIN_SCORE, score_term, text_term, without_labels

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


def evaluate(
    data: StrPath,
    *,
    model: StrPath | None,
    images: StrPath | None,
    split: str | None,
    predictions: StrPath | None,
    save: StrPath | None,
    device: str | None,
    **given: Any,
) -> dict[str, Any]:
    if model is not None or predictions is not None:
        raise InputError("search is scored with the default models; it takes neither --model nor --predictions")
    options = read_options(Options(), given)
    kind = row_kind(data, images=images, split=split)
    if kind not in (CaptionRow, BoxRow, RegionRow):
        raise InputError(f"{data}: scoring search needs captions, objects or regions to take its queries from")
    rows: Sequence[Any] = read_rows(data, kind, images=images, split=split)
    paths = [row.image for row in rows]
    if kind is CaptionRow:
        queries = [caption for row in rows for caption in row.captions]
    else:
        sizes = _object_sizes(rows, options) if kind is BoxRow else _noun_sizes(rows, options)
        queries = list(sizes)
    if not queries:
        raise InputError(f"{data}: no word is in {options.min_images} images; lower that with --set min_images=N")

    looker = get_looker(device, Pipeline().changed(options.encoder, options.detector, options.detail))
    scores = _score(looker, paths, queries, ablate=kind is BoxRow)
    if save is not None:
        best = np.argsort(-scores[""], axis=1)[:, :10]
        write_jsonl(
            save, ({"query": q, "images": [paths[i] for i in row]} for q, row in zip(queries, best, strict=True))
        )
    report: dict[str, Any] = {"images": len(rows), "queries": len(queries)}
    if kind is CaptionRow:
        owners = [index for index, row in enumerate(rows) for _ in row.captions]
        for variant, matrix in scores.items():
            report |= {name + variant: value for name, value in recall_at_k(matrix, owners).items()}
        return report
    largest = np.array(list(sizes.values()))
    report |= {f"map{variant}": _mean_ap(matrix, largest) for variant, matrix in scores.items()}
    if kind is BoxRow:
        report |= {f"map_{name}": _mean_ap(scores[""], largest, *limits) for name, limits in SIZES.items()}
        report |= _refusals(scores[""], largest > 0)
    return {name: value for name, value in report.items() if value is not None}


def _score(looker: Looker, paths: Sequence[Path], queries: Sequence[str], ablate: bool) -> dict[str, np.ndarray]:
    """Queries x images scores: the search's own log odds under "", and baselines under a suffix for their metrics."""
    gallery = exact_gallery(dict(enumerate(map(PackedScene.of, looker.scenes(paths)))), looker.class_names)
    rows: dict[str, list[np.ndarray]] = defaultdict(list)
    for query, vector in zip(track(queries, "Searching"), looker.phrases(queries), strict=True):
        term = text_term(looker, query, vector)
        scores = score_term(gallery, term)
        rows[""].append(scores.log_odds.astype(np.float32))
        rows["_whole_image"].append(scores.whole)
        if ablate:
            rows["_labels_ignored"].append(score_term(gallery, without_labels(term)).log_odds)
    return {variant: np.array(matrix) for variant, matrix in rows.items()}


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
    refused = log_odds[:, folders].max(axis=-1) < np.log(MIN_SCORE / (1 - MIN_SCORE))
    there = present[:, folders].any(axis=-1)
    cases = {"no_match_when_absent": ~there, "no_match_when_present": there}
    return {name: 100 * float(refused[case].mean()) for name, case in cases.items() if case.any()}
