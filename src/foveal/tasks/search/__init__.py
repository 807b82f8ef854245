"""Searching a folder by its pictures and their words."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
from more_itertools import sliced

from foveal.data.pictures import file_of, page_of
from foveal.models.retrieval.matching import Encode
from foveal.store.view import FolderView
from foveal.store.words import path_texts
from foveal.tasks.search.candidates import Candidates, Terms
from foveal.tasks.search.hits import Hit, is_unchanged, shown
from foveal.tasks.search.request import SearchRequest
from foveal.tasks.search.rerank import DEPTH, PhraseMatcher, remembering
from foveal.tasks.search.scoring import MIN_SCORE, Term
from foveal.tasks.search.trained import matcher_for
from foveal.tasks.search.words import WordMatches, WordScores

SCENES_AT_ONCE = 256


def search(view: FolderView, request: SearchRequest) -> list[Hit]:
    """The best hits, the best first."""
    k, min_score = request.k, MIN_SCORE if request.min_score is None else request.min_score
    matcher = matcher_for(view.feature_store, request.model)
    encode = remembering(view.feature_store.extractor.text.encode)
    terms = Terms.of(request, matcher, encode)

    # The full-text index says which files have the query's words, and how much that adds to their pictures' scores.
    words = WordMatches(view, request, terms.names_class)

    # The first stage scores a small folder whole, and a large one's shortlist from the vector index.
    galleries = view.galleries(
        k and max(k, matcher.min_k),
        lambda gallery: Candidates(terms, words.scenes, [gallery]).log_scores(),
        lambda index: terms.rough_scores(words.scenes, index),
        words.only_scenes,
    )
    candidates = Candidates(terms, words.scenes, galleries)

    # The second stage matches the parts of a text, if it has parts, in the best of those.
    rounds: Iterable[np.ndarray]
    if terms.text and matcher.applies(terms.text):
        rounds = _reranked(candidates, terms.text, words.scenes, matcher, encode, k, min_score)
    else:
        rounds = [np.argsort(-candidates.log_scores(), kind="stable")]

    # Scenes become hits, the best first, until none of the rest could be among the best k.
    found: list[tuple[float, Hit]] = []
    for ranking in rounds:
        good = ranking[np.exp(candidates.log_scores(ranking)) >= min_score]
        for indices in sliced(good, min(k or SCENES_AT_ONCE, SCENES_AT_ONCE)):
            hits = _hits(view, candidates, indices, words, request.explain, matcher, encode)
            found += [(log_score, hit) for log_score, hit in hits if np.exp(log_score) >= min_score]
            last = candidates.log_scores(indices)[-1]
            if k and sum(log_score >= last for log_score, _ in found) >= k:
                return _best(found, k)
    return _best(found, k)


def _reranked(
    candidates: Candidates,
    text: Term,
    words: WordScores,
    matcher: PhraseMatcher,
    encode: Encode,
    k: int | None,
    min_score: float,
) -> Iterator[np.ndarray]:
    """Rescores the leading candidates, and yields them best first. A further round is for when files have gone."""
    store = matcher.feature_store.store
    cosines = matcher.closeness(text, candidates.scene_ids.tolist(), store.scenes, encode) if k else None
    priority = candidates.log_scores() if cosines is None else words.applied(candidates.scene_ids, cosines)
    order = np.argsort(-priority, kind="stable")
    order = order[np.exp(candidates.log_scores(order, matcher.max_gain)) >= min_score]
    for leading in sliced(order, max(DEPTH, 2 * k) if k else max(1, len(order))):
        for indices in sliced(leading, SCENES_AT_ONCE):
            scenes = store.scenes(candidates.scene_ids[indices].tolist())
            stored = indices[np.isin(candidates.scene_ids[indices], list(scenes))]  # another process may have pruned
            pairs = np.stack([np.zeros(len(stored), np.intp), np.arange(len(stored))], 1)
            in_order = [scenes[scene_id] for scene_id in candidates.scene_ids[stored]]
            log_odds = candidates.text_log_odds
            log_odds[stored] = matcher.rescore([text], in_order, pairs, log_odds[stored], encode)
        yield leading[np.argsort(-candidates.log_scores(leading), kind="stable")]


def _hits(
    view: FolderView,
    candidates: Candidates,
    indices: np.ndarray,
    words: WordMatches,
    explain: bool,
    matcher: PhraseMatcher,
    encode: Encode,
) -> Iterator[tuple[float, Hit]]:
    """A log score and a hit for each file that has one of these candidates' scenes."""
    scene_ids, terms = candidates.scene_ids[indices].tolist(), candidates.terms
    scenes, files = view.feature_store.store.scenes(scene_ids, vectors=explain), view.files_of(scene_ids)
    parts = {}
    if explain and terms.text:
        parts = dict(zip(scenes, matcher.explain(terms.text, list(scenes.values()), encode), strict=True))
    for index, scene_id in zip(indices, scene_ids, strict=True):
        if (scene := scenes.get(scene_id)) is None:
            continue
        explanation = candidates.explanation(index) if explain else None
        if explanation and parts:
            explanation = replace(explanation, phrases=parts[scene_id].phrases, relations=parts[scene_id].relations)
        region, picture_matches = candidates.region(index), candidates.picture_score(index) >= MIN_SCORE
        for file, known in files[scene_id]:
            if words.allows(known.id) and is_unchanged(file):
                log_score = candidates.file_log_score(index, words.files, known.id)
                texts = words.found_in(known.id, chain(known.texts, path_texts(file.path, view.folder)))
                box, label, matched = shown(scene, region, picture_matches, texts, terms.names_class)
                score, path, page = round(math.exp(log_score), 4), file_of(file.path), page_of(file.path)
                yield log_score, Hit(path, score, box, label, explanation, matched, page, known.taken)


def _best(found: list[tuple[float, Hit]], k: int | None) -> list[Hit]:
    return [hit for _, hit in sorted(found, key=lambda scored: -scored[0])[:k]]
