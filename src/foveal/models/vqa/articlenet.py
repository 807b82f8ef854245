"""ArticleNet (Marino et al., OK-VQA, CVPR 2019): finds an answer in retrieved articles, alone or as MUTAN's memory.

With `pretrained`, words are a sentence encoder's vectors and an answer is a span. Without it, they are hashed stems
and an answer is one word.

B questions, S lines (titles and sentences), T words in a line, L lengths of a span, C articles, A labels, D features.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache, cached
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.answers import RANKED, Answer, Evidence, Question
from foveal.data.rows import QuestionRow
from foveal.errors import InputError
from foveal.knowledge.index import Sources
from foveal.metrics.vqa import normalise
from foveal.models.base import collate
from foveal.models.settings import Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.models.vqa.answering import METRIC, choose, score
from foveal.models.vqa.article_batch import ArticleBatch, ArticleConfig, ArticleExamples
from foveal.models.vqa.article_examples import WORD_HINTS, Line
from foveal.models.vqa.article_spans import MAX_SPAN, SPAN_HINTS, Spans
from foveal.models.vqa.base import Classifier, PictureAnswerer
from foveal.models.vqa.examples import CACHE_BYTES, QuestionBatch
from foveal.models.vqa.mutan import Fusion, Glimpses, Mutan, answer_loss
from foveal.nn.attention import attend, pool
from foveal.nn.layers import MaskedBatchNorm, Recurrent
from foveal.nn.masking import Packing, mean_where
from foveal.perception.reading import WORD_WIDTH
from foveal.scenes import OnDemand
from foveal.store.features import FeatureStore
from foveal.text.words import stem, words

HINT_GAIN = 4.0  # a few hints must count beside many features


class ArticleLogits(NamedTuple):
    """That a word, a line and an article hold the answer, and each line's state."""

    word: Tensor  # B x S x T
    line: Tensor  # B x S
    article: Tensor  # B x C
    states: Tensor  # B x S x D
    members: Tensor  # B x C x S: which lines are an article's
    span: Tensor | None = None  # B x S x T x L


class Output(NamedTuple):
    answers: Tensor  # B x S x T x L of spans, B x S x T of words, or else B x A logits of MUTAN's labels
    line_weights: Tensor  # B x S
    labels: Tensor  # B x A logits; without MUTAN, A is 0


class ArticleScorer(nn.Module):
    def __init__(self, config: ArticleConfig, region_width: int) -> None:
        super().__init__()
        width = config.article_width
        if config.pretrained and width % 2:
            raise InputError(f"article_width must be even, for the GRU's two directions; got {width}")
        self.context, self.context_norm = nn.Linear(config.width + region_width, width), MaskedBatchNorm(width)
        self.dropout, self.pretrained = nn.Dropout(config.dropout), config.pretrained
        if config.pretrained:
            self.project = nn.Linear(WORD_WIDTH, width)
            self.gru = Recurrent(2 * width + SPAN_HINTS, width // 2, bidirectional=True)
            self.boundaries = nn.Linear(width + SPAN_HINTS, 2)
            self.lengths = nn.Parameter(torch.zeros(MAX_SPAN))
        else:
            self.embed = nn.Embedding(config.buckets, width)
            nn.init.normal_(self.embed.weight, std=0.1)  # most rows are never trained, and should add little noise
            self.gru = Recurrent(2 * width + WORD_HINTS, width)
        self.word, self.sentence, self.title = (nn.Linear(width, 1) for _ in range(3))
        self.article = nn.Linear(2 * width, 1)

    def forward(self, batch: ArticleBatch, asked: Tensor) -> ArticleLogits:
        """`asked`, B x D, is the question and its image."""
        mask = batch.words != 0
        present = mask.any(-1)
        context = self.context_norm(self.context(asked).float(), torch.ones_like(present[:, 0])).relu()
        # Only real lines are read. The first always is, so that there is at least one.
        packing = Packing(present | (torch.arange(present.shape[1], device=mask.device) == 0))
        ids = packing.pack(batch.words)
        steps = packing.pack(context[:, None].expand(-1, mask.shape[1], -1))[:, None].expand(-1, mask.shape[2], -1)
        hints = packing.pack(batch.hints.flatten(2)).unflatten(1, (mask.shape[2], -1))
        if self.pretrained:
            embedded = self.project(packing.pack(batch.vectors.flatten(2)).unflatten(1, (mask.shape[2], -1)).float())
            hints, steps = HINT_GAIN * hints, self.dropout(steps) / HINT_GAIN
        else:
            embedded = self.embed(ids)
        each, last = self.gru(torch.cat([self.dropout(embedded), hints, steps], -1), ids != 0)
        word, states = packing.pad(self.word(each)[..., 0].float()), packing.pad(last) * present[..., None]
        line = torch.where(batch.is_title, self.title(states)[..., 0], self.sentence(states)[..., 0])
        members = F.one_hot(batch.article).mT.bool() & present[:, None]
        parts = [(members & (batch.is_title == kind)[:, None]).float() for kind in (True, False)]
        pooled = torch.cat([part @ states / part.sum(-1, keepdim=True).clamp(min=1) for part in parts], -1)
        logits = ArticleLogits(word, line.float(), self.article(pooled)[..., 0].float(), states, members)
        if not self.pretrained:
            return logits
        starts, ends = map(packing.pad, self.boundaries(torch.cat([each, hints], -1)).float().unbind(-1))
        ends = F.pad(ends, (0, MAX_SPAN - 1)).unfold(-1, MAX_SPAN, 1)
        of_line = logits.line + logits.article.gather(1, batch.article)
        return logits._replace(span=(starts + of_line[..., None])[..., None] + ends + self.lengths)


def span_log_probs(logits: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """One softmax over all the spans and over there being none, whose logit is 0: B x S x T x L, and B."""
    log_probs = F.pad(logits.masked_fill(~mask, -1e4).flatten(1), (0, 1)).log_softmax(-1)
    return log_probs[:, :-1].view_as(logits), log_probs[:, -1]


def word_scores(read: ArticleLogits, mask: Tensor) -> Tensor:
    """B x S x T: a word's score times its line's."""
    return read.word.sigmoid() * read.line.sigmoid()[..., None] * mask


def _balanced(logits: Tensor, right: Tensor, mask: Tensor) -> Tensor:
    """Binary cross-entropy in which those that hold the answer weigh as much as the many that do not."""
    losses = F.binary_cross_entropy_with_logits(logits, right.float(), reduction="none")
    return (mean_where(losses, mask & right) + mean_where(losses, mask & ~right)) / 2


class ArticleNet(PictureAnswerer[ArticleConfig]):
    """Answers with a span of retrieved articles, alone or together with MUTAN."""

    uses_knowledge = True
    presets: ClassVar = {
        "small": Preset(
            ArticleConfig(min_votes=4, pretrained=True),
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
    def build_spec(cls, config: ArticleConfig, rows: Sequence[QuestionRow], feature_store: FeatureStore) -> DataSpec:
        if not config.articles:
            raise InputError("articlenet needs articles to train with; add --set articles=PATH")
        Sources.of_setting("articles", config.articles)  # so that a bad path is refused before any image is read
        return super().build_spec(config, rows, feature_store)

    def examples(self, rows: Sequence[QuestionRow], feature_store: FeatureStore, training: bool) -> Sequence[Any]:
        sources = Sources.of_setting("articles", self.config.articles)
        example = ArticleExamples(self.config, self.spec, sources, feature_store)
        scenes = feature_store.scenes([row.image for row in rows])

        @cached(
            LRUCache(CACHE_BYTES, lambda made: made.vectors.nbytes + made.hints.nbytes + made.picture.features.nbytes)
        )
        def make(at: int) -> ArticleBatch[np.ndarray]:
            return example(scenes[at], rows[at].question, rows[at].answers)

        return OnDemand(range(len(rows)), make)

    def init_from_data(
        self, rows: Sequence[QuestionRow], examples: Sequence[Any], feature_store: FeatureStore, fresh: bool
    ) -> None:
        super().init_from_data(rows, OnDemand(examples, lambda example: example.picture), feature_store, fresh)

    def forward(self, batch: ArticleBatch) -> Output:  # type: ignore[override]
        return self._run(batch)[0]

    def _run(self, batch: ArticleBatch) -> tuple[Output, ArticleLogits, QuestionBatch]:
        picture: QuestionBatch = collate(batch.picture, batch.words.device)
        inputs, mask = self.embed_inputs(picture), batch.words != 0
        question = self.question(inputs.words, inputs.word_mask)[1]
        asked = torch.cat([question, inputs.regions[:, 0]], -1)
        read = self.scorer(batch, asked)
        scores = word_scores(read, mask) if read.span is None else span_log_probs(read.span, batch.is_span)[0].exp()
        output = Output(scores, scores.flatten(2).amax(-1), asked[:, :0])
        if not self.config.mutan:
            return output, read, picture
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
        return Output(scores if self.config.pretrained else logits, recalled, logits), read, picture

    def loss(self, batch: ArticleBatch, stage: str) -> Tensor:  # type: ignore[override]
        output, read, picture = self._run(batch)
        mask, holds = batch.words != 0, batch.right.any(-1)
        loss = _balanced(read.word, batch.right, mask)
        for kind in (True, False):
            loss = loss + _balanced(read.line, holds, mask.any(-1) & (batch.is_title == kind))
        loss = loss + _balanced(read.article, (read.members & holds[:, None]).any(-1), read.members.any(-1))
        if read.span is not None:  # the likelihood of any span that would score, or else of there being none
            spans, none = span_log_probs(read.span, batch.is_span)
            right = spans.masked_fill(~batch.right_spans, -1e4).flatten(1).logsumexp(-1)
            loss = loss / 4 - torch.where(batch.right_spans.flatten(1).any(1), right, none).mean()
        return loss + answer_loss(output.labels, picture, self.config.sample_answer) if self.config.mutan else loss

    def validate(self, batches: Iterable[ArticleBatch]) -> dict[str, float]:  # type: ignore[override]
        """With both spans and MUTAN, each is also scored alone."""
        predictions: dict[str, list[str]] = {METRIC: [], "accuracy of spans": [], "accuracy of MUTAN": []}
        truth, retrieved = [], []
        for batch in batches:
            for lines, spans, output in zip(batch.lines, batch.spans, map(Output, *self(batch)), strict=True):
                predictions[METRIC].append(self._choose(output, lines, spans).text)
                if self.config.pretrained and self.config.mutan:
                    alone = output._replace(labels=output.labels[:0])
                    predictions["accuracy of spans"].append(self._choose(alone, lines, spans).text)
                    predictions["accuracy of MUTAN"].append(self.spec.labels[int(output.labels.argmax())])
            truth += [example.truth for example in batch.picture]
            retrieved += batch.right.flatten(1).any(1).tolist()
        scores = {name: score(texts, truth)[METRIC] for name, texts in predictions.items() if texts}  # type: ignore[arg-type]
        return scores | {"answer retrieved": 100 * float(np.mean(retrieved))}

    def answer(
        self, questions: Sequence[Question], feature_store: FeatureStore, sources: Sources | None = None
    ) -> list[Answer]:
        example = ArticleExamples(self.config, self.spec, sources or Sources(), feature_store)
        examples = [
            example(scene, asked.text, names=[entity.name for entity in asked.entities])
            for asked, scene in zip(questions, feature_store.scenes([asked.image for asked in questions]), strict=True)
        ]
        batch = collate(examples, self.word_table.device)
        each = zip(map(Output, *self(batch)), batch.lines, batch.spans, questions, strict=True)
        return [self._choose(output, lines, spans, asked.choices) for output, lines, spans, asked in each]

    def _choose(self, output: Output, lines: Sequence[Line], spans: Spans, choices: Sequence[str] = ()) -> Answer:
        if self.config.pretrained:
            return self._best_span(output, lines, spans, choices)
        if not self.config.mutan:
            return self._best_word(output.answers, lines, choices)
        answer = choose(self.spec.labels, self.probs(output.labels).tolist(), choices)
        if not (answer.text and output.line_weights.any()):
            return answer
        weight, at = output.line_weights.max(0)
        return replace(answer, evidence=(_cite(lines[int(at)], float(weight)),))

    def _best_span(self, output: Output, lines: Sequence[Line], spans: Spans, choices: Sequence[str]) -> Answer:
        """Spans that say the same add up. MUTAN shares out the confidence that the best of them lacks."""
        probs, totals = output.answers.cpu().numpy(), Counter[str]()
        sources: dict[str, Line] = {}
        for index in sorted(spans, key=lambda index: -probs[index]):
            totals[text := normalise(spans[index])] += probs[index]
            sources.setdefault(text, lines[index[0]])
        own = dict(totals)
        if len(output.labels):
            doubt = 1 - max(totals.values(), default=0)
            totals.update(dict(zip(self.spec.labels, (doubt * self.probs(output.labels)).tolist(), strict=True)))
        scores = [(choice, totals[normalise(choice)]) for choice in choices] or totals.items()
        if not any(value for _, value in scores):
            return Answer.none("nothing supports an answer")
        answer = Answer.best_of(scores, keep=None if choices else RANKED)
        if (text := normalise(answer.text)) not in sources:
            return replace(answer, note="no article supports an answer; this one is from the picture alone")
        return replace(answer, evidence=(_cite(sources[text], float(own[text])),))

    def _best_word(self, output: Tensor, lines: Sequence[Line], choices: Sequence[str]) -> Answer:
        best: dict[str, tuple[float, int]] = {}
        for at, (line, scores) in enumerate(zip(lines, output.tolist(), strict=False)):
            for word, value in zip(line.words, scores, strict=False):
                best[word] = max(best.get(word, (0.0, at)), (value, at))
        if choices:  # a choice scores as its weakest word
            stems = {stem(word): found for word, found in sorted(best.items(), key=lambda item: item[1])}
            best = {c: min((stems.get(stem(word), (0.0, 0)) for word in words(c)), default=(0.0, 0)) for c in choices}
        if not any(value for value, _ in best.values()):
            return Answer.none("nothing supports an answer")
        answer = Answer.best_of([(text, value) for text, (value, _) in best.items()], keep=None if choices else RANKED)
        at = best[answer.text][1]
        return replace(answer, evidence=(_cite(lines[at], float(output[at].max())),))


def _cite(line: Line, weight: float) -> Evidence:
    return Evidence("sentence", line.text, score=round(weight, 3), source=line.citation)
