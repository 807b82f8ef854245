"""Both stages of search for many texts and a list of images. S texts, N images, P pairs."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path

import numpy as np

from foveal.boxes import Floats
from foveal.disk import StrPath
from foveal.models.retrieval.matching import Pairs, rerank_both_ways
from foveal.progress import track
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.store.gallery import Gallery, exact_gallery
from foveal.store.records import PackedScene
from foveal.tasks.search.scoring import Term, score_term
from foveal.tasks.search.trained import matcher_for

WHOLE_IMAGE_ONLY, FIRST_STAGE = "_whole_image", "_first_stage"  # the baselines, as suffixes of their metrics


def gallery_of(scenes: Sequence[Scene], feature_store: FeatureStore) -> Gallery:
    return exact_gallery(dict(enumerate(map(PackedScene.of, scenes))), feature_store.class_names)


class Scorer:
    """For labelled data, whose texts may be cached on disk."""

    def __init__(self, feature_store: FeatureStore, model: StrPath | None, images: Sequence[Path]) -> None:
        self.feature_store, self.images = feature_store, images
        self.matcher = copy(matcher_for(feature_store, model))
        self.is_default = model is None
        self.aligned = feature_store.pipeline.features is None
        self.shortlister = self.matcher.shortlister
        self.scenes = feature_store.scenes(images)
        self.left_out = 0
        if self.is_default and (whole := self.matcher.bank):
            self.matcher.bank = whole.without(images)
            self.left_out = len(whole.image_names) - len(self.matcher.bank.image_names)

    def terms(self, texts: Sequence[str]) -> list[Term]:
        if self.aligned:
            return self.matcher.terms(texts, self.feature_store.phrases)
        nothing = np.zeros(0, np.float32)
        return [Term(nothing, nothing, 0, 0, 0, 0, text=self.matcher.wording(text)) for text in texts]

    def first_stage(self, terms: Sequence[Term]) -> tuple[Floats, dict[str, Floats]]:
        """The S x N scores that shortlist, and the baselines. Constant scores shortlist everything."""
        first = np.zeros((len(terms), len(self.scenes)), np.float32)
        baselines = {}
        if self.shortlister:
            texts = self.shortlister.text_vectors([term.text for term in terms], self.feature_store.phrases)
            first = baselines[FIRST_STAGE] = texts @ self.shortlister.scene_vectors(self.scenes).T
        elif self.aligned:
            gallery = gallery_of(self.scenes, self.feature_store)
            for row, term in zip(first, track(terms, "Searching"), strict=True):
                row[:] = score_term(gallery, term).log_odds
            baselines[FIRST_STAGE] = first
        if self.aligned:
            wholes = np.array([scene.vector for scene in self.scenes])
            baselines[WHOLE_IMAGE_ONLY] = np.array([term.vector for term in terms]) @ wholes.T
        return first, baselines

    def rerank(self, terms: Sequence[Term], images: slice, first: Floats, depth: int) -> tuple[Floats, Floats]:
        """Scores for ranking images, and for ranking texts."""
        scenes = self.scenes[images]
        by_text, by_image = rerank_both_ways(
            first,
            depth,
            lambda pairs: self.matcher.rescore(terms, scenes, pairs, first[tuple(pairs.T)], self.feature_store.phrases),
        )
        return by_text, by_image + self.matcher.sentence_bias(terms)[:, None].astype(np.float32)

    def pair_scores(self, terms: Sequence[Term], pairs: Pairs) -> dict[str, np.ndarray]:
        """P scores for comparing texts, under "", and the whole image's."""
        first, scores = np.zeros(len(pairs)), {}
        if self.aligned:
            each = [
                score_term(gallery_of([self.scenes[image]], self.feature_store), terms[text]) for text, image in pairs
            ]
            first = np.concatenate([found.log_odds for found in each])
            scores[WHOLE_IMAGE_ONLY] = np.concatenate([found.whole for found in each])
        log_odds = self.matcher.rescore(terms, self.scenes, pairs, first, self.feature_store.phrases)
        return {"": log_odds + self.matcher.sentence_bias(terms)[pairs[:, 0]], **scores}
