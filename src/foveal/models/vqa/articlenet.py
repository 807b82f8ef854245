"""ArticleNet (Marino et al., OK-VQA, CVPR 2019): finds an answer in retrieved articles, alone or as MUTAN's memory.

With `pretrained`, words are a sentence encoder's vectors and an answer is a span. Without it, they are hashed stems
and an answer is one word.

B questions, S lines (titles and sentences), T words in a line, L lengths of a span, C articles, A labels, D features.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.answers import Answer, Question
from foveal.boxes import Floats
from foveal.data.rows import QuestionRow
from foveal.errors import InputError
from foveal.knowledge.index import Sources
from foveal.models.base import collate
from foveal.models.settings import Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.models.vqa.answering import METRIC, score
from foveal.models.vqa.article_answers import best_label, best_span, best_word
from foveal.models.vqa.article_examples import ArticleBatch, ArticleConfig, ArticleExamples
from foveal.models.vqa.article_lines import WORD_HINTS, Line
from foveal.models.vqa.article_spans import MAX_SPAN, SPAN_HINTS, Spans
from foveal.models.vqa.base import HINT_GAIN, SMALL_SCHEDULE, Classifier, PictureAnswerer
from foveal.models.vqa.examples import QuestionBatch, cached_examples
from foveal.models.vqa.mutan import Fusion, Glimpses, Mutan, answer_loss
from foveal.nn.attention import attend, pool
from foveal.nn.layers import MaskedBatchNorm, Recurrent
from foveal.nn.masking import Packing, mean_where
from foveal.perception.reading import WORD_WIDTH
from foveal.scenes import OnDemand
from foveal.store.features import FeatureStore

MASKED_LOGIT = -1e4  # finite, so that a question with no span has a gradient of 0 and not NaN
AUXILIARY_WEIGHT = 0.25  # of the losses on words, lines and articles, beside that on spans


class ArticleLogits(NamedTuple):
    """That a word, a line and an article hold the answer, and each line's state."""

    word: Tensor  # B x S x T
    line: Tensor  # B x S
    article: Tensor  # B x C
    states: Tensor  # B x S x D
    members: Tensor  # B x C x S: which lines are an article's
    span: Tensor | None = None  # B x S x T x L


class ArticleOutput(NamedTuple):
    answers: Tensor  # B x S x T x L of spans, B x S x T of words, or else B x A logits of MUTAN's labels
    line_weights: Tensor  # B x S
    labels: Tensor  # B x A logits; without MUTAN, A is 0


class _Prediction(NamedTuple):
    """One question's part of an `ArticleOutput`, with the text that it scores."""

    answers: Floats
    line_weights: Floats
    label_probs: dict[str, float]  # empty without MUTAN
    lines: Sequence[Line]
    spans: Spans


class ArticleScorer(nn.Module):
    """A GRU reads each line, with the question and its image at every word."""

    def __init__(self, config: ArticleConfig, region_width: int) -> None:
        super().__init__()
        width = config.article_width
        if config.pretrained and width % 2:
            raise InputError(f"article_width must be even, for the GRU's two directions; got {width}")
        self.pretrained = config.pretrained
        self.context = nn.Linear(config.width + region_width, width)
        self.context_norm = MaskedBatchNorm(width)
        self.dropout = nn.Dropout(config.dropout)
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

    def forward(self, batch: ArticleBatch, question_and_image: Tensor) -> ArticleLogits:
        """B x S x T words, and a B x D vector of each question with its image."""
        line_mask = (batch.words != 0).any(-1)
        lines, length = batch.words.shape[1:]
        context = self.context(question_and_image).float()
        context = self.context_norm(context, torch.ones_like(line_mask[:, 0])).relu()

        # The GRU reads N packed lines. A question's first line is always among them, so that N is never 0.
        packing = Packing(line_mask | (torch.arange(lines, device=line_mask.device) == 0))

        def pack_words(values: Tensor) -> Tensor:
            """B x S x T x D -> N x T x D."""
            return packing.pack(values.flatten(2)).unflatten(1, (length, -1))

        ids, hints = packing.pack(batch.words), pack_words(batch.hints)
        context = packing.pack(context[:, None].expand(-1, lines, -1))[:, None].expand(-1, length, -1)
        if self.pretrained:
            embedded = self.project(pack_words(batch.vectors).float())
            hints, context = HINT_GAIN * hints, self.dropout(context) / HINT_GAIN
        else:
            embedded = self.embed(ids)
        word_states, last = self.gru(torch.cat([self.dropout(embedded), hints, context], -1), ids != 0)

        word = packing.pad(self.word(word_states)[..., 0].float())
        states = packing.pad(last) * line_mask[..., None]
        line = torch.where(batch.is_title, self.title(states)[..., 0], self.sentence(states)[..., 0]).float()
        members = F.one_hot(batch.article).mT.bool() & line_mask[:, None]
        title_means = _mean_states(states, members & batch.is_title[:, None])
        sentence_means = _mean_states(states, members & ~batch.is_title[:, None])
        article = self.article(torch.cat([title_means, sentence_means], -1))[..., 0].float()
        if not self.pretrained:
            return ArticleLogits(word, line, article, states, members)

        # A span's logit is the sum of those of its article, its line, its first and last words, and its length.
        starts, ends = map(packing.pad, self.boundaries(torch.cat([word_states, hints], -1)).float().unbind(-1))
        starts = starts + (line + article.gather(1, batch.article))[..., None]
        ends = F.pad(ends, (0, MAX_SPAN - 1)).unfold(-1, MAX_SPAN, 1)
        return ArticleLogits(word, line, article, states, members, starts[..., None] + ends + self.lengths)


def _mean_states(states: Tensor, members: Tensor) -> Tensor:
    """B x S x D states and a B x C x S mask give each article's mean, B x C x D."""
    weights = members.float()
    return weights @ states / weights.sum(-1, keepdim=True).clamp(min=1)


def span_log_probs(logits: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """One softmax over all the spans and over there being none, whose logit is 0: B x S x T x L, and B."""
    log_probs = F.pad(logits.masked_fill(~mask, MASKED_LOGIT).flatten(1), (0, 1)).log_softmax(-1)
    return log_probs[:, :-1].view_as(logits), log_probs[:, -1]


def word_scores(logits: ArticleLogits, mask: Tensor) -> Tensor:
    """B x S x T: a word's score times its line's."""
    return logits.word.sigmoid() * logits.line.sigmoid()[..., None] * mask


def _balanced_loss(logits: Tensor, positive: Tensor, mask: Tensor) -> Tensor:
    """Binary cross-entropy in which those that hold the answer weigh as much as the many that do not."""
    losses = F.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
    return (mean_where(losses, mask & positive) + mean_where(losses, mask & ~positive)) / 2


class ArticleNet(PictureAnswerer[ArticleConfig]):
    """Answers with a span of retrieved articles, alone or together with MUTAN."""

    uses_knowledge = True
    presets: ClassVar = {
        "small": Preset(
            ArticleConfig(min_votes=4, pretrained=True),
            {"answers": replace(SMALL_SCHEDULE, epochs=8, batch_size=16, min_steps=150)},
        ),
        "paper": Preset(
            ArticleConfig(**vars(Mutan.presets["paper"].config), article_width=300, buckets=2**17, max_articles=105),
            {"answers": Schedule(epochs=100, batch_size=64, learning_rate=1e-4, decay="none", max_steps=10_000)},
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
        return cached_examples(len(rows), lambda i: example(scenes[i], rows[i].question, rows[i].answers))

    def init_from_data(
        self, rows: Sequence[QuestionRow], examples: Sequence[Any], feature_store: FeatureStore, fresh: bool
    ) -> None:
        super().init_from_data(rows, OnDemand(examples, lambda example: example.questions), feature_store, fresh)

    def forward(self, batch: ArticleBatch) -> ArticleOutput:  # type: ignore[override]
        """Scores for the B x S x T words or their spans, and MUTAN's B x A logits."""
        return self._forward(batch, collate(batch.questions, batch.words.device))[0]

    def _forward(self, batch: ArticleBatch, questions: QuestionBatch) -> tuple[ArticleOutput, ArticleLogits]:
        inputs, mask = self.embed_inputs(questions), batch.words != 0
        question = self.question(inputs.words, inputs.word_mask)[1]
        question_and_image = torch.cat([question, inputs.regions[:, 0]], -1)
        logits = self.scorer(batch, question_and_image)
        if logits.span is None:
            scores = word_scores(logits, mask)
        else:
            scores = span_log_probs(logits.span, batch.is_span)[0].exp()
        if not self.config.mutan:
            return ArticleOutput(scores, scores.flatten(2).amax(-1), labels=question[:, :0]), logits

        memory, line_weights = self._read_memory(question_and_image, logits, mask.any(-1) & ~batch.is_title)
        image, region_weights = self.glimpses(question, inputs)
        hidden = self.dropout(self.fusion(question, torch.cat([image, memory], -1)))
        labels = self.classify(hidden, question, pool(region_weights, inputs.scaled), self.label_vectors())
        return ArticleOutput(scores if self.config.pretrained else labels, line_weights, labels), logits

    def _read_memory(
        self, question_and_image: Tensor, logits: ArticleLogits, is_sentence: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A memory network's hops over the best sentences: its output, B x D, and its last attention, B x S."""
        order = logits.line.masked_fill(~is_sentence, -torch.inf).argsort(dim=1, descending=True, stable=True)
        in_memory = is_sentence & (order.argsort(1) < self.config.memories)
        query, keys, values = self.query(question_and_image), self.key(logits.states), self.value(logits.states)
        for _ in range(self.config.hops):
            context, weights = attend(query, keys, values, in_memory)
            query = query + context
        return query, weights

    def loss(self, batch: ArticleBatch, stage: str) -> Tensor:  # type: ignore[override]
        questions: QuestionBatch = collate(batch.questions, batch.words.device)
        output, logits = self._forward(batch, questions)
        mask, line_has_answer = batch.words != 0, batch.in_answer.any(-1)
        article_has_answer = (logits.members & line_has_answer[:, None]).any(-1)
        loss = (
            _balanced_loss(logits.word, batch.in_answer, mask)
            + _balanced_loss(logits.line, line_has_answer, mask.any(-1) & batch.is_title)
            + _balanced_loss(logits.line, line_has_answer, mask.any(-1) & ~batch.is_title)
            + _balanced_loss(logits.article, article_has_answer, logits.members.any(-1))
        )
        if logits.span is not None:  # the likelihood of any span that would score, or else of there being none
            span_log_p, none_log_p = span_log_probs(logits.span, batch.is_span)
            answer_log_p = span_log_p.masked_fill(~batch.is_answer_span, MASKED_LOGIT).flatten(1).logsumexp(-1)
            has_answer = batch.is_answer_span.flatten(1).any(1)
            loss = AUXILIARY_WEIGHT * loss - torch.where(has_answer, answer_log_p, none_log_p).mean()
        if self.config.mutan:
            loss = loss + answer_loss(output.labels, questions, self.config.sample_answer)
        return loss

    def validate(self, batches: Iterable[ArticleBatch]) -> dict[str, float]:  # type: ignore[override]
        """With both spans and MUTAN, each is also scored alone."""
        answers: dict[str, list[str]] = {METRIC: [], "accuracy of spans": [], "accuracy of MUTAN": []}
        truth: list[Any] = []
        retrieved = []
        for batch in batches:
            for prediction in self._predict(batch):
                answers[METRIC].append(self._decode(prediction).text)
                if self.config.pretrained and self.config.mutan:
                    label_probs = prediction.label_probs
                    answers["accuracy of spans"].append(self._decode(prediction._replace(label_probs={})).text)
                    answers["accuracy of MUTAN"].append(max(label_probs, key=label_probs.__getitem__))
            truth += [example.truth for example in batch.questions]
            retrieved += batch.in_answer.flatten(1).any(1).tolist()
        scores = {name: score(texts, truth)[METRIC] for name, texts in answers.items() if texts}
        return scores | {"answer retrieved": 100 * float(np.mean(retrieved))}

    def answer(
        self, questions: Sequence[Question], feature_store: FeatureStore, sources: Sources | None = None
    ) -> list[Answer]:
        example = ArticleExamples(self.config, self.spec, sources or Sources(), feature_store)
        scenes = feature_store.scenes([question.image for question in questions])
        examples = [
            example(scene, question.text, names=[entity.name for entity in question.entities])
            for question, scene in zip(questions, scenes, strict=True)
        ]
        predictions = self._predict(collate(examples, self.word_table.device))
        return [
            self._decode(prediction, question.choices)
            for prediction, question in zip(predictions, questions, strict=True)
        ]

    def _predict(self, batch: ArticleBatch) -> Iterator[_Prediction]:
        output: ArticleOutput = self(batch)
        answers, line_weights = output.answers.float().cpu().numpy(), output.line_weights.float().cpu().numpy()
        for row, probs in enumerate(self.probs(output.labels).tolist()):
            label_probs = dict(zip(self.spec.labels, probs, strict=False))
            yield _Prediction(answers[row], line_weights[row], label_probs, batch.lines[row], batch.spans[row])

    def _decode(self, prediction: _Prediction, choices: Sequence[str] = ()) -> Answer:
        answers, line_weights, label_probs, lines, spans = prediction
        if self.config.pretrained:
            return best_span(answers, lines, spans, label_probs, choices)
        if self.config.mutan:
            return best_label(label_probs, line_weights, lines, choices)
        return best_word(answers, lines, choices)
