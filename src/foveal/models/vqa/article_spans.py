"""What a pretrained ArticleNet reads: sentences retrieved by meaning, their word vectors, and the spans in them.

S lines, T words in a line, L lengths of a span, E the sentence encoder's width, H hints.
"""

from collections.abc import Sequence, Set
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from foveal.knowledge.index.articles import ArticleIndex
from foveal.knowledge.retrieval.facts import FactQuery
from foveal.knowledge.retrieval.picture import ImageMatcher, ImageScores, plain_name
from foveal.knowledge.retrieval.vectors import TextVectors
from foveal.metrics.vqa import normalise
from foveal.models.vqa.article_lines import Line, padded_shape, passage_lines
from foveal.text.lexicon import FUNCTION_WORDS
from foveal.text.words import content_words, stem, words

MAX_SPAN = 4  # words
PASSAGES = 10  # from each query of the word index
TITLE_LOOKUPS = 5  # of the things in the picture, whose own articles are fetched
SHORTLIST = 20  # sentences that the sentence encoder ranks
# What a sentence gains by naming a thing in the picture: beside its share of the query's words, and beside its cosine.
SHORTLIST_BONUS, RANKING_BONUS = 0.3, 0.15
Spans = dict[tuple[int, int, int], str]  # each by its line, its first word and its number of further words


class SpanHints(NamedTuple):
    """What the network is told of each word of a line. The word's `ImageScores` follow these."""

    line_cosine: ArrayLike  # with the question, less the best line's
    line_overlap: ArrayLike  # the share of the question's content words that the line has
    in_title: ArrayLike
    question_points: ArrayLike  # at something in the picture
    in_question: ArrayLike
    is_function_word: ArrayLike
    question_cosine: ArrayLike  # with the closest of the question's content words
    noun_cosine: ArrayLike  # with the kind of thing that is asked for


SPAN_HINTS = len(SpanHints._fields) + len(ImageScores._fields)


class SpanRetriever:
    def __init__(self, index: ArticleIndex, vectors: TextVectors, max_sentences: int) -> None:
        self.index, self.vectors, self.max_sentences = index, vectors, max_sentences

    def lines(self, query: FactQuery, image: ImageMatcher, names: Sequence[str] = ()) -> list[Line]:
        """As for facts, the word index shortlists and the sentence encoder ranks. Each title precedes its sentences."""
        terms, subjects = content_words(f"{query.text} {query.noun}"), [*names, *image.seen]
        passages = [*self.index.search(terms, limit=PASSAGES), *self.index.search(terms, subjects, limit=PASSAGES)]
        passages += [passage for title in subjects[:TITLE_LOOKUPS] for passage in self.index.titled(title, terms)]
        found = [(passage, text) for passage in dict.fromkeys(passages) for text in passage.sentences if words(text)]

        query_stems, subject_stems = set(map(stem, terms)), set(map(stem, words(" ".join(subjects))))
        overlaps = np.array([_overlap(query_stems, text) for _, text in found])
        names_subject = np.array([bool(subject_stems & _stems(f"{passage.title} {text}")) for passage, text in found])
        shortlist = np.argsort(-overlaps - SHORTLIST_BONUS * names_subject, kind="stable")[:SHORTLIST]
        cosines = self.vectors.cosines([query.text], [found[index][1] for index in shortlist])[0]
        order = np.argsort(-(cosines + RANKING_BONUS * names_subject[shortlist]), kind="stable")
        best = [found[index] for index in shortlist[order[: self.max_sentences]]]

        lines = []
        for article, passage in enumerate(dict.fromkeys(passage for passage, _ in best)):
            lines += passage_lines(passage, [text for other, text in best if other == passage], article)
        return lines

    def arrays(self, lines: Sequence[Line], query: FactQuery, image: ImageMatcher) -> tuple[np.ndarray, np.ndarray]:
        """Each word's vector, S x T x E, and its hints, S x T x H."""
        shape = padded_shape(lines)
        vectors = np.zeros((*shape, self.vectors.width), np.float16)
        hints = np.zeros((*shape, SPAN_HINTS), np.float32)
        self.vectors([word for line in lines for word in line.words])  # this encodes and keeps them in one batch
        query_stems, noun = _stems(query.text), self.vectors([query.noun or "thing"])[0]
        cosines = self.vectors.cosines([query.text], [line.text for line in lines])[0]
        for row, line in enumerate(lines):
            word_vectors = self.vectors(line.words)
            columns = SpanHints(
                line_cosine=cosines[row] - cosines.max(),
                line_overlap=_overlap(query_stems, line.text),
                in_title=line.is_title,
                question_points=query.points,
                in_question=[stem(word) in query_stems for word in line.words],
                is_function_word=[word in FUNCTION_WORDS for word in line.words],
                question_cosine=(word_vectors @ self.vectors(content_words(query.text)).T).max(axis=1, initial=0),
                noun_cosine=word_vectors @ noun,
            )
            length = len(word_vectors)
            vectors[row, :length] = word_vectors
            hints[row, :length] = np.column_stack([*np.broadcast_arrays(*columns), image.scores(line.words)])
        return vectors, hints


def span_texts(lines: Sequence[Line], image: ImageMatcher) -> Spans:
    """No span starts or ends with a function word."""
    spans = {}
    for row, tokens in enumerate(line.words for line in lines):
        for first in range(len(tokens)):
            for last in range(first, min(first + MAX_SPAN, len(tokens))):
                if tokens[first] not in FUNCTION_WORDS and tokens[last] not in FUNCTION_WORDS:
                    spans[row, first, last - first] = image.name_of(" ".join(tokens[first : last + 1]))
    return spans


def span_labels(spans: Spans, answers: Sequence[str], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Which of S x T x L are spans, and which would score as an answer. If none would, a plural or singular counts."""
    mask, is_answer = np.zeros((2, *shape, MAX_SPAN), bool)
    for index in spans:
        mask[index] = True
    for form in (normalise, plain_name):
        answer_forms = set(map(form, answers))
        for index, text in spans.items():
            is_answer[index] = form(text) in answer_forms
        if is_answer.any():
            break
    return mask, is_answer


def _overlap(stems: Set[str], text: str) -> float:
    """The share of the stems that the text has."""
    return len(stems & _stems(text)) / max(len(stems), 1)


@lru_cache(2**14)
def _stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, content_words(text)))
