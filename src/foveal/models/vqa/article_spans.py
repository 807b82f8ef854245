"""What a pretrained ArticleNet reads: sentences retrieved by meaning, their word vectors, and the spans in them.

S lines, T words in a line, L lengths of a span, E the sentence encoder's width, H hints.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from foveal.knowledge.index.articles import ArticleIndex
from foveal.knowledge.retrieval.facts import FactQuery
from foveal.knowledge.retrieval.picture import ImageMatcher, plain_name
from foveal.knowledge.retrieval.vectors import TextVectors
from foveal.metrics.vqa import normalise
from foveal.models.vqa.article_examples import Line
from foveal.text.lexicon import FUNCTION_WORDS
from foveal.text.words import content_words, stem, words

MAX_SPAN = 4  # words
PASSAGES = 10  # from each query of the word index
SEEN_TITLES = 5
EMBEDDED = 20  # sentences
SPAN_HINTS = 12
Spans = dict[tuple[int, int, int], str]  # each by its line, its first word and its number of further words


class SpanRetriever:
    def __init__(self, index: ArticleIndex, vectors: TextVectors, sentences: int) -> None:
        self.index, self.vectors, self.sentences = index, vectors, sentences

    def lines(self, query: FactQuery, image: ImageMatcher, names: Sequence[str] = ()) -> list[Line]:
        """As for facts, the word index shortlists and the sentence encoder ranks. Each title precedes its sentences."""
        terms, subjects = content_words(f"{query.text} {query.noun}"), [*names, *image.seen]
        passages = [*self.index.search(terms, limit=PASSAGES), *self.index.search(terms, subjects, limit=PASSAGES)]
        passages += [passage for title in subjects[:SEEN_TITLES] for passage in self.index.titled(title, terms)]
        found = [(passage, text) for passage in dict.fromkeys(passages) for text in passage.sentences if words(text)]
        asked, shown = set(map(stem, terms)), set(map(stem, words(" ".join(subjects))))
        shared = np.array([len(asked & _stems(text)) / max(len(asked), 1) for _, text in found])
        is_shown = np.array([bool(shown & _stems(f"{passage.title} {text}")) for passage, text in found])
        rough = np.argsort(-shared - 0.3 * is_shown, kind="stable")[:EMBEDDED]
        scores = self.vectors.cosines([query.text], [found[at][1] for at in rough])[0] + 0.15 * is_shown[rough]
        best = [found[at] for at in rough[np.argsort(-scores, kind="stable")[: self.sentences]]]
        lines = []
        for number, passage in enumerate(dict.fromkeys(passage for passage, _ in best)):
            texts = [passage.title, *(text for other, text in best if other == passage)]
            lines += [Line(text, number, not at, passage.citation) for at, text in enumerate(texts) if words(text)]
        return lines

    def arrays(self, lines: Sequence[Line], query: FactQuery, image: ImageMatcher) -> tuple[np.ndarray, np.ndarray]:
        """Each word's vector, S x T x E, and its hints, S x T x H."""
        shape = len(lines) or 1, max([1, *(len(line.words) for line in lines)])
        vectors, hints = np.zeros((*shape, self.vectors.width), np.float16), np.zeros((*shape, SPAN_HINTS), np.float32)
        self.vectors([word for line in lines for word in line.words])  # in one batch
        asked, noun = _stems(query.text), self.vectors([query.noun or "thing"])[0]
        cosines = self.vectors.cosines([query.text], [line.text for line in lines])[0]
        for row, line in enumerate(lines):
            own = self.vectors(line.words)
            shared = len(asked & _stems(line.text)) / max(len(asked), 1)
            of_line = cosines[row] - cosines.max(), shared, line.is_title, query.points
            vectors[row, : len(own)] = own
            hints[row, : len(own)] = np.column_stack(
                [
                    np.tile(of_line, (len(own), 1)),
                    [stem(word) in asked for word in line.words],
                    [word in FUNCTION_WORDS for word in line.words],
                    (own @ self.vectors(content_words(query.text)).T).max(axis=1, initial=0),
                    own @ noun,
                    image.scores(line.words),
                ]
            )
        return vectors, hints


def span_texts(lines: Sequence[Line], image: ImageMatcher) -> Spans:
    """No span starts or ends with a function word."""
    return {
        (row, start, more): image.name_of(" ".join(own[start : start + more + 1]))
        for row, own in enumerate(line.words for line in lines)
        for start in range(len(own))
        for more in range(min(MAX_SPAN, len(own) - start))
        if own[start] not in FUNCTION_WORDS and own[start + more] not in FUNCTION_WORDS
    }


def span_labels(spans: Spans, answers: Sequence[str], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Which of S x T x L are spans, and which would score as an answer. Failing any, one in the other number does."""
    mask, right = np.zeros((2, *shape, MAX_SPAN), bool)
    for index in spans:
        mask[index] = True
    for form in (normalise, plain_name):
        wanted = set(map(form, answers))
        for index, text in spans.items():
            right[index] = form(text) in wanted
        if right.any():
            break
    return mask, right


@lru_cache(2**14)
def _stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, content_words(text)))
