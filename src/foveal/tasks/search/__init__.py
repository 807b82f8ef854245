"""From a folder's scores to the hits that a search returns."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import numpy as np
from more_itertools import chunked, sliced

from foveal.boxes import Box, to_box
from foveal.models.retrieval.matching import Encode
from foveal.perception.detector import CONFIDENT
from foveal.probs import log_sigmoid
from foveal.scenes import Scene
from foveal.store.database import Listed
from foveal.store.records import Stamp
from foveal.store.view import FolderView
from foveal.tasks.search.rerank import DEPTH, PhraseMatcher
from foveal.tasks.search.scoring import NO_REGION, Explanation, Query, score_query, score_term
from foveal.tasks.search.shortlist import rough_scores
from foveal.tasks.search.trained import RunMatcher

RUN_CANDIDATES = 170  # hits' worth of scenes that the vector index of a large folder hands to a run: 2,000
MOST_GAIN = 5.0  # in log odds, from the default re-ranking
SCENES_AT_ONCE = 256


@dataclass(frozen=True)
class Hit:
    path: Path
    score: float
    box: Box
    label: str | None  # the detector's name for what is in the box, if it is confident of one
    explanation: Explanation | None = None


def ranked_hits(
    view: FolderView,
    query: Query,
    k: int | None,
    min_score: float,
    explain: bool,
    matcher: PhraseMatcher,
    encode: Encode,
) -> Iterator[Hit]:
    """Hits, best first. In a large folder, or after re-ranking, only the first `k` can be relied on."""
    store = matcher.feature_store.store
    text = next((term for term in query.wanted if term.text and matcher.applies(term)), None)
    trained = isinstance(matcher, RunMatcher)
    count = max(k, RUN_CANDIDATES) if k and trained else k
    galleries = view.galleries(
        count, lambda gallery: score_query(gallery, query)[0], lambda index: rough_scores(index, query)
    )

    scored, text_odds, closeness = [], [], []
    for gallery in galleries:
        log_scores, details = score_query(gallery, query)
        scored.append((gallery.scene_ids, log_scores, details))
        if text:
            text_odds.append((details if text is query.wanted[0] else score_term(gallery, text)).log_odds)
            if k and (near := matcher.closeness(text, gallery.scene_ids.tolist(), store.scenes, encode)) is not None:
                closeness.append(near)
    if not scored:
        return
    ids, log_scores = (np.concatenate([part[field] for part in scored]) for field in (0, 1))
    starts = np.cumsum([0] + [len(part[0]) for part in scored])
    order = np.argsort(-log_scores, kind="stable")
    ranking: Iterable[tuple[int, float]] = zip(order, log_scores[order], strict=True)
    if text:
        first, share = np.concatenate(text_odds), 1 / len(query.wanted)
        others = log_scores - share * log_sigmoid(first)
        if closeness:
            order = np.argsort(-np.concatenate(closeness), kind="stable")
        # Leave out the scenes that no re-ranking could lift to the least score.
        hope = others if trained else others + share * log_sigmoid(first + MOST_GAIN)
        order = order[np.exp(hope[order]) >= min_score]

        def rescored(places: np.ndarray) -> np.ndarray:
            scenes = store.scenes(ids[places].tolist())
            there = np.isin(ids[places], list(scenes))  # another process may have pruned some
            pairs = np.stack([np.zeros(len(scenes), np.intp), np.arange(len(scenes))], 1)
            log_odds = np.full(len(places), -np.inf)
            log_odds[there] = matcher.rescore(
                [text], [scenes[i] for i in ids[places[there]]], pairs, first[places[there]], encode
            )
            return others[places] + share * log_sigmoid(log_odds)

        ranking = _in_rounds(order, max(DEPTH, 2 * k) if k else len(ids), rescored)

    good = takewhile(lambda found: np.exp(found[1]) >= min_score, ranking)
    for page in chunked(good, min(k or SCENES_AT_ONCE, SCENES_AT_ONCE)):
        page_ids = [int(ids[place]) for place, _ in page]
        scenes, files = store.scenes(page_ids, vectors=explain), view.files_of(page_ids)
        for scene_id, (place, log_score) in zip(page_ids, page, strict=True):
            if (scene := scenes.get(scene_id)) is None:
                continue
            part = np.searchsorted(starts, place, side="right") - 1
            details, index = scored[part][2], place - starts[part]
            explanation = details.explain(index) if explain else None
            if explanation and text:
                explanation = replace(explanation, phrases=matcher.explain(text, scene, encode))
            score, shown = round(float(np.exp(log_score)), 4), _shown(scene, details.region[index])
            yield from (
                Hit(Path(file.path), score, *shown, explanation) for file in files[scene_id] if _unchanged(file)
            )


def _in_rounds(order: np.ndarray, depth: int, score: Callable[[np.ndarray], np.ndarray]) -> Iterator[tuple[int, float]]:
    """The first `depth` places with their new scores, best first. A further round is for when files have gone."""
    for places in sliced(order, depth):
        scores = np.concatenate([score(part) for part in np.array_split(places, 1 + len(places) // SCENES_AT_ONCE)])
        best = np.argsort(-scores, kind="stable")
        yield from zip(places[best], scores[best], strict=True)


def _shown(scene: Scene, region: int) -> tuple[Box, str | None]:
    if region == NO_REGION:
        return to_box((0, 0, *scene.size_wh)), None
    return to_box(scene.boxes[region]), scene.labels[region] if scene.scores[region] >= CONFIDENT else None


def _unchanged(file: Listed) -> bool:
    """Whether the file is still the one that was indexed, which matters when no update has run since."""
    try:
        return Stamp.of(os.stat(file.path)) == file.stamp
    except OSError:
        return False
