"""ViLBERT (Lu, Batra, Parikh and Lee, NeurIPS 2019): two streams, pretrained once, with a head for each objective.

B pairs, R regions, C texts of one image: the options of a question, or else one.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from more_itertools import sliced
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.answers import Answer, Question
from foveal.boxes import Floats, iou
from foveal.data.rows import CaptionRow, ExpressionRow, QuestionRow
from foveal.errors import InputError
from foveal.metrics.grounding import IOU_THRESHOLD
from foveal.models.base import Model, collate
from foveal.models.retrieval import matching
from foveal.models.settings import Preset
from foveal.models.spec import DataSpec
from foveal.models.vilbert.config import NO_BERT, PRESETS, Config
from foveal.models.vilbert.examples import Pairing, Pairs, bert_sizes, class_shares, find_pieces, items_of, options
from foveal.models.vilbert.pretraining import Pretraining, true_pairs
from foveal.models.vilbert.streams import Maps, Side, Streams
from foveal.models.vqa.answering import answer_labels, attended, choose, targets
from foveal.nn.masking import masked_mean
from foveal.scenes import Scene
from foveal.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from foveal.store.features import FeatureStore

TASKS = {"pretrain": "search", "retrieval": "search", "questions": "ask", "choices": "ask", "grounding": "ground"}
SAMPLE = 500  # examples from which the features' centre and spread are taken
TOGETHER = 128  # pairs in one pass, when serving
SHOWN_REGIONS = 3  # as the evidence for an answer: those that its words attend to most in the last exchange
NEVER = -1e4  # the logit of what must not be chosen


class Located(NamedTuple):
    """What a phrase says of each of `Pairing.boxes`."""

    probs: Floats  # R: that the box is the one meant
    words: list[tuple[str, Floats]]  # each word piece, with every box's attention to it in the last exchange


class Vilbert(Model[Config, Pairs]):
    """Two streams joined by co-attention: pretrained on captions, then fine-tuned for the task of its data."""

    task = "search, ask or ground"
    reads = CaptionRow
    also_reads = (QuestionRow, ExpressionRow)
    metric = "accuracy"
    presets = PRESETS

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        pieces, width = spec.vocabulary.words, config.visual_width
        self.pairing = Pairing(config, pieces)
        self.streams = Streams(config, len(pieces), spec.feature_width)
        self.by_joint = config.objective == "grounding" and config.region_head == "joint"
        self.aligns = self.by_joint or config.objective in ("pretrain", "retrieval", "choices")  # what its head says
        by_softmax = config.objective == "questions" and config.answer_loss == "softmax"
        self.exclusive = self.aligns or by_softmax  # the logits of `forward` compete in a softmax
        self.head: nn.Module = nn.Linear(width, 1)
        if config.objective == "questions":
            answers = nn.Linear(2 * width, max(len(spec.labels), 1))
            self.head = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Dropout(0.5), answers)
        if config.objective == "pretrain":
            self.pretraining = Pretraining(config, len(pieces), len(spec.labels), self.pairing.ids)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=config.initial_deviation or (2 * layer.in_features) ** -0.5)
                nn.init.zeros_(layer.bias)
            elif isinstance(layer, nn.Embedding):
                nn.init.normal_(layer.weight, std=0.02)

    @classmethod
    def resolve_preset(
        cls, preset: Preset[Config], rows: Sequence[Any], overridden: Collection[str], fresh: bool
    ) -> Preset[Config]:
        config, possible = preset.config, _objectives(rows, fresh)
        if "objective" not in overridden:
            config = replace(config, objective=possible[0])
        elif config.objective not in possible:
            raise InputError(
                f"objective={config.objective} does not suit this data, which is for {' or '.join(possible)}"
            )
        if fresh and config.bert != NO_BERT:
            config = replace(config, **bert_sizes(config))
        return replace(preset, config=config, stages={config.objective: preset.stages[config.objective]})

    @classmethod
    def serves(cls, config: Config) -> str:
        return TASKS[config.objective]

    @classmethod
    def build_spec(cls, config: Config, rows: Sequence[Any], feature_store: "FeatureStore") -> DataSpec:
        texts = [part for item in items_of(config.objective, rows) for text in item.texts for part in text if part]
        width = len(feature_store.scenes([rows[0].image])[0].vector)
        return DataSpec(width, Vocabulary(find_pieces(config, texts)), _labels(config, rows, feature_store))

    @classmethod
    def spec_from_run(
        cls, config: Config, rows: Sequence[Any], feature_store: "FeatureStore", pretrained: Model[Any, Any]
    ) -> DataSpec:
        if config.objective == pretrained.config.objective:
            return pretrained.spec
        return replace(pretrained.spec, labels=_labels(config, rows, feature_store))

    def inherit(self, pretrained: Model[Any, Any]) -> None:
        """The streams always carry over, and the head where it means the same."""
        assert isinstance(pretrained, Vilbert)
        self.streams.load_state_dict(pretrained.streams.state_dict())
        if self.config.objective == pretrained.config.objective:
            super().inherit(pretrained)
        elif self.aligns and pretrained.aligns:
            self.head.load_state_dict(pretrained.head.state_dict())

    def examples(self, rows: Sequence[Any], feature_store: "FeatureStore", training: bool) -> Sequence[Pairs]:
        objective, labels = self.config.objective, self.spec.labels
        places = {label: place for place, label in enumerate(labels)}
        vectors = feature_store.phrases(labels) if objective == "pretrain" and labels else None

        def target(label: Any, scene: Scene) -> Any:
            if objective == "pretrain":
                return class_shares(scene, labels, vectors)[: 1 + self.config.max_regions]
            if objective == "questions":
                known, _, credits = targets(label, places)
                return np.bincount(known, credits, len(labels))
            if objective == "grounding":
                return iou(label, self.pairing.boxes(scene))[0]
            return label if objective == "choices" else ()

        return self.pairing.examples(items_of(objective, rows), feature_store, target)

    def init_from_data(
        self, rows: Sequence[Any], examples: Sequence[Pairs], feature_store: "FeatureStore", fresh: bool
    ) -> None:
        sample = collate(list(examples[:: -(-len(examples) // SAMPLE)]))
        if fresh:
            self.streams.start(sample.features, sample.region_mask)
        objective, bias = self.config.objective, [*self.head.parameters()][-1].data
        if not self.aligns and not bias.any():  # a new head starts at each target's prior odds
            wanted = self._wanted(sample)
            wanted = wanted[sample.region_mask] if objective == "grounding" else wanted
            bias.copy_(((wanted.sum(0) + 0.5) / (len(wanted) + 1)).logit())
        if self.config.objective == "pretrain":
            pieces = [piece for item in items_of("pretrain", rows) for piece in self.pairing.encode(item.texts[0]).ids]
            self.pretraining.count(torch.tensor(pieces), not self.pretraining.bias.any())

    def rate_factor(self, parameter_name: str) -> float:
        return self.config.bert_rate if parameter_name.startswith("streams.bert.") else 1.0

    def forward(self, batch: Pairs, maps: list[Maps] | None = None) -> Tensor:
        """Logits: B x answers for questions, B x R for grounding, and otherwise B x C."""
        mask = batch.token_mask[:, :, 0]
        texts = self.streams.read(batch.tokens[mask], batch.segments[mask], batch.token_mask[mask])
        images = self.streams.see(batch.features, batch.places, batch.region_mask)
        fused = self.streams(texts, images.take(mask.nonzero()[:, 0]), maps)
        if self.config.objective == "grounding":
            states = fused.regions
            if self.by_joint:
                text, regions = self.streams.pool(Side(fused.words, texts.mask), states)
                states = text[:, None] * regions
            return self.head(states)[..., 0].float().masked_fill(~batch.region_mask, NEVER)
        logits: Tensor = self.head(fused.joint).float()
        if self.config.objective == "questions":
            return logits
        return logits.new_full(mask.shape, NEVER).masked_scatter(mask, logits)

    def contest(self, batch: Pairs) -> Tensor:
        """Logits, B x 4: each pair, then with another text, another image, and the most similar other image."""
        texts = self.streams.read(batch.tokens[:, 0], batch.segments[:, 0], batch.token_mask[:, 0])
        images = self.streams.see(batch.features, batch.places, batch.region_mask)
        true, whole = true_pairs(batch), F.normalize(batch.features[:, 0])
        own = torch.arange(len(true), device=true.device)
        nearest = (whole @ whole.T).masked_fill(true, NEVER).argmax(1)
        text, image = torch.stack([own, own.roll(-2), own, own], 1), torch.stack([own, own, own.roll(1), nearest], 1)
        logits = self.fit(texts.take(text.flatten()), images.take(image.flatten())).view(-1, 4)
        return logits.masked_fill(F.pad(true[text, image][:, 1:], (1, 0)), NEVER)

    def fit(self, texts: Side, images: Side) -> Tensor:
        """The logit that each text fits its image."""
        logits: Tensor = self.head(self.streams(texts, images).joint)
        return logits[:, 0].float()

    def loss(self, batch: Pairs, stage: str) -> Tensor:
        objective = self.config.objective
        if objective == "pretrain":
            return self.pretraining.loss(self.streams, self.head, batch)
        if objective == "retrieval":
            return -self.contest(batch).log_softmax(1)[:, 0].mean()
        if self.by_joint:
            right = batch.target >= IOU_THRESHOLD
            return -(self(batch).log_softmax(1).masked_fill(~right, NEVER).logsumexp(1) * right.any(1)).mean()
        if self.exclusive:
            return F.cross_entropy(self(batch), batch.target)
        return F.binary_cross_entropy_with_logits(self(batch), self._wanted(batch), reduction="sum") / len(batch.image)

    def _wanted(self, batch: Pairs) -> Tensor:
        target: Tensor = batch.target
        return target * (target >= IOU_THRESHOLD) if self.config.objective == "grounding" else target

    def validate(self, batches: Iterable[Pairs]) -> dict[str, float]:
        if self.config.objective == "pretrain":
            return self.pretraining.validate(self.streams, self.head, batches)
        return {self.metric: 100 * float(torch.cat([self._credit(batch) for batch in batches]).float().mean())}

    def _credit(self, batch: Pairs) -> Tensor:
        if self.config.objective == "retrieval":
            logits = self.contest(batch)
            return logits[:, 0] > logits[:, 1:].amax(1)
        credit: Tensor = batch.target.gather(1, self(batch).argmax(1, keepdim=True))[:, 0]
        return credit >= IOU_THRESHOLD if self.config.objective == "grounding" else credit

    @property
    def device(self) -> torch.device:
        return self.streams.spread.device

    @torch.no_grad()
    def match(
        self, texts: Sequence[str], scenes: Sequence[Scene], pairs: matching.Pairs, encode: matching.Encode
    ) -> Floats:
        """The log odds that a sentence describes a scene. Pairs of one pass share the layers before the exchanges."""
        self.pairing.check([(text, None) for text in texts])
        logits = np.zeros(len(pairs), np.float32)
        for some in sliced(np.lexsort(pairs.T[::-1]), TOGETHER):
            (said, text), (shown, image) = (np.unique(column, return_inverse=True) for column in pairs[some].T)
            words = self.pairing.words([(texts[place], None) for place in said.tolist()])
            read = self.streams.read(*(torch.tensor(array, device=self.device) for array in words))
            seen = self.streams.see(*collate([self.pairing.regions(scenes[i]) for i in shown.tolist()], self.device))
            sides = (side.take(torch.tensor(at, device=self.device)) for side, at in ((read, text), (seen, image)))
            logits[some] = self.fit(*sides).cpu().numpy()
        return logits

    @torch.no_grad()
    def locate(self, scene: Scene, texts: Sequence[str]) -> list[Located]:
        found = []
        for some in sliced([(text, None) for text in texts], TOGETHER):
            maps: list[Maps] = []
            logits = self(collate([self.pairing.pair([text], scene) for text in some], self.device), maps)
            probs = self._chances(logits).cpu().numpy()
            for index, text in enumerate(some):
                weights = maps[-1].regions_to_words[index].T.cpu().numpy() if maps else ()
                words = list(zip(self.pairing.encode(text).tokens, weights, strict=False))[1:-1]
                found.append(Located(probs[index], words))
        return found

    def answer(self, questions: Sequence[Question], feature_store: "FeatureStore", sources: Any = None) -> list[Answer]:
        by_option = self.config.objective == "choices"
        answers = [Answer.none("this run was trained for multiple choice, so it needs choices")] * len(questions)
        if not (asked := [place for place, question in enumerate(questions) if question.choices or not by_option]):
            return answers
        own = [questions[place] for place in asked]
        texts = [options(q.text, q.choices) if by_option else ((q.text, None),) for q in own]
        self.pairing.check([text for some in texts for text in some])
        scenes = feature_store.scenes([question.image for question in own])
        batch = collate([self.pairing.pair(*both) for both in zip(texts, scenes, strict=True)], self.device)
        maps: list[Maps] = []
        logits = self(batch, maps)
        scores = self._chances(logits).tolist()
        mask = batch.token_mask[batch.token_mask[:, :, 0]]
        looks = masked_mean(maps[-1].words_to_regions, mask).split([*map(len, texts)]) if maps else None
        for index, (place, question, scene) in enumerate(zip(asked, own, scenes, strict=True)):
            best = int(logits[index].argmax()) if by_option else 0
            evidence = attended(scene, looks[index][best].tolist(), SHOWN_REGIONS) if looks else []
            answers[place] = (
                Answer.best_of(zip(question.choices, scores[index], strict=False), evidence, keep=None)
                if by_option
                else choose(self.spec.labels, scores[index], question.choices, evidence)
            )
        return answers

    def _chances(self, logits: Tensor) -> Tensor:
        return logits.softmax(1) if self.exclusive else logits.sigmoid()


def _objectives(rows: Sequence[Any], fresh: bool) -> list[Any]:
    """What the rows can teach; the first is the default."""
    if isinstance(rows[0], ExpressionRow):
        return ["grounding"]
    if isinstance(rows[0], QuestionRow):
        marked = [row.correct is not None for row in rows]
        return ["choices", "questions"] if all(marked) else ["questions", "choices"] if any(marked) else ["questions"]
    return ["pretrain", "retrieval"] if fresh else ["retrieval", "pretrain"]


def _labels(config: Config, rows: Sequence[Any], feature_store: "FeatureStore") -> tuple[str, ...]:
    """The answers, or the classes of masked regions, which precomputed features do not have."""
    if config.objective == "questions":
        return answer_labels(rows, 1, config.max_answers)
    return (
        tuple(feature_store.class_names)
        if config.objective == "pretrain" and feature_store.pipeline.features is None
        else ()
    )
