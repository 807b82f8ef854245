"""A memory network over facts (Shah et al., KVQA, AAAI 2019): the question attends to facts, hop after hop.

The paper's answers come from a fixed list, which cannot hold a name that training never met. With `linked`, a fact
also carries which nodes it joins. Attention then flows along the facts, and the answer is where it arrives.

With `pretrained`, the question and the facts' wordings come from a frozen sentence encoder. A fact's logit is then a
learned residual on its cosine with the words that a hop attends to, or for a retrieved fact on the default's logit.

B questions, T words, M facts, U distinct wordings of facts, N nodes, A labels, K hops, D features.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.answers import Answer, Question
from foveal.boxes import Floats
from foveal.data.rows import QuestionRow
from foveal.errors import InputError
from foveal.knowledge.index import Sources
from foveal.knowledge.retrieval import facts
from foveal.metrics.vqa import normalise
from foveal.models.base import Model, collate, subsample
from foveal.models.settings import Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.models.vqa.answering import METRIC, choose, score
from foveal.models.vqa.examples import cached_examples
from foveal.models.vqa.memory_examples import MemoryBatch, MemoryConfig, MemoryExamples
from foveal.models.vqa.memory_facts import NOWHERE, PICTURE, Memory, MemoryBuilder, evidence_path, wordings
from foveal.nn.attention import attend, pool
from foveal.nn.layers import Recurrent
from foveal.nn.masking import mean_where
from foveal.perception.reading import WORD_WIDTH
from foveal.store.features import FeatureStore
from foveal.text.vocabulary import PAD, UNKNOWN, Vocabulary, commonest

SAMPLED_ROWS = 2000  # whose memories give the facts' words
LOGIT_LIMIT = 15.0  # logits are exponentiated with no maximum subtracted, so they are capped
COSINE_SCALE = 20.0
WORDING_GAIN = 4.0  # a unit vector's entries are small beside the flag for a fact that is read backwards
# Retrieved facts are one hop from the picture, and need only a small correction to their logits.
RETRIEVAL_SETTINGS = {"hops": 1, "learning_rate": 5e-4, "min_steps": 150, "withheld": 0.05}


class MemoryOutput(NamedTuple):
    probs: Tensor  # B x (A + N): of the labels, and then of the nodes
    flows: Tensor  # B x K x M: each hop's attention on the facts
    stays: Tensor  # B x K x N: what stayed at each node; without `linked`, N is 0


class MemoryNetwork(Model[MemoryConfig, MemoryBatch]):
    """Answers from a file of facts: over several hops from named entities, or about what the picture shows."""

    task = "ask"
    reads = QuestionRow
    metric = METRIC
    uses_knowledge = True
    presets: ClassVar = {
        "small": Preset(
            MemoryConfig(pretrained=True),
            {"answers": Schedule(epochs=3, batch_size=32, learning_rate=5e-3, clip_norm=1, min_steps=600)},
        ),
        "paper": Preset(
            MemoryConfig(width=300, linked=False, max_answers=50_000, min_count=1, word_dropout=0, withheld=0),
            {"answers": Schedule(epochs=50, batch_size=32, learning_rate=1e-3, decay="none", patience=5)},
        ),
    }

    def __init__(self, config: MemoryConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        width, half = config.width, (config.width + 1) // 2
        if config.pretrained:
            self.project = nn.Linear(WORD_WIDTH, width)
            self.project_fact = nn.Linear(WORD_WIDTH + 1, 2 * half)
            self.question = Recurrent(width, half, "lstm", bidirectional=True)
        else:
            self.embed = nn.Embedding(len(spec.vocabulary), width, PAD)
            self.question, self.fact = (Recurrent(width, half, "lstm", bidirectional=True) for _ in range(2))
        self.query, self.key, self.value = (nn.Linear(2 * half, width) for _ in range(3))
        self.classify = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, len(spec.labels)))
        if config.linked:  # one more hop than `hops`: the first leads from the picture to an entity
            self.focus = nn.ModuleList(nn.Linear(width, 2 * half) for _ in range(config.hops + 1))
            self.aim = nn.Linear(2 * half + width, width + 2)  # a query, and the logits of staying and of declining
            self.gate = nn.Linear(width, 1)  # whether the answer is a label, and not a node
        if config.linked and config.pretrained:
            self.prior = nn.Parameter(torch.from_numpy(facts.weights()))
            self.cosine = nn.Parameter(torch.tensor([1.0, -0.3, -0.1]))  # its scale, a bias, and a bias for backwards
            # So that it starts as the default answerer: the facts decide, and attention stays where they lead.
            nn.init.zeros_(self.aim.weight)
            nn.init.zeros_(self.aim.bias)
            nn.init.constant_(self.aim.bias[width], 3)
            nn.init.constant_(self.gate.bias, -4)

    @classmethod
    def resolve_preset(
        cls, preset: Preset[MemoryConfig], rows: Sequence[QuestionRow], overridden: Collection[str], fresh: bool
    ) -> Preset[MemoryConfig]:
        """Rows without entities get retrieved facts, and with them the `RETRIEVAL_SETTINGS`."""
        if not fresh or not preset.config.pretrained or any(row.entities for row in rows):
            return preset
        user_keys = {key.rpartition(".")[2] for key in overridden}  # without a stage's name
        return preset.changed({key: value for key, value in RETRIEVAL_SETTINGS.items() if key not in user_keys})

    @classmethod
    def build_spec(cls, config: MemoryConfig, rows: Sequence[QuestionRow], feature_store: FeatureStore) -> DataSpec:
        index = Sources.of_setting("facts", config.facts).facts
        if not any(row.entities for row in rows) and not (config.pretrained and index):
            raise InputError(
                "memory-network needs rows with 'entities', or else --set facts=PATH and --set pretrained=true"
            )
        texts: list[Sequence[str]] = []
        if not config.pretrained:
            without_facts = MemoryBuilder(None, hops=0, max_facts=0)
            texts += [without_facts(row.question, row.entities).question for row in rows]
            build_memory = MemoryBuilder(index, config.hops, config.max_facts)
            for row in subsample(rows, SAMPLED_ROWS):
                texts += set(wordings(build_memory(row.question, row.entities), config.linked))
        answers = [answer for row in rows for answer in row.answers]
        if config.linked:  # what the facts can name needs no label
            shown = {entity.name for row in rows for entity in row.entities}
            named = {answer for answer in set(answers) if answer in shown or (index and index.find(answer))}
            answers = [answer for row in rows if row.entities for answer in row.answers if answer not in named]
        labels = commonest(filter(None, map(normalise, ["yes", "no", *answers])), 1, config.max_answers)
        return DataSpec(0, Vocabulary.build(texts, config.min_count), labels)

    def examples(
        self, rows: Sequence[QuestionRow], feature_store: FeatureStore, training: bool
    ) -> Sequence[MemoryBatch[np.ndarray]]:
        index = Sources.of_setting("facts", self.config.facts).facts
        example = MemoryExamples(self.config, self.spec, index, feature_store)
        return cached_examples(len(rows), lambda i: example(Question.of(rows[i]), rows[i].answers))

    def forward(self, batch: MemoryBatch) -> MemoryOutput:
        """B x (A + N) probabilities, and the attention of each hop."""
        with torch.autocast(batch.words.device.type, enabled=False):
            words, codes = self._embed(batch)
            states, last = self.question(words, batch.words != PAD)
            query, keys, values = self.query(last), self.key(codes), self.value(codes)
            if self.config.linked:
                return self._walk(batch, query, states, keys, values)
            return self._attend(batch, query, keys, values)

    def _embed(self, batch: MemoryBatch) -> tuple[Tensor, Tensor]:
        """The question's words, B x T x D, and a code for each wording, B x U x D."""
        dropped = torch.zeros_like(batch.words, dtype=torch.bool)
        if self.training:
            dropped = (torch.rand(dropped.shape) < self.config.word_dropout).to(dropped)
        if self.config.pretrained:
            words = self.project(batch.word_vectors.float()) * ~dropped[..., None]
            wording_inputs = torch.cat([WORDING_GAIN * batch.wording_vectors.float(), batch.wordings], -1)
            return words, self.project_fact(wording_inputs)
        distinct, indices = batch.wordings.flatten(0, 1).unique(dim=0, return_inverse=True)
        _, distinct_codes = self.fact(self.embed(distinct), distinct != PAD)
        codes = F.embedding(indices.view(batch.wordings.shape[:2]), distinct_codes)
        return self.embed(batch.words.masked_fill(dropped & (batch.words != PAD), UNKNOWN)), codes

    def _attend(self, batch: MemoryBatch, query: Tensor, keys: Tensor, values: Tensor) -> MemoryOutput:
        """The paper's hops: the query, B x D, adds what it reads from the wordings' keys and values, B x U x D."""
        indices = batch.wording_ids[..., None].expand(-1, -1, keys.shape[-1])
        keys, values = keys.gather(1, indices), values.gather(1, indices)  # B x M x D
        attention = []
        for _ in range(self.config.hops):
            context, weights = attend(query, keys, values, batch.mask)
            query = query + context
            attention.append(weights)
        stays = query.new_zeros(len(query), len(attention), 0)
        return MemoryOutput(self.classify(query).softmax(-1), torch.stack(attention, 1), stays)

    def _walk(self, batch: MemoryBatch, query: Tensor, states: Tensor, keys: Tensor, values: Tensor) -> MemoryOutput:
        """A random walk from the picture. At each hop, a softmax at each node chooses a fact, to stay, or to decline.

        `query` is B x D, the question's `states` are B x T x D, and the wordings' `keys` and `values` are B x U x D.
        """
        nodes = batch.targets.shape[1] - len(self.spec.labels)
        node_probs = F.one_hot(torch.full_like(batch.starts[:, 0], PICTURE), nodes).float()
        nowhere = F.one_hot(torch.tensor(NOWHERE, device=query.device), nodes)
        flows, stays = [], []
        for hop, project_query in enumerate(self.focus):
            # Each hop attends to its own words of the question, and scores the facts by them.
            context, word_attention = attend(project_query(query), states, states, batch.words != PAD)
            fact_query, action_logits = self.aim(torch.cat([context, query], -1)).split([keys.shape[-1], 2], -1)
            logits = _soft_cap((keys @ fact_query[..., None])[..., 0]).gather(1, batch.wording_ids)
            if self.config.pretrained:
                logits = self._pretrained_logits(batch, word_attention, logits).clamp(max=2 * LOGIT_LIMIT)

            follow = logits.exp() * batch.mask
            stay, decline = _soft_cap(action_logits).exp().split(1, -1)
            if hop == 0:  # the picture is no answer
                stay = 0 * stay
            denominators = torch.zeros_like(node_probs).scatter_add(1, batch.starts, follow) + stay + decline
            scales = node_probs / denominators
            flow, stayed = scales.gather(1, batch.starts) * follow, scales * stay
            node_probs = stayed.scatter_add(1, batch.ends, flow) + nowhere * (scales * decline).sum(1, keepdim=True)

            wording_weights = torch.zeros_like(keys[..., 0]).scatter_add(1, batch.wording_ids, flow)
            query = query + pool(wording_weights, values)
            flows.append(flow)
            stays.append(stayed)
        label_prob = torch.sigmoid(self.gate(query))
        probs = torch.cat([label_prob * self.classify(query).softmax(-1), (1 - label_prob) * node_probs], -1)
        return MemoryOutput(probs, torch.stack(flows, 1), torch.stack(stays, 1))

    def _pretrained_logits(self, batch: MemoryBatch, attention: Tensor, residual: Tensor) -> Tensor:
        """B x M, from a hop's attention on the question's words, B x T, and the learned logits, B x M."""
        attended = F.normalize(pool(attention, batch.word_vectors.float()), dim=-1)
        cosines = (batch.wording_vectors.float() @ attended[..., None])[..., 0]
        scale, bias, backwards_bias = COSINE_SCALE * self.cosine
        by_wording = (scale * cosines + bias + backwards_bias * batch.wordings[..., 0]).gather(1, batch.wording_ids)
        if self.training:
            residual = residual * (torch.rand(len(residual), 1) >= self.config.key_dropout).to(residual)
        by_features = batch.features @ self.prior[: batch.features.shape[-1]]
        is_retrieved = batch.features.any(-1)
        return residual + torch.where(is_retrieved, by_features, by_wording)

    def loss(self, batch: MemoryBatch, stage: str) -> Tensor:
        """The negative log of the probability of any right answer."""
        if self.config.linked:
            batch = self._withhold(batch)
        correct_probs = (self(batch).probs * batch.targets).sum(1)
        return -mean_where((correct_probs + 1e-8).log(), batch.targets.any(1))

    def _withhold(self, batch: MemoryBatch) -> MemoryBatch:
        """Take away the facts that lead to some answers. Those questions, and any without one, should end nowhere."""
        first_node = len(self.spec.labels)
        supporting = (batch.targets[:, first_node:].gather(1, batch.ends) > 0) & batch.mask
        drawn = (torch.rand(len(supporting), 1) < self.config.withheld).to(supporting)
        withheld = drawn & supporting.any(1, keepdim=True)
        targets = batch.targets * ~withheld
        targets[:, first_node + NOWHERE] = ~targets.any(1)
        return batch._replace(mask=batch.mask & ~(supporting & withheld), targets=targets)

    def validate(self, batches: Iterable[MemoryBatch]) -> dict[str, float]:
        predictions: list[str] = []
        truth: list[tuple[str, ...]] = []
        for batch in batches:
            for memory, probs in zip(batch.memory, self(batch).probs.cpu().numpy(), strict=True):
                scores = self._scores(memory, probs)
                predictions.append(max(scores, key=scores.__getitem__, default=""))
            truth += batch.truth
        return score(predictions, truth)

    def answer(
        self, questions: Sequence[Question], feature_store: FeatureStore, sources: Sources | None = None
    ) -> list[Answer]:
        sources = sources or Sources()
        if self.config.facts and not sources.facts:
            raise InputError("this run answers from facts; give them with --facts")
        if sources.articles:
            raise InputError("this run answers from facts, so it takes no articles")
        example = MemoryExamples(self.config, self.spec, sources.facts, feature_store)
        batch = collate([example(question) for question in questions], self.query.weight.device)
        outputs = (output.cpu().numpy() for output in self(batch))
        return [self._answer(*parts) for parts in zip(questions, batch.memory, *outputs, strict=True)]

    def _answer(self, question: Question, memory: Memory, probs: Floats, flows: Floats, stays: Floats) -> Answer:
        if not memory.slots:
            return Answer.none("nothing supports an answer: name what the question is about with --entity")
        if not (scores := self._scores(memory, probs)):
            return Answer.none("nothing supports an answer")
        labels = [normalise(text) if question.choices else text for text in scores]
        answer = choose(labels, list(scores.values()), question.choices)
        if not answer.score:
            return Answer.none("nothing supports any of the choices")
        texts = [*self.spec.labels, *memory.names][: len(probs)]
        matching = [index for index, text in enumerate(texts) if text and normalise(text) == normalise(answer.text)]
        best = max(matching, key=probs.__getitem__)
        node = best - len(self.spec.labels) if best >= len(self.spec.labels) else None
        return replace(answer, evidence=evidence_path(memory.slots, flows, stays, node))

    def _scores(self, memory: Memory, probs: Floats) -> dict[str, float]:
        """Each answer's probability. Empty if the network gives none."""
        scores: dict[str, float] = {}
        for text, prob in zip([*self.spec.labels, *memory.names], probs.tolist(), strict=False):
            scores[text] = scores.get(text, 0) + prob
        declined = scores.pop("", 0)  # the first two nodes have no name
        # A new wording or many like facts spread the probability, so the best need not outweigh declining.
        min_score = facts.calibration().min_score if self.config.pretrained else declined
        return scores if max(scores.values()) >= min_score else {}


def _soft_cap(logits: Tensor) -> Tensor:
    return LOGIT_LIMIT * torch.tanh(logits / LOGIT_LIMIT)
