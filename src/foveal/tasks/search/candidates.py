"""A search's terms, and the scenes that are scored against them. N scenes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from foveal.models.retrieval.matching import Encode
from foveal.probs import log_sigmoid
from foveal.store.gallery import Gallery
from foveal.store.index import IndexedScenes
from foveal.store.sqlite import Ids
from foveal.tasks.arguments import check_image
from foveal.tasks.search.request import SearchRequest
from foveal.tasks.search.rerank import PhraseMatcher
from foveal.tasks.search.scoring import NO_REGION, Explanation, Query, Scores, Term, example_term, score_term, text_term
from foveal.tasks.search.shortlist import rough_scores
from foveal.tasks.search.words import WordScores
from foveal.text.query import is_quoted, unquoted

EVERY = slice(None)


@dataclass(frozen=True)
class Terms:
    text: Term | None
    example: Term | None
    unwanted: tuple[Term, ...]
    boxed_example: bool

    @classmethod
    def of(cls, request: SearchRequest, matcher: PhraseMatcher, encode: Encode) -> "Terms":
        feature_store, text, like = matcher.feature_store, request.parsed.text, request.like
        # What is unwanted in quotation marks is a matter of words alone.
        pictured = [one for one in request.unwanted if not (request.words and is_quoted(one))]
        return cls(
            matcher.terms([text], encode)[0] if text else None,
            None if like is None else example_term(feature_store, check_image(like), request.like_box),
            tuple(text_term(feature_store, unquoted(one)) for one in pictured if unquoted(one)),
            request.like_box is not None,
        )

    @property
    def wanted(self) -> tuple[Term, ...]:
        """The first of them chooses a hit's box."""
        both = (self.example, self.text) if self.boxed_example else (self.text, self.example)
        return tuple(term for term in both if term)

    @property
    def share(self) -> float:
        """Of each wanted term in the log score, which is that of their geometric mean."""
        return 1 / max(1, len(self.wanted))

    @property
    def names_class(self) -> bool:
        return self.text is not None and self.text.class_index is not None

    def rough_scores(self, words: WordScores, index: IndexedScenes) -> np.ndarray | None:
        """They order every indexed scene about as the first stage does."""
        terms = Query(self.wanted, self.unwanted) if self.wanted else Query(self.unwanted)
        if not terms.wanted or (scores := rough_scores(index, terms)) is None:
            return None
        return words.overruled(index.scene_ids, words.applied(index.scene_ids, scores if self.wanted else -scores))


class Candidates:
    """Scenes with their first-stage scores. The text's part is kept apart, since re-ranking replaces it."""

    def __init__(self, terms: Terms, words: WordScores, galleries: Iterable[Gallery]) -> None:
        self.terms, self._words = terms, words
        self._details: list[Scores] = []  # of the first wanted term, for each gallery
        scene_ids, text_log_odds, others = [np.zeros(0, np.int64)], [np.zeros(0)], [np.zeros(0)]
        floors = [np.zeros(0)]
        for gallery in galleries:
            wanted = [score_term(gallery, term) for term in terms.wanted]
            text, rest = np.full(len(gallery.scene_ids), np.inf), np.zeros(len(gallery.scene_ids))
            floor = np.full(len(gallery.scene_ids), -np.inf)
            for term, scores in zip(terms.wanted, wanted, strict=True):
                if term is terms.text:
                    text, floor = scores.log_odds, scores.floor
                else:
                    rest += terms.share * log_sigmoid(scores.log_odds)
            for term in terms.unwanted:
                rest += log_sigmoid(-score_term(gallery, term).log_odds)
            self._details += wanted[:1]
            scene_ids.append(gallery.scene_ids)
            text_log_odds.append(text)
            floors.append(floor)
            others.append(rest)
        self.scene_ids: Ids = np.concatenate(scene_ids)  # N
        self.text_log_odds = np.concatenate(text_log_odds)  # N: infinite if there is no text
        self._text_floor = np.concatenate(floors)  # N
        self._others = np.concatenate(others)  # N: the rest of the log score, from the example and what is unwanted
        self._starts = np.cumsum([len(ids) for ids in scene_ids])

    def log_scores(self, indices: np.ndarray | slice = EVERY, gain: float = 0) -> np.ndarray:
        """Of the best file of each scene, as they stand or as they would if the text's log odds rose by `gain`."""
        return self._log_scores(indices, self._words, self.scene_ids[indices], gain)

    def file_log_score(self, index: int, words: WordScores, file_id: int) -> float:
        """Of one of a scene's files, by the words of that file alone."""
        return float(self._log_scores(slice(index, index + 1), words, np.array([file_id]))[0])

    def picture_score(self, index: int) -> float:
        return float(np.exp(self.file_log_score(index, WordScores(), 0)))

    def _log_scores(self, indices: np.ndarray | slice, words: WordScores, ids: Ids, gain: float = 0) -> np.ndarray:
        log_odds = np.maximum(self.text_log_odds[indices] + gain, self._text_floor[indices])
        text = log_sigmoid(words.applied(ids, log_odds))
        return words.overruled(ids, self._others[indices] + self.terms.share * text)

    def region(self, index: int) -> int:
        if not self._details:
            return NO_REGION
        details, row = self._detail(index)
        return int(details.region[row])

    def explanation(self, index: int) -> Explanation | None:
        if not self._details:
            return None
        details, row = self._detail(index)
        return details.explain(row)

    def _detail(self, index: int) -> tuple[Scores, int]:
        gallery = np.searchsorted(self._starts, index, side="right") - 1
        return self._details[gallery], index - self._starts[gallery]
