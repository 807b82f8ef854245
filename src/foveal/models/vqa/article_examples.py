"""ArticleNet's retrieval, and the retrieved text as arrays. This does not import torch."""

import zlib
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from foveal.knowledge.index.articles import ArticleIndex, Passage
from foveal.scenes import Scene
from foveal.text.lexicon import FUNCTION_WORDS
from foveal.text.words import content_words, stem, words

MAX_QUERY_WORDS = 14
MAX_LINE_WORDS = 40
SURE_LABEL = 0.5
WORD_HINTS = 4


class Line(NamedTuple):
    """An article's title or one of its sentences."""

    text: str
    article: int
    is_title: bool
    citation: str

    @property
    def words(self) -> list[str]:
        return words(self.text)[:MAX_LINE_WORDS]


def query_words(question: str, scene: Scene, labels: int) -> list[str]:
    """The question's content words, and the detector's surest labels."""
    seen = dict.fromkeys(label for label, score in zip(scene.labels, scene.scores, strict=True) if score >= SURE_LABEL)
    sure = [label for label in seen if label][:labels]
    return list(dict.fromkeys([*content_words(question)[: MAX_QUERY_WORDS - len(sure)], *sure]))


def queries(terms: Sequence[str]) -> list[tuple[str, ...]]:
    """Every word, and every pair."""
    return [*combinations(terms, 1), *combinations(terms, 2)]


def best_sentences(sentences: Sequence[str], terms: Sequence[str], count: int) -> list[str]:
    """By distinct query words, then by their occurrences, then by position."""
    wanted = {stem(word) for term in terms for word in words(term)}

    def rank(sentence: str) -> tuple[int, int]:
        found = [word for word in map(stem, words(sentence)) if word in wanted]
        return -len(set(found)), -len(found)

    return sorted(sentences, key=rank)[:count]


class Retriever:
    def __init__(self, index: ArticleIndex, articles: int, sentences: int) -> None:
        self.index, self.articles, self.sentences = index, articles, sentences
        self._top = lru_cache(20_000)(self._search)

    def __call__(self, terms: Sequence[str]) -> list[Line]:
        """Each query fetches one article. Where there are too many, those that most queries fetch are kept."""
        votes = Counter(passage for query in queries(terms) for passage in self._top(query))
        lines = []
        for number, (passage, _) in enumerate(votes.most_common(self.articles)):
            texts = [passage.title, *best_sentences(passage.sentences, terms, self.sentences)]
            lines += [Line(text, number, not at, passage.citation) for at, text in enumerate(texts) if words(text)]
        return lines

    def _search(self, query: tuple[str, ...]) -> list[Passage]:
        own = self.index.titled(" ".join(query), limit=1)
        return own or self.index.search(*([term] for term in query), limit=1)


def line_arrays(
    lines: Sequence[Line], terms: Sequence[str], answers: Sequence[str], buckets: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For S lines of T words: their ids, S x T; hints about them, S x T x H; and which are part of an answer, S x T.

    An id is a hash of the stem, so that any collection of articles can be read with one table.
    """
    stems = [[stem(word) for word in line.words] for line in lines]
    shape = len(lines) or 1, max([1, *map(len, stems)])
    ids, hints, right = np.zeros(shape, np.int64), np.zeros((*shape, WORD_HINTS), np.float32), np.zeros(shape, bool)
    asked = {stem(word) for term in terms for word in words(term)}
    runs = [run for answer in set(answers) if (run := [stem(word) for word in words(answer)])]
    spread = Counter(
        word for _, word in {(line.article, w) for line, own in zip(lines, stems, strict=True) for w in own}
    )
    for row, (line, own) in enumerate(zip(lines, stems, strict=True)):
        for at, (word, root) in enumerate(zip(line.words, own, strict=True)):
            ids[row, at] = 1 + zlib.crc32(root.encode()) % (buckets - 1)
            hints[row, at] = root in asked, word in FUNCTION_WORDS, line.is_title, np.log(spread[root])
            for run in runs:
                right[row, at : at + len(run)] |= own[at : at + len(run)] == run
    return ids, hints, right
