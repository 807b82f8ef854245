"""Searching a folder: score every image cheaply, score the best again with care, and turn those into hits."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
from more_itertools import chunked, sliced

from foveal.models.retrieval.matching import Encode
from foveal.store.view import FolderView
from foveal.tasks.search.candidates import Candidates, Terms
from foveal.tasks.search.hits import Hit, box_and_label, is_unchanged
from foveal.tasks.search.request import SearchRequest
from foveal.tasks.search.rerank import DEPTH, PhraseMatcher, remembering
from foveal.tasks.search.scoring import MIN_SCORE, Term
from foveal.tasks.search.trained import matcher_for

SCENES_AT_ONCE = 256


def search(view: FolderView, request: SearchRequest) -> list[Hit]:
    """The best hits, the best first."""
    k, min_score = request.k, MIN_SCORE if request.min_score is None else request.min_score
    matcher = matcher_for(view.feature_store, request.model)
    encode = remembering(view.feature_store.extractor.text.encode)
    terms = Terms.of(request, matcher, encode)

    # The first stage scores a small folder whole, and a large one's shortlist from the vector index.
    galleries = view.galleries(
        k and max(k, matcher.min_k), lambda gallery: Candidates(terms, [gallery]).log_scores(), terms.rough_scores
    )
    candidates = Candidates(terms, galleries)

    # The second stage matches the parts of a text, if it has parts, in the best of those.
    ranking: Iterable[int]
    if terms.text and matcher.applies(terms.text):
        ranking = _reranked(candidates, terms.text, matcher, encode, k, min_score)
    else:
        ranking = np.argsort(-candidates.log_scores(), kind="stable")

    good = takewhile(lambda index: np.exp(candidates.log_scores(index)) >= min_score, ranking)
    return list(islice(_hits(view, request, candidates, good, matcher, encode), k))


def _reranked(
    candidates: Candidates, text: Term, matcher: PhraseMatcher, encode: Encode, k: int | None, min_score: float
) -> Iterator[int]:
    """Rescores the leading candidates, and yields them best first. A further round is for when files have gone."""
    store = matcher.feature_store.store
    priority = matcher.closeness(text, candidates.scene_ids.tolist(), store.scenes, encode) if k else None
    order = np.argsort(-(candidates.log_scores() if priority is None else priority), kind="stable")
    order = order[np.exp(candidates.log_scores(order, matcher.max_gain)) >= min_score]
    for leading in sliced(order, max(DEPTH, 2 * k) if k else max(1, len(order))):
        for indices in sliced(leading, SCENES_AT_ONCE):
            scenes = store.scenes(candidates.scene_ids[indices].tolist())
            stored = indices[np.isin(candidates.scene_ids[indices], list(scenes))]  # another process may have pruned
            pairs = np.stack([np.zeros(len(stored), np.intp), np.arange(len(stored))], 1)
            in_order = [scenes[scene_id] for scene_id in candidates.scene_ids[stored]]
            log_odds = candidates.text_log_odds
            log_odds[stored] = matcher.rescore([text], in_order, pairs, log_odds[stored], encode)
        yield from leading[np.argsort(-candidates.log_scores(leading), kind="stable")]


def _hits(
    view: FolderView,
    request: SearchRequest,
    candidates: Candidates,
    ranking: Iterable[int],
    matcher: PhraseMatcher,
    encode: Encode,
) -> Iterator[Hit]:
    """A hit for each file that has one of the ranked scenes."""
    for indices in chunked(ranking, min(request.k or SCENES_AT_ONCE, SCENES_AT_ONCE)):
        scene_ids = candidates.scene_ids[indices].tolist()
        scenes, files = view.feature_store.store.scenes(scene_ids, vectors=request.explain), view.files_of(scene_ids)
        for index, scene_id in zip(indices, scene_ids, strict=True):
            if (scene := scenes.get(scene_id)) is None:
                continue
            explanation = candidates.explanation(index) if request.explain else None
            if explanation and candidates.terms.text:
                explanation = replace(explanation, phrases=matcher.explain(candidates.terms.text, scene, encode))
            score = round(float(np.exp(candidates.log_scores(index))), 4)
            box, label = box_and_label(scene, candidates.region(index))
            for file in filter(is_unchanged, files[scene_id]):
                yield Hit(Path(file.path), score, box, label, explanation)
