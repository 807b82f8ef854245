"""Re-ranking by a run of `foveal train`."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from cachetools import LRUCache
from more_itertools import sliced

from foveal.boxes import Floats
from foveal.disk import StrPath, user_path
from foveal.errors import ModelError
from foveal.models.retrieval.matching import Encode, Explainer, Matcher, Pairs, Residual, Shortlister
from foveal.perception.pipeline import Pipeline
from foveal.perception.text import clean_text
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.tasks.runs import loaded
from foveal.tasks.search.rerank import MatchedParts, PhraseMatcher, phrase_match
from foveal.tasks.search.scoring import Term
from foveal.training.run import Run, read_run

KEPT_VECTORS = 20_000
SCENES_AT_ONCE = 2000


class RunMatcher(PhraseMatcher):
    """The run's log odds take the place of the first stage's, or are a residual on them."""

    max_gain = np.inf
    min_k = 170  # which gives a shortlist of 2,000

    def __init__(self, feature_store: FeatureStore, model: Matcher) -> None:
        super().__init__(feature_store)
        self.model = model
        self.shortlister = self.model if isinstance(self.model, Shortlister) and self.model.shortlists else None
        self.residual_weight = model.residual_weight if isinstance(model, Residual) else None
        self._vectors: LRUCache[int, Floats] = LRUCache(KEPT_VECTORS)
        self._lock = threading.Lock()

    def wording(self, text: str) -> str:
        return clean_text(text)

    def applies(self, term: Term) -> bool:
        return True

    def rescore(
        self, terms: Sequence[Term], scenes: Sequence[Scene], pairs: Pairs, first: np.ndarray, encode: Encode
    ) -> np.ndarray:
        log_odds = self.model.match([term.text for term in terms], scenes, pairs, encode).astype(np.float64)
        return log_odds if self.residual_weight is None else first + self.residual_weight * log_odds

    def sentence_bias(self, terms: Sequence[Term]) -> np.ndarray:
        return np.zeros(len(terms))

    def explain(self, term: Term, scenes: Sequence[Scene], encode: Encode) -> list[MatchedParts]:
        """The default's relations play no part in a run's score, so there are none."""
        if not isinstance(self.model, Explainer):
            return [MatchedParts(parts.phrases) for parts in super().explain(term, scenes, encode)]
        explained = []
        for scene in scenes:
            attended = self.model.attended(term.text, scene, encode)
            explained.append(
                MatchedParts(tuple(phrase_match(word, scene, row, cosine) for word, row, cosine in attended))
            )
        return explained

    def closeness(
        self, term: Term, scene_ids: list[int], load: Callable[[list[int]], dict[int, Scene]], encode: Encode
    ) -> Floats | None:
        if self.shortlister is None:
            return None
        [text] = self.shortlister.text_vectors([term.text], encode)
        cosines = []
        for ids in sliced(scene_ids, SCENES_AT_ONCE):
            with self._lock:
                if new := load([scene_id for scene_id in ids if scene_id not in self._vectors]):
                    self._vectors.update(zip(new, self.shortlister.scene_vectors(list(new.values())), strict=True))
                cosines += [self._vectors.get(scene_id, -text) @ text for scene_id in ids]
        return np.array(cosines, np.float32)


def search_run(model: StrPath) -> tuple[Run, Pipeline]:
    run = read_run(user_path(model).absolute(), "search")
    return run, Pipeline.from_json(run.pipeline)


def matcher_for(feature_store: FeatureStore, model: StrPath | None) -> PhraseMatcher:
    """The default, or a run, which stays loaded until its weights change."""
    if model is None:
        return _matcher(feature_store, None)
    run, needed = search_run(model)
    if needed.features != feature_store.pipeline.features:
        raise ModelError(f"{run.folder}: trained on precomputed features, so it cannot search images")
    have = feature_store.pipeline
    # Regions from another detector, or from tiles, are vectors of the same kind.
    if replace(have, encoder=needed.encoder, encoder_revision=needed.encoder_revision, version=needed.version) != have:
        command = replace(have, encoder=needed.encoder).index_command("FOLDER", have)
        raise ModelError(f"{run.folder}: trained with the encoder {needed.encoder}, not this one; run: {command}")
    return _matcher(feature_store, loaded(run, feature_store.device))


@lru_cache(maxsize=4)
def _matcher(feature_store: FeatureStore, model: Matcher | None) -> PhraseMatcher:
    return PhraseMatcher(feature_store) if model is None else RunMatcher(feature_store, model)
