"""ArticleNet's settings, and a question with its retrieved lines as arrays. The axes are those of `articlenet`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Generic, NamedTuple

import numpy as np

from foveal.errors import InputError
from foveal.knowledge.index import Sources
from foveal.knowledge.retrieval.facts import FactQuery
from foveal.knowledge.retrieval.picture import ImageMatcher
from foveal.knowledge.retrieval.vectors import TextVectors
from foveal.models.settings import PositiveInt, at_least
from foveal.models.spec import DataSpec
from foveal.models.vqa.article_lines import Line, WordRetriever, line_arrays, query_words
from foveal.models.vqa.article_spans import SpanRetriever, Spans, span_labels, span_texts
from foveal.models.vqa.examples import ExampleBuilder, QuestionBatch
from foveal.models.vqa.mutan import MutanConfig
from foveal.nn.padding import Array
from foveal.scenes import Scene
from foveal.store.features import FeatureStore


@dataclass(frozen=True)
class ArticleConfig(MutanConfig):
    articles: str = field(default="", metadata={"path": True})  # the collection to train with
    pretrained: bool = False  # retrieve by meaning, read pretrained word vectors, and answer with a span
    mutan: bool = False  # MUTAN answers too, with the best sentences as its memory
    article_width: PositiveInt = 48
    max_sentences: PositiveInt = 8  # that are read, if `pretrained`; the next four apply otherwise
    buckets: Annotated[int, at_least(2)] = 16_384  # rows of the table of the articles' words
    max_articles: PositiveInt = 16
    sentences: PositiveInt = 5  # of each article
    query_labels: int = 3
    memories: PositiveInt = 20
    hops: PositiveInt = 2


class ArticleBatch(NamedTuple, Generic[Array]):
    """Without `pretrained`, E and L are 0. With it, `words` is only a mask."""

    questions: Sequence[QuestionBatch[np.ndarray]]  # B examples, which the model collates
    words: Array  # B x S x T
    hints: Array  # B x S x T x H
    in_answer: Array  # B x S x T: the word is part of an answer
    vectors: Array  # B x S x T x E
    is_span: Array  # B x S x T x L
    is_answer_span: Array  # B x S x T x L
    article: Array  # B x S: the index of each line's article
    is_title: Array  # B x S
    lines: Sequence[Sequence[Line]]
    spans: Sequence[Spans]


class ArticleExamples:
    """Makes examples for one model from one collection of articles."""

    def __init__(self, config: ArticleConfig, spec: DataSpec, sources: Sources, feature_store: FeatureStore) -> None:
        if sources.articles is None or sources.facts:
            raise InputError("this run answers from articles, and not from facts; give them with --articles")
        if config.pretrained and not spec.aligned:
            raise InputError("precomputed features cannot be compared with words; add --set pretrained=false")
        self.config, self.feature_store = config, feature_store
        self.builder = ExampleBuilder(config, spec, feature_store)
        self.by_words = WordRetriever(sources.articles, config.max_articles, config.sentences)
        self.by_meaning = SpanRetriever(sources.articles, TextVectors(feature_store.device), config.max_sentences)

    def __call__(
        self, scene: Scene, question: str, answers: tuple[str, ...] = (), names: Sequence[str] = ()
    ) -> ArticleBatch[np.ndarray]:
        spans: Spans = {}
        if self.config.pretrained:
            query, image = FactQuery.of(question), ImageMatcher(self.feature_store, scene)
            lines = self.by_meaning.lines(query, image, names)
            vectors, hints = self.by_meaning.arrays(lines, query, image)
            ids = np.asarray(vectors.any(-1), np.int64)
            spans = span_texts(lines, image)
            is_span, is_answer_span = span_labels(spans, answers, ids.shape)
            in_answer = np.zeros(ids.shape, bool)
            for row, first, further in np.argwhere(is_answer_span):
                in_answer[row, first : first + further + 1] = True
        else:
            terms = [*names, *query_words(question, scene, self.config.query_labels)]
            lines = self.by_words.lines(terms)
            ids, hints, in_answer = line_arrays(lines, terms, answers, self.config.buckets)
            vectors = is_span = is_answer_span = np.zeros((*ids.shape, 0), bool)
        return ArticleBatch(
            questions=self.builder.example(scene, question, answers),  # type: ignore[arg-type]
            words=ids,
            hints=hints,
            in_answer=in_answer,
            vectors=vectors,
            is_span=is_span,
            is_answer_span=is_answer_span,
            article=np.array([line.article for line in lines] or [0]),
            is_title=np.array([line.is_title for line in lines] or [False]),
            lines=lines,  # type: ignore[arg-type]
            spans=spans,  # type: ignore[arg-type]
        )
