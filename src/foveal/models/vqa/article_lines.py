"""The paper's ArticleNet retrieves lines by their words, and reads them as hashed stems."""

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
MIN_LABEL_SCORE = 0.5


class Line(NamedTuple):
    """An article's title or one of its sentences."""

    text: str
    article: int
    is_title: bool
    citation: str

    @property
    def words(self) -> list[str]:
        return words(self.text)[:MAX_LINE_WORDS]


class WordHints(NamedTuple):
    """What the network is told of each word, beside its embedding."""

    in_query: bool
    is_function_word: bool
    in_title: bool
    log_article_count: float  # of the retrieved articles that have the word


WORD_HINTS = len(WordHints._fields)


def passage_lines(passage: Passage, sentences: Sequence[str], article: int) -> list[Line]:
    """The passage's title, and then these sentences of it. A text without words is left out."""
    title = Line(passage.title, article, True, passage.citation)
    lines = [title, *(Line(text, article, False, passage.citation) for text in sentences)]
    return [line for line in lines if line.words]


def padded_shape(lines: Sequence[Line]) -> tuple[int, int]:
    """S x T, of which neither is ever 0."""
    return max(len(lines), 1), max((len(line.words) for line in lines), default=1)


def query_words(question: str, scene: Scene, max_labels: int) -> list[str]:
    """The question's content words, and at most `max_labels` of the detector's most confident labels."""
    detections = zip(scene.labels, scene.scores, strict=True)
    labels = list(dict.fromkeys(label for label, score in detections if label and score >= MIN_LABEL_SCORE))
    labels = labels[:max_labels]
    return list(dict.fromkeys([*content_words(question)[: MAX_QUERY_WORDS - len(labels)], *labels]))


def queries(terms: Sequence[str]) -> list[tuple[str, ...]]:
    """Every word, and every pair."""
    return [*combinations(terms, 1), *combinations(terms, 2)]


def best_sentences(sentences: Sequence[str], terms: Sequence[str], count: int) -> list[str]:
    """By distinct query words, then by their occurrences, then by position."""
    query_stems = {root for term in terms for root in _stems(term)}

    def rank(sentence: str) -> tuple[int, int]:
        found = [root for root in _stems(sentence) if root in query_stems]
        return -len(set(found)), -len(found)

    return sorted(sentences, key=rank)[:count]


class WordRetriever:
    def __init__(self, index: ArticleIndex, max_articles: int, max_sentences: int) -> None:
        self.index, self.max_articles, self.max_sentences = index, max_articles, max_sentences
        self._best_passage = lru_cache(20_000)(self._search)

    def lines(self, terms: Sequence[str]) -> list[Line]:
        """Each query fetches one article. Where there are too many, those that most queries fetch are kept."""
        votes = Counter(passage for query in queries(terms) for passage in self._best_passage(query))
        lines = []
        for article, (passage, _) in enumerate(votes.most_common(self.max_articles)):
            lines += passage_lines(passage, best_sentences(passage.sentences, terms, self.max_sentences), article)
        return lines

    def _search(self, query: tuple[str, ...]) -> list[Passage]:
        titled = self.index.titled(" ".join(query), limit=1)
        return titled or self.index.search(*([term] for term in query), limit=1)


def line_arrays(
    lines: Sequence[Line], terms: Sequence[str], answers: Sequence[str], buckets: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For S lines of T words: their ids, S x T; their `WordHints`, S x T x H; and which are in an answer, S x T.

    An id is a hash of the stem, so that any collection of articles can be read with one table.
    """
    query_stems = {root for term in terms for root in _stems(term)}
    answer_stems = [_stems(answer) for answer in set(answers)]
    occurrences = {(line.article, stem(word)) for line in lines for word in line.words}
    article_counts = Counter(root for _, root in occurrences)

    shape = padded_shape(lines)
    ids = np.zeros(shape, np.int64)
    hints = np.zeros((*shape, WORD_HINTS), np.float32)
    in_answer = np.zeros(shape, bool)
    for row, line in enumerate(lines):
        stems = [stem(word) for word in line.words]
        for column, (word, root) in enumerate(zip(line.words, stems, strict=True)):
            ids[row, column] = 1 + zlib.crc32(root.encode()) % (buckets - 1)
            hints[row, column] = WordHints(
                in_query=root in query_stems,
                is_function_word=word in FUNCTION_WORDS,
                in_title=line.is_title,
                log_article_count=np.log(article_counts[root]),
            )
            for answer in answer_stems:
                if stems[column : column + len(answer)] == answer:
                    in_answer[row, column : column + len(answer)] = True
    return ids, hints, in_answer


def _stems(text: str) -> list[str]:
    return [stem(word) for word in words(text)]
