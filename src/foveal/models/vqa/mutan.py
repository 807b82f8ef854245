"""MUTAN (Ben-younes et al., ICCV 2017): question and image meet in a bilinear map, as a Tucker decomposition.

B questions, R regions, A answers, G glimpses.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.models.settings import PositiveInt, Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.models.vqa.base import SMALL_SCHEDULE, Classifier, EmbeddedInputs, PictureAnswerer, scatter_answers
from foveal.models.vqa.examples import PAPER_SETTINGS, SMALL_SETTINGS, AnswerConfig, QuestionBatch
from foveal.nn.attention import pool
from foveal.nn.layers import Recurrent
from foveal.nn.masking import masked_softmax


@dataclass(frozen=True)
class MutanConfig(AnswerConfig):
    """`width` is the question vector's."""

    attention: bool = True
    glimpses: PositiveInt = 2
    fusion: Literal["tucker", "concat"] = "tucker"  # concat is the paper's baseline: one linear map of both vectors
    core: PositiveInt = 64  # the side of the core tensor, towards the question and towards the image
    fused: PositiveInt = 96  # and towards the output
    rank: PositiveInt = 3
    sample_answer: bool = False  # learn one annotator's answer, drawn at each step, rather than all by their votes


class Tucker(nn.Module):
    """The sum over r of (M_r q) * (N_r v): a bilinear map in which each output's slice has rank at most `rank`."""

    def __init__(self, question_width: int, image_width: int, width: int, rank: int, bias: bool = True) -> None:
        super().__init__()
        self.rank = rank
        self.question = nn.Linear(question_width, rank * width, bias)
        self.image = nn.Linear(image_width, rank * width, bias)

    def forward(self, question: Tensor, image: Tensor) -> Tensor:
        """... x Q and ... x V, whose leading axes broadcast, give ... x width."""
        return (self.question(question) * self.image(image)).unflatten(-1, (self.rank, -1)).sum(-2)


class Concat(nn.Module):
    """A linear map of the two vectors joined, in which neither can change what the other adds."""

    def __init__(self, question_width: int, image_width: int, width: int) -> None:
        super().__init__()
        self.question = nn.Linear(question_width, width)
        self.image = nn.Linear(image_width, width, bias=False)

    def forward(self, question: Tensor, image: Tensor) -> Tensor:
        """... x Q and ... x V, whose leading axes broadcast, give ... x width."""
        return self.question(question) + self.image(image)


class Fusion(nn.Module):
    """Projects the question and each of `parts` image vectors, which come joined, and fuses them."""

    def __init__(self, config: MutanConfig, image_width: int, parts: int = 1) -> None:
        super().__init__()
        self.dropout = nn.Dropout(config.dropout)
        self.question = nn.Linear(config.width, config.core)
        self.image = nn.Linear(image_width, parts * config.core)
        widths = config.core, parts * config.core, config.fused
        self.core = Tucker(*widths, config.rank) if config.fusion == "tucker" else Concat(*widths)

    def forward(self, question: Tensor, image: Tensor) -> Tensor:
        """... x width and ... x image_width, whose leading axes broadcast, give ... x fused."""
        question = self.question(self.dropout(question)).tanh()
        image = self.image(self.dropout(image)).tanh()
        return self.core(question, image)


class Glimpses(nn.Module):
    """A fusion for each region gives G attention maps. Without attention there is one, all on the whole image."""

    def __init__(self, config: MutanConfig, region_width: int) -> None:
        super().__init__()
        self.count = config.glimpses if config.attention else 1
        self.fusion = Fusion(config, region_width) if config.attention else None
        self.maps = nn.Linear(config.fused, self.count, bias=False) if config.attention else None

    def forward(self, question: Tensor, inputs: EmbeddedInputs) -> tuple[Tensor, Tensor]:
        """B x width gives the pooled regions, joined: B x (G region_width); and the mean of the maps, B x R."""
        if self.fusion is None or self.maps is None:
            weights = torch.zeros_like(inputs.attention_bias)
            weights[:, 0] = 1
            return inputs.regions[:, 0], weights
        fused = self.fusion(question[:, None], inputs.regions).tanh()
        maps = masked_softmax(self.maps(fused).mT + inputs.attention_bias[:, None], inputs.mask[:, None])
        return pool(maps, inputs.regions), maps.mean(1)


def answer_loss(logits: Tensor, batch: QuestionBatch, sample: bool) -> Tensor:
    """Cross-entropy against the annotators' answers, or with `sample` against one that is drawn by its votes."""
    targets = scatter_answers(batch, batch.vote_shares, logits.shape[1])
    if sample:
        # A question may have no answer among the labels. It draws any, and its target stays 0.
        drawn = torch.multinomial(targets + 1e-12, 1)[:, 0]
        targets = F.one_hot(drawn, targets.shape[1]) * targets.sum(1, keepdim=True)
    return F.cross_entropy(logits.float(), targets)


class Mutan(PictureAnswerer[MutanConfig]):
    """Answers from a fixed list by a low-rank bilinear fusion of question and image, with or without attention."""

    presets: ClassVar = {
        "small": Preset(MutanConfig(**SMALL_SETTINGS), {"answers": SMALL_SCHEDULE}),
        "paper": Preset(
            MutanConfig(
                **PAPER_SETTINGS,
                word_width=620,
                width=2400,
                dropout=0.5,
                min_votes=1,
                max_answers=2000,
                max_words=26,
                core=310,
                fused=510,
                rank=5,
                sample_answer=True,
            ),
            {"answers": Schedule(epochs=100, batch_size=128, learning_rate=1e-4, decay="none", patience=10)},
        ),
    }

    def __init__(self, config: MutanConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.question = Recurrent(config.word_width, config.width)
        self.glimpses = Glimpses(config, self.region_width)
        self.fusion = Fusion(config, self.glimpses.count * self.region_width, self.glimpses.count)
        self.classify = Classifier(config.fused, config.width, self)

    @property
    def attends(self) -> bool:
        return self.config.attention

    def forward(self, batch: QuestionBatch) -> tuple[Tensor, Tensor]:
        """B x A logits, and the B x R weights of the regions."""
        inputs = self.embed_inputs(batch)
        question = self.question(inputs.words, inputs.word_mask)[1]
        image, weights = self.glimpses(question, inputs)
        hidden = self.dropout(self.fusion(question, image))
        return self.classify(hidden, question, pool(weights, inputs.scaled), self.label_vectors()), weights

    def loss(self, batch: QuestionBatch, stage: str) -> Tensor:
        return answer_loss(self(batch)[0], batch, self.config.sample_answer)
