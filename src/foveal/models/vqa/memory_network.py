"""A memory network over facts (Shah et al., KVQA, AAAI 2019): the question attends to facts, hop after hop.

The paper's answers come from a fixed list, which cannot hold a name that training never met. With `linked`, a fact
also carries which nodes it joins. Attention then flows along the facts, and the answer is where it arrives.

B questions, T words, M facts, U distinct wordings of facts, N nodes, A labels, D features.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.answers import Answer, Evidence, Question
from foveal.data.rows import Named, QuestionRow
from foveal.errors import InputError
from foveal.knowledge.index import Sources
from foveal.knowledge.index.facts import Step
from foveal.metrics.vqa import normalise
from foveal.models.base import Model, collate, subsample
from foveal.models.settings import PositiveInt, Preset, Probability, Schedule, Settings
from foveal.models.spec import DataSpec
from foveal.models.vqa.answering import METRIC, choose, score
from foveal.models.vqa.memory_facts import NOWHERE, PICTURE, Memory, Recall, Slot
from foveal.nn.attention import attend, pool
from foveal.nn.layers import Recurrent
from foveal.nn.masking import mean_where
from foveal.nn.padding import pad_ids
from foveal.scenes import OnDemand
from foveal.text.vocabulary import PAD, UNKNOWN, Vocabulary, commonest

if TYPE_CHECKING:
    from foveal.store.features import FeatureStore

MAX_WORDS = 40
SURVEYED_ROWS = 2000  # whose memories give the facts' words
KEPT_EXAMPLES = 10_000
LOGIT_LIMIT = 15.0


@dataclass(frozen=True)
class MemoryConfig(Settings):
    facts: str = field(default="", metadata={"path": True})  # the file to train with
    width: PositiveInt = 64
    hops: PositiveInt = 3
    linked: bool = True
    max_facts: PositiveInt = 600
    max_answers: PositiveInt = 5000
    min_count: PositiveInt = 2  # for a word to be known
    word_dropout: Probability = 0.05
    withheld: Probability = 0.1  # of training questions, which lose their answer's facts to teach saying so


class MemoryBatch(NamedTuple):
    words: Any  # B x T
    wordings: Any  # B x U x T
    wording: Any  # B x M: each fact's place among the wordings
    starts: Any  # B x M: nodes
    ends: Any  # B x M
    mask: Any  # B x M
    wanted: Any  # B x (A + N): 1 for each label and node that is a right answer
    memory: Any  # B memories
    truth: Any  # B tuples of answers


class MemoryNetwork(Model[MemoryConfig, MemoryBatch]):
    """Answers about named entities from their positions and a file of facts, over several hops."""

    task = "ask"
    reads = QuestionRow
    metric = METRIC
    uses_knowledge = True
    presets: ClassVar = {
        "small": Preset(MemoryConfig(), {"answers": Schedule(3, 32, 5e-3, clip_norm=1, min_steps=600)}),
        "paper": Preset(
            MemoryConfig(width=300, linked=False, max_answers=50_000, min_count=1, word_dropout=0, withheld=0),
            {"answers": Schedule(50, 32, 1e-3, decay="none", patience=5)},
        ),
    }

    def __init__(self, config: MemoryConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        width, half = config.width, (config.width + 1) // 2
        self.embed = nn.Embedding(len(spec.vocabulary), width, PAD)
        self.question, self.fact = (Recurrent(width, half, "lstm", bidirectional=True) for _ in range(2))
        self.query, self.key, self.value = (nn.Linear(2 * half, width) for _ in range(3))
        self.classify = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, len(spec.labels)))
        if config.linked:  # one more hop than `hops`: the first leads from the picture to an entity
            self.focus = nn.ModuleList(nn.Linear(width, 2 * half) for _ in range(config.hops + 1))
            self.aim = nn.Linear(2 * half + width, width + 2)  # a query, and the logits of staying and of giving up
            self.gate = nn.Linear(width, 1)

    @classmethod
    def build_spec(cls, config: MemoryConfig, rows: Sequence[QuestionRow], feature_store: "FeatureStore") -> DataSpec:
        if not any(row.entities for row in rows):
            raise InputError(
                "memory-network needs rows with 'entities': the names, and perhaps boxes, of what is shown"
            )
        recall = _recall(config, Sources.of_setting("facts", config.facts))
        asked = (Recall(None, 0, 0)(row.question, row.entities).question for row in rows)
        sample = [recall(row.question, row.entities) for row in subsample(rows, SURVEYED_ROWS)]
        told = (wording for memory in sample for wording in set(_wordings(config, memory)))
        answers = [answer for row in rows for answer in row.answers]
        if config.linked:  # what the facts can name needs no label
            shown = {entity.name for row in rows for entity in row.entities}
            named = {
                answer for answer in set(answers) if answer in shown or (recall.index and recall.index.find(answer))
            }
            answers = [answer for answer in answers if answer not in named]
        labels = commonest(filter(None, map(normalise, ["yes", "no", *answers])), 1, config.max_answers)
        return DataSpec(0, Vocabulary.build([*asked, *told], config.min_count), labels)

    def examples(
        self, rows: Sequence[QuestionRow], feature_store: "FeatureStore", training: bool
    ) -> Sequence[MemoryBatch]:
        recall = _recall(self.config, Sources.of_setting("facts", self.config.facts))
        labels = {label: place for place, label in enumerate(self.spec.labels)}

        @lru_cache(KEPT_EXAMPLES)
        def make(row: QuestionRow) -> MemoryBatch:
            return self._example(recall(row.question, row.entities), row.answers, labels)

        return OnDemand(rows, make)

    def _example(self, memory: Memory, answers: tuple[str, ...], labels: Mapping[str, int]) -> MemoryBatch:
        encode, distinct = self.spec.vocabulary.encode, dict[tuple[str, ...], int]()
        wording = [distinct.setdefault(text, len(distinct)) for text in _wordings(self.config, memory)]
        wordings = pad_ids(encode(text[:MAX_WORDS]) for text in [*distinct] or [()])
        right = set(map(normalise, answers))
        wanted = np.zeros(len(self.spec.labels) + len(memory.names) * self.config.linked, np.float32)
        wanted[[labels[answer] for answer in right if answer in labels]] = 1
        if self.config.linked:
            wanted[len(self.spec.labels) :] = [bool(name) and normalise(name) in right for name in memory.names]
        # One fact of padding, so that no axis is ever empty.
        starts, ends = np.array([(slot.start, slot.end) for slot in memory.slots] + [(NOWHERE, NOWHERE)]).T
        question = np.array(encode(memory.question[:MAX_WORDS]) or [UNKNOWN])
        mask = np.arange(len(starts)) < len(memory.slots)
        return MemoryBatch(question, wordings, np.array([*wording, 0]), starts, ends, mask, wanted, memory, answers)

    def forward(self, batch: MemoryBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The chances of the labels and then the nodes, B x (A + N); and for each of K hops the attention on facts,
        B x K x M, and what stayed at each node, B x K x N."""
        with torch.autocast(batch.words.device.type, enabled=False):
            words, mask = batch.words, batch.words != PAD
            if self.training:
                words = words.masked_fill(mask & (torch.rand(words.shape) < self.config.word_dropout).to(mask), UNKNOWN)
            states, last = self.question(self.embed(words), mask)
            distinct, where = batch.wordings.flatten(0, 1).unique(dim=0, return_inverse=True)
            codes = self.fact(self.embed(distinct), distinct != PAD)[1]
            where = where.view(batch.wordings.shape[:2])
            keys, values = F.embedding(where, self.key(codes)), F.embedding(where, self.value(codes))
            if self.config.linked:
                return self._walk(batch, self.query(last), states, keys, values)
            query, attention = self.query(last), []
            spread = batch.wording[..., None].expand(-1, -1, keys.shape[-1])
            keys, values = keys.gather(1, spread), values.gather(1, spread)
            for _ in range(self.config.hops):
                found, weights = attend(query, keys, values, batch.mask)
                query = query + found
                attention.append(weights)
            return (
                self.classify(query).softmax(-1),
                torch.stack(attention, 1),
                query.new_zeros(len(query), len(attention), 0),
            )

    def _walk(
        self, batch: MemoryBatch, query: Tensor, states: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """At each hop, a node shares its attention among its own facts, staying where it is, and giving up."""
        count = batch.wanted.shape[1] - len(self.spec.labels)
        at = F.one_hot(torch.full_like(batch.starts[:, 0], PICTURE), count).float()
        nowhere = F.one_hot(torch.tensor(NOWHERE, device=at.device), count)
        flows, stays = [], []
        for hop, focus in enumerate(self.focus):
            read = attend(focus(query), states, states, batch.words != PAD)[0]
            aim, options = self.aim(torch.cat([read, query], -1)).split([keys.shape[-1], 2], -1)
            logits = torch.cat([options, (keys @ aim[..., None])[..., 0]], -1)
            odds = (LOGIT_LIMIT * torch.tanh(logits / LOGIT_LIMIT)).exp()
            stay, leave, facts = (
                odds[:, :1] * (hop > 0),
                odds[:, 1:2],
                odds[:, 2:].gather(1, batch.wording) * batch.mask,
            )
            share = at / (torch.zeros_like(at).scatter_add(1, batch.starts, facts) + stay + leave)
            flows.append(share.gather(1, batch.starts) * facts)
            stays.append(share * stay)
            at = stays[-1].scatter_add(1, batch.ends, flows[-1]) + nowhere * (share * leave).sum(1, keepdim=True)
            used = torch.zeros_like(keys[..., 0]).scatter_add(1, batch.wording, flows[-1])
            query = query + pool(used, values)
        listed = torch.sigmoid(self.gate(query))
        probs = torch.cat([listed * self.classify(query).softmax(-1), (1 - listed) * at], -1)
        return probs, torch.stack(flows, 1), torch.stack(stays, 1)

    def loss(self, batch: MemoryBatch, stage: str) -> Tensor:
        if self.config.linked:
            batch = self._withhold(batch)
        return -mean_where((self(batch)[0] * batch.wanted).sum(1).add(1e-8).log(), batch.wanted.any(1))

    def _withhold(self, batch: MemoryBatch) -> MemoryBatch:
        """Take away the facts that lead to some answers. Those questions, and any without one, should end nowhere."""
        labels = len(self.spec.labels)
        leads = (batch.wanted[:, labels:].gather(1, batch.ends) > 0) & batch.mask
        chosen = (torch.rand(len(leads), 1) < self.config.withheld).to(leads) & leads.any(1, keepdim=True)
        wanted = batch.wanted * ~chosen
        wanted[:, labels + NOWHERE] = ~wanted.any(1)
        return batch._replace(mask=batch.mask & ~(leads & chosen), wanted=wanted)

    def validate(self, batches: Iterable[MemoryBatch]) -> dict[str, float]:
        predictions, truth = [], []
        for batch in batches:
            best = self(batch)[0].argmax(-1).tolist()
            predictions += [
                [*self.spec.labels, *memory.names][at] for memory, at in zip(batch.memory, best, strict=True)
            ]
            truth += batch.truth
        return score(predictions, truth)

    def answer(self, questions: Sequence[Question], feature_store: "FeatureStore", sources: Any = None) -> list[Answer]:
        sources = sources or Sources()
        if self.config.facts and not sources.facts:
            raise InputError("this run answers from facts; give them with --facts")
        if sources.articles:
            raise InputError("this run answers from facts, so it takes no articles")
        recall = _recall(self.config, sources)
        memories = [recall(question.text, question.entities) for question in questions]
        batch = collate([self._example(memory, (), {}) for memory in memories], self.embed.weight.device)
        outputs = (output.cpu().numpy() for output in self(batch))
        return [self._answer(*parts) for parts in zip(questions, memories, *outputs, strict=True)]

    def _answer(self, asked: Question, memory: Memory, probs: Any, flows: Any, stays: Any) -> Answer:
        if not memory.slots:
            return Answer.none("nothing supports an answer: name what the question is about with --entity")
        labels = self.spec.labels
        texts = [*labels, *memory.names][: len(probs)]
        probs = probs[: len(texts)]
        scores: dict[str, float] = {}
        for text, chance in zip(texts, probs.tolist(), strict=True):
            scores[text] = scores.get(text, 0) + chance
        if not max(scores, key=scores.__getitem__):
            return Answer.none("nothing supports an answer")
        scores.pop("", None)
        answer = choose([*map(normalise, scores)] if asked.choices else [*scores], [*scores.values()], asked.choices)
        if not answer.score:
            return Answer.none("nothing supports any of the choices")
        best = int(np.argmax(probs * [bool(text) and normalise(text) == normalise(answer.text) for text in texts]))
        return replace(answer, evidence=_trace(memory.slots, flows, stays, best - len(labels)))


def _trace(slots: Sequence[Slot], flows: np.ndarray, stays: np.ndarray, node: int) -> tuple[Evidence, ...]:
    """The strongest way back from a node. For a label, which has none, each hop's strongest fact."""
    path: dict[Step | Named, Evidence] = {}
    ends = np.array([slot.end for slot in slots])
    for flow, stay in zip(flows[::-1, : len(slots)], stays[::-1], strict=True):
        arriving = flow * (ends == node) if node >= 0 else flow
        if arriving.max() > (stay[node] if node >= 0 else stay.sum()):
            slot = slots[arriving.argmax()]
            path[slot.origin] = replace(slot.evidence, score=round(float(arriving.max()), 3))
            node = slot.start if node >= 0 else node
    return tuple(path.values())[::-1]


def _recall(config: MemoryConfig, sources: Sources) -> Recall:
    return Recall(sources.facts, config.hops, config.max_facts)


def _wordings(config: MemoryConfig, memory: Memory) -> list[tuple[str, ...]]:
    """What the LSTM reads of each fact. Linked, its ends are known by their nodes, so their names are left out."""
    return [slot.relation if config.linked else memory.sentence(slot) for slot in memory.slots]
