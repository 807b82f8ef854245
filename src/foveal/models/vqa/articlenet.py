"""ArticleNet (Marino et al., OK-VQA, CVPR 2019): finds an answer in retrieved articles, alone or as MUTAN's memory.

B questions, S lines (titles and sentences), T words in a line, C articles, A labels, R regions, D features.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.answers import Answer, Evidence, Question
from foveal.data.rows import QuestionRow
from foveal.errors import InputError
from foveal.knowledge.index import Sources
from foveal.models.base import collate
from foveal.models.settings import PositiveInt, Preset, Schedule, at_least
from foveal.models.spec import DataSpec
from foveal.models.vqa.answering import choose, score
from foveal.models.vqa.article_examples import WORD_HINTS, Line, Retriever, line_arrays, query_words
from foveal.models.vqa.base import Classifier, PictureAnswerer
from foveal.models.vqa.examples import ExampleBuilder, QuestionBatch
from foveal.models.vqa.mutan import Fusion, Glimpses, Mutan, MutanConfig, answer_loss
from foveal.nn.attention import attend, pool
from foveal.nn.layers import MaskedBatchNorm, Recurrent
from foveal.nn.masking import Packing, mean_where
from foveal.scenes import OnDemand, Scene
from foveal.text.words import stem, words

if TYPE_CHECKING:
    from foveal.store.features import FeatureStore

KEPT_EXAMPLES = 4000


@dataclass(frozen=True)
class ArticleConfig(MutanConfig):
    articles: str = field(default="", metadata={"path": True})  # the collection to train with
    mutan: bool = False  # answer from MUTAN's labels, with the best sentences as its memory
    article_width: PositiveInt = 48
    buckets: Annotated[int, at_least(2)] = 16_384  # rows of the table of the articles' words
    max_articles: PositiveInt = 16
    sentences: PositiveInt = 5  # of each article
    query_labels: int = 3
    memories: PositiveInt = 20
    hops: PositiveInt = 2


class ArticleBatch(NamedTuple):
    picture: Any  # B examples of the question and its image, not yet joined
    words: Any  # B x S x T
    hints: Any  # B x S x T x H
    right: Any  # B x S x T: the word is part of an answer
    article: Any  # B x S
    is_title: Any  # B x S
    lines: Any  # B lists of lines


class Read(NamedTuple):
    """Logits that a word, a line and an article hold the answer, and each line's state."""

    word: Tensor  # B x S x T
    line: Tensor  # B x S
    article: Tensor  # B x C
    states: Tensor  # B x S x D
    members: Tensor  # B x C x S: which lines are an article's


class ArticleScorer(nn.Module):
    def __init__(self, config: ArticleConfig, region_width: int) -> None:
        super().__init__()
        width = config.article_width
        self.context, self.context_norm = nn.Linear(config.width + region_width, width), MaskedBatchNorm(width)
        self.embed = nn.Embedding(config.buckets, width)
        nn.init.normal_(self.embed.weight, std=0.1)  # most rows are never trained, and should add little noise
        self.dropout = nn.Dropout(config.dropout)
        self.gru = Recurrent(2 * width + WORD_HINTS, width)
        self.word, self.sentence, self.title = (nn.Linear(width, 1) for _ in range(3))
        self.article = nn.Linear(2 * width, 1)

    def forward(self, batch: ArticleBatch, asked: Tensor) -> Read:
        """`asked`, B x D, is the question and its image."""
        mask = batch.words != 0
        present = mask.any(-1)
        context = self.context_norm(self.context(asked).float(), torch.ones_like(present[:, 0])).relu()
        # Only real lines are read. The first always is, so that there is at least one.
        packing = Packing(present | (torch.arange(present.shape[1], device=mask.device) == 0))
        ids = packing.pack(batch.words)
        steps = packing.pack(context[:, None].expand(-1, mask.shape[1], -1))[:, None].expand(-1, mask.shape[2], -1)
        hints = packing.pack(batch.hints.flatten(2)).unflatten(1, (-1, WORD_HINTS))
        each, last = self.gru(torch.cat([self.dropout(self.embed(ids)), hints, steps], -1), ids != 0)
        word, states = packing.pad(self.word(each)[..., 0].float()), packing.pad(last) * present[..., None]
        line = torch.where(batch.is_title, self.title(states)[..., 0], self.sentence(states)[..., 0])
        members = F.one_hot(batch.article).mT.bool() & present[:, None]
        parts = [(members & (batch.is_title == kind)[:, None]).float() for kind in (True, False)]
        pooled = torch.cat([part @ states / part.sum(-1, keepdim=True).clamp(min=1) for part in parts], -1)
        return Read(word, line.float(), self.article(pooled)[..., 0].float(), states, members)


def word_scores(read: Read, mask: Tensor) -> Tensor:
    """B x S x T: a word's score times its line's."""
    return read.word.sigmoid() * read.line.sigmoid()[..., None] * mask


def _balanced(logits: Tensor, right: Tensor, mask: Tensor) -> Tensor:
    """Binary cross-entropy in which those that hold the answer weigh as much as the many that do not."""
    losses = F.binary_cross_entropy_with_logits(logits, right.float(), reduction="none")
    return (mean_where(losses, mask & right) + mean_where(losses, mask & ~right)) / 2


class ArticleNet(PictureAnswerer[ArticleConfig]):
    """Answers with a word from retrieved articles, or gives their best sentences to MUTAN."""

    uses_knowledge = True
    presets: ClassVar = {
        "small": Preset(
            ArticleConfig(min_votes=4),
            {"answers": Schedule(8, 16, 3e-3, weight_decay=0.1, warmup_steps=20, clip_norm=5, min_steps=150)},
        ),
        "paper": Preset(
            ArticleConfig(**vars(Mutan.presets["paper"].config), article_width=300, buckets=2**17, max_articles=105),
            {"answers": Schedule(100, 64, 1e-4, decay="none", max_steps=10_000)},
        ),
    }

    def __init__(self, config: ArticleConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.question = Recurrent(config.word_width, config.width)
        self.scorer = ArticleScorer(config, self.region_width)
        if config.mutan:
            width = config.article_width
            self.glimpses = Glimpses(config, self.region_width)
            self.query = nn.Linear(config.width + self.region_width, width)
            self.key, self.value = nn.Linear(width, width, bias=False), nn.Linear(width, width)
            self.fusion = Fusion(config, self.glimpses.count * self.region_width + width, self.glimpses.count)
            self.classify = Classifier(config.fused, config.width, self)

    @property
    def attends(self) -> bool:
        return self.config.mutan and self.config.attention

    @classmethod
    def build_spec(cls, config: ArticleConfig, rows: Sequence[QuestionRow], feature_store: "FeatureStore") -> DataSpec:
        if not config.articles:
            raise InputError("articlenet needs articles to train with; add --set articles=PATH")
        Sources.of_setting("articles", config.articles)  # so that a bad path is refused before any image is read
        return super().build_spec(config, rows, feature_store)

    def examples(self, rows: Sequence[QuestionRow], feature_store: "FeatureStore", training: bool) -> Sequence[Any]:
        builder, scenes = (
            ExampleBuilder(self.config, self.spec, feature_store),
            feature_store.scenes([row.image for row in rows]),
        )
        retriever = self._retriever(Sources.of_setting("articles", self.config.articles))

        @lru_cache(KEPT_EXAMPLES)
        def make(at: int) -> ArticleBatch:
            return self._example(builder, retriever, scenes[at], rows[at].question, rows[at].answers)

        return OnDemand(range(len(rows)), make)

    def _retriever(self, sources: Sources | None) -> Retriever:
        if sources is None or sources.articles is None or sources.facts:
            raise InputError("this run answers from articles, and not from facts; give them with --articles")
        return Retriever(sources.articles, self.config.max_articles, self.config.sentences)

    def _example(
        self,
        builder: ExampleBuilder,
        retriever: Retriever,
        scene: Scene,
        question: str,
        answers: tuple[str, ...] = (),
        names: Sequence[str] = (),
    ) -> ArticleBatch:
        terms = [*names, *query_words(question, scene, self.config.query_labels)]
        lines = retriever(terms)
        article, is_title = np.array([(line.article, line.is_title) for line in lines] or [(0, False)]).T
        arrays = line_arrays(lines, terms, answers, self.config.buckets)
        return ArticleBatch(builder.example(scene, question, answers), *arrays, article, is_title > 0, lines)

    def init_from_data(
        self, rows: Sequence[QuestionRow], examples: Sequence[Any], feature_store: "FeatureStore", fresh: bool
    ) -> None:
        super().init_from_data(rows, OnDemand(examples, lambda example: example.picture), feature_store, fresh)

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        """Alone, each word's score, B x S x T; with MUTAN, the labels' logits, B x A. Then lines' weights, B x S."""
        return self._run(batch)[:2]

    def _run(self, batch: ArticleBatch) -> tuple[Tensor, Tensor, Read, QuestionBatch]:
        picture: QuestionBatch = collate(batch.picture, batch.words.device)
        inputs, mask = self.embed_inputs(picture), batch.words != 0
        question = self.question(inputs.words, inputs.word_mask)[1]
        asked = torch.cat([question, inputs.regions[:, 0]], -1)
        read = self.scorer(batch, asked)
        if not self.config.mutan:
            scores = word_scores(read, mask)
            return scores, scores.amax(-1), read, picture
        sentences = mask.any(-1) & ~batch.is_title
        rank = read.line.masked_fill(~sentences, -torch.inf).argsort(dim=1, descending=True, stable=True).argsort(1)
        kept = sentences & (rank < self.config.memories)
        query, keys, values = self.query(asked), self.key(read.states), self.value(read.states)
        for _ in range(self.config.hops):
            found, recalled = attend(query, keys, values, kept)
            query = query + found
        image, weights = self.glimpses(question, inputs)
        hidden = self.dropout(self.fusion(question, torch.cat([image, query], -1)))
        logits = self.classify(hidden, question, pool(weights, inputs.scaled), self.label_vectors())
        return logits, recalled, read, picture

    def loss(self, batch: Any, stage: str) -> Tensor:
        output, _, read, picture = self._run(batch)
        mask, holds = batch.words != 0, batch.right.any(-1)
        loss = _balanced(read.word, batch.right, mask)
        for kind in (True, False):
            loss = loss + _balanced(read.line, holds, mask.any(-1) & (batch.is_title == kind))
        loss = loss + _balanced(read.article, (read.members & holds[:, None]).any(-1), read.members.any(-1))
        return loss + answer_loss(output, picture, self.config.sample_answer) if self.config.mutan else loss

    def validate(self, batches: Iterable[Any]) -> dict[str, float]:
        predictions, truth, retrieved = [], [], []
        for batch in batches:
            outputs = zip(self(batch)[0], batch.lines, strict=True)
            predictions += [self._choose(output, lines, ())[0].text for output, lines in outputs]
            truth += [example.truth for example in batch.picture]
            retrieved += batch.right.flatten(1).any(1).tolist()
        return score(predictions, truth) | {"answer retrieved": 100 * float(np.mean(retrieved))}

    def answer(self, questions: Sequence[Question], feature_store: "FeatureStore", sources: Any = None) -> list[Answer]:
        builder, retriever = ExampleBuilder(self.config, self.spec, feature_store), self._retriever(sources)
        examples = [
            self._example(builder, retriever, scene, asked.text, names=[entity.name for entity in asked.entities])
            for asked, scene in zip(questions, feature_store.scenes([asked.image for asked in questions]), strict=True)
        ]
        batch, answers = collate(examples, self.word_table.device), []
        for asked, lines, output, weights in zip(questions, batch.lines, *self(batch), strict=True):
            answer, at = self._choose(output, lines, asked.choices)
            if answer.text and lines and weights.any():
                at = int(weights.argmax()) if at is None else at
                cited = Evidence("sentence", lines[at].text, None, round(float(weights[at]), 3), lines[at].citation)
                answer = replace(answer, evidence=(cited,))
            answers.append(answer)
        return answers

    def _choose(self, output: Tensor, lines: Sequence[Line], choices: Sequence[str]) -> tuple[Answer, int | None]:
        """The answer, and the line that it was taken from."""
        if self.config.mutan:
            return choose(self.spec.labels, self.probs(output).tolist(), choices), None
        best: dict[str, tuple[float, int]] = {}
        for at, (line, scores) in enumerate(zip(lines, output.tolist(), strict=False)):
            for word, value in zip(line.words, scores, strict=False):
                best[word] = max(best.get(word, (0.0, at)), (value, at))
        if choices:  # a choice scores as its weakest word
            stems = {stem(word): found for word, found in sorted(best.items(), key=lambda item: item[1])}
            best = {c: min((stems.get(stem(word), (0.0, 0)) for word in words(c)), default=(0.0, 0)) for c in choices}
        if not any(value for value, _ in best.values()):
            return Answer.none("nothing supports an answer"), None
        pairs = [(text, value) for text, (value, _) in best.items()]
        answer = Answer.best_of(pairs, keep=None) if choices else Answer.best_of(pairs)
        return answer, best[answer.text][1]
