"""Matching a query with the files' words, and what a match adds to the picture's score. docs/search.md explains it.

F files, W words of the query. Weights are in log odds.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, reduce

import numpy as np

from foveal.calibration import read_calibration
from foveal.probs import log_sigmoid
from foveal.store.sqlite import Ids
from foveal.store.view import FolderView
from foveal.store.words import Column, Text
from foveal.tasks.search.hits import Reason
from foveal.tasks.search.request import SearchRequest
from foveal.text.fulltext import index_words, other_numbers, spellings, written_words
from foveal.text.lexicon import FUNCTION_WORDS, word_set
from foveal.text.query import ParsedQuery, is_quoted
from foveal.text.words import singular

log = logging.getLogger("foveal")

DESCRIPTION_WORDS = 3  # everyday words outside its quotes make a query a description
MAX_WORDS = 32  # of a query; each costs a few look-ups
MAX_MATCHES = 5  # of a hit's texts
IGNORED = FUNCTION_WORDS | word_set("photo photos picture pictures image images")
NO_IDS: Ids = np.zeros(0, np.int64)
# How far a word counts in each column, and in the other number, as "dogs" does for "dog".
COLUMNS: dict[Column, float] = {"own": 1.0, "printed": 0.85, "folders": 0.7}
OTHER_NUMBER = 0.8

NO_WORDS = -1.5  # the log odds that words start from
CLASS_NAME = 2.0  # the picture says far more about a class of the detector's than a word does
EVERYDAY = 3.5  # a word that the picture can speak to as well
MOST_EVERYDAY = 5.0  # all such words together, since a long text holds many of them by chance
OTHER_WORD = 7.0  # a name, a number or a term that is rare in descriptions of pictures
RARITY = 10.0  # more for such a word that only one file has, and less the more files have it
IN_ORDER = 6.0  # several words stand together as they do in the query
MISSING = -5.0  # for each word that the file lacks
VERBATIM = 9.0  # the log odds of a file that has a query with a negation word for word, as a title may


@dataclass(frozen=True)
class EverydayWords:
    """The words that people commonly use for what a picture shows, in the singular."""

    words: list[str]


@dataclass(frozen=True)
class WordScores:
    """What words say of some files or scenes. The others keep the log odds of their pictures."""

    ids: Ids = field(default_factory=NO_IDS.copy)  # ascending
    # The picture counts as at least as likely as the floor, since it need not show what a word names.
    floor: np.ndarray = field(default_factory=NO_IDS.copy)
    gain: np.ndarray = field(default_factory=NO_IDS.copy)
    verbatim: Ids = field(default_factory=NO_IDS.copy)

    def overruled(self, ids: Ids, log_scores: np.ndarray) -> np.ndarray:
        """A negation does not count against a file that says the very same."""
        if not len(self.verbatim):
            return log_scores
        return np.where(np.isin(ids, self.verbatim), np.maximum(log_scores, log_sigmoid(VERBATIM)), log_scores)

    def applied(self, ids: Ids, log_odds: np.ndarray) -> np.ndarray:
        if not len(self.ids):
            return log_odds
        rows = np.minimum(np.searchsorted(self.ids, ids), len(self.ids) - 1)
        matched = np.flatnonzero(self.ids[rows] == ids)
        raised = np.array(log_odds, np.float64)
        raised[matched] = np.logaddexp(raised[matched], self.floor[rows[matched]]) + self.gain[rows[matched]]
        return raised


class WordMatches:
    """A query's matches among the words of a folder's files. Copies share a scene, but each has its own words."""

    def __init__(self, view: FolderView, request: SearchRequest, names_class: bool) -> None:
        self._view, self._names_class = view, names_class
        query, unwanted = (request.parsed, request.unwanted) if request.words else (ParsedQuery(""), ())
        quoted_words = [word for text in query.quoted for word in index_words(text)]  # even "the" counts in quotes
        self.words = list(dict.fromkeys(quoted_words + _content_words(query.text)))[:MAX_WORDS]
        self._quoted = set(quoted_words)
        self.files = self.scenes = WordScores()
        # Quoted words must be there, and rare words that are unwanted must not.
        phrases = [" ".join(words) for text in query.quoted if (words := index_words(text))]
        self._required = reduce(np.intersect1d, map(self._holding, phrases)) if phrases else None
        if self._required is not None and self._describes_picture() and not len(view.scenes_of_files(self._required)):
            log.warning("No file has the quoted words, so they are looked for in the pictures.")
            self._required = None
        self._refused = np.unique(np.concatenate([NO_IDS, *map(self._named_by, unwanted)]))
        if self.words:
            self._weigh(query)
        self._whole_query = index_words(request.query or "")
        if query.negated and query.negated == unwanted and request.like is None:
            files, scenes = view.scenes_of_files(self._holding(" ".join(self._whole_query))).T
            self.files = replace(self.files, verbatim=np.sort(files))
            self.scenes = replace(self.scenes, verbatim=np.sort(scenes))

    @property
    def only_scenes(self) -> Ids | None:
        """Those that a query with quoted words is confined to."""
        return None if self._required is None else self.scenes.ids

    def allows(self, file_id: int) -> bool:
        if _has(self.files.verbatim, file_id):
            return True
        return not _has(self._refused, file_id) and (self._required is None or _has(self._required, file_id))

    def found_in(self, file_id: int, texts: Iterable[Text]) -> list[Reason]:
        """Those of a file's texts that hold words of the query, if words count for it. The fullest come first."""
        if _has(self.files.verbatim, file_id):
            words = self._whole_query
        elif _has(self.files.ids, file_id):
            words = self.words
        else:
            return []
        forms = [f" {form} " for word in words for form in (word, *other_numbers(word))]

        def is_match(written: str) -> bool:
            return any(form in f" {spelling} " for spelling in spellings(written) for form in forms)

        found = [
            Reason(source, text, tuple(dict.fromkeys(filter(is_match, written_words(text)))), box)
            for source, text, box in dict.fromkeys(texts)
            if is_match(text)
        ]
        return sorted(found, key=lambda match: -len(match.words))[:MAX_MATCHES]

    def _weigh(self, query: ParsedQuery) -> None:
        rare = np.array([word in self._quoted or not (self._names_class or _is_everyday(word)) for word in self.words])
        ids, strengths = self._strengths(rare)
        if self._required is not None:
            keep = np.isin(ids, self._required)
            ids, strengths = ids[keep], strengths[keep]
        files, scenes = self._view.scenes_of_files(ids).T
        strengths = strengths[np.searchsorted(ids, files)]  # F x W

        found = strengths > 0
        counts, total = np.maximum(found.sum(axis=0), 1), max(len(self._view.scene_ids), 2)
        rarity = rare * RARITY * np.clip(1 - np.log(counts) / np.log(total), 0, 1)
        everyday = CLASS_NAME if self._names_class else EVERYDAY
        of_all = strengths @ (rare * OTHER_WORD + rarity) + np.minimum(strengths @ (~rare * everyday), MOST_EVERYDAY)
        if len(self.words) > 1 and not self._names_class:
            of_all += IN_ORDER * np.isin(files, self._holding(" ".join(index_words(query.text))))
        # A file that has only some of the words gains by the rarest. Its picture must answer for the rest.
        of_some = found.mean(axis=1) * (strengths * rarity).max(axis=1)
        gain = np.where(found.all(axis=1), of_all, of_some)
        floor = NO_WORDS + MISSING * (~found).sum(axis=1)

        order = np.argsort(files)
        self.files = WordScores(files[order], floor[order], gain[order])
        scene_ids, scene_of = np.unique(scenes, return_inverse=True)
        best = np.full((2, len(scene_ids)), -np.inf)
        for row, values in zip(best, (floor, gain), strict=True):
            np.maximum.at(row, scene_of, values)
        self.scenes = WordScores(scene_ids, *best)

    def _strengths(self, rare: np.ndarray) -> tuple[Ids, np.ndarray]:
        """The files that have a rare word or every word, and how well each word stands in each: F and F x W."""
        found = [self._occurrences(word) for word in self.words]
        holders = [np.unique(np.concatenate([ids for ids, _ in occurrences])) for occurrences in found]
        if rare.any():
            ids = np.unique(np.concatenate([holders[index] for index in np.flatnonzero(rare)]))
        else:
            ids = reduce(np.intersect1d, holders)
        strengths = np.zeros((len(ids), len(found)))
        for column, occurrences in zip(strengths.T, found, strict=True):
            for holding, strength in occurrences:
                np.maximum(column, strength * np.isin(ids, holding), out=column)
        return ids, strengths

    def _occurrences(self, word: str) -> list[tuple[Ids, float]]:
        return [
            (self._view.files_holding(forms, column), weight * share)
            for column, weight in COLUMNS.items()
            for forms, share in (([word], 1.0), (other_numbers(word), OTHER_NUMBER))
        ]

    def _holding(self, phrase: str) -> Ids:
        return np.unique(np.concatenate([self._view.files_holding([phrase], column) for column in COLUMNS]))

    def _named_by(self, unwanted: str) -> Ids:
        """An everyday word is left to the picture: a caption may well say "without a helmet"."""
        words = index_words(unwanted)
        if words and (is_quoted(unwanted) or not all(map(_is_everyday, _content_words(unwanted)))):
            return self._holding(" ".join(words))
        return NO_IDS

    def _describes_picture(self) -> bool:
        """As `a red bus with the logo "SBS"` does. Such words may be too small to have been read."""
        return sum(map(_is_everyday, set(self.words) - self._quoted)) >= DESCRIPTION_WORDS


def _has(ascending: Ids, wanted: int) -> bool:
    index = ascending.searchsorted(wanted)
    return bool(index < len(ascending) and ascending[index] == wanted)


def _content_words(text: str) -> list[str]:
    words = list(dict.fromkeys(index_words(text)))
    return ([word for word in words if word not in IGNORED] or words)[:MAX_WORDS]


def _is_everyday(word: str) -> bool:
    """Small numbers and single letters are in many names, and mean little there."""
    short = word.isascii() and len(word) <= (2 if word.isdigit() else 1)
    return short or word in FUNCTION_WORDS or singular(word) in _everyday_words()


@cache
def _everyday_words() -> frozenset[str]:
    return frozenset(read_calibration("everyday_words", EverydayWords).words)
