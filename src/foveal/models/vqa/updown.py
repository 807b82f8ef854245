"""Up-Down VQA (Anderson et al., CVPR 2018): the question attends to regions, and each answer is scored by itself.

B questions, R regions, A answers.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveal.models.settings import Preset, Schedule
from foveal.models.spec import DataSpec
from foveal.models.vqa.base import SMALL_SCHEDULE, Classifier, PictureAnswerer, scatter_answers
from foveal.models.vqa.examples import PAPER_SETTINGS, SMALL_SETTINGS, AnswerConfig, QuestionBatch
from foveal.nn.attention import pool
from foveal.nn.layers import Recurrent
from foveal.nn.masking import masked_softmax

PAPER_SCHEDULE = Schedule(epochs=30, batch_size=512, learning_rate=2e-3, decay="none", clip_norm=0.25, patience=3)


@dataclass(frozen=True)
class UpDownVqaConfig(AnswerConfig):
    attention: bool = True  # without it, the model reads the mean region


class GatedTanh(nn.Module):
    """tanh(Wx + b) * sigmoid(W'x + b')."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.both = nn.Linear(input_width, 2 * width)

    def forward(self, values: Tensor) -> Tensor:
        """... x input_width -> ... x width."""
        value, gate = self.both(values).chunk(2, -1)
        return torch.tanh(value) * torch.sigmoid(gate)


class UpDownVqa(PictureAnswerer[UpDownVqaConfig]):
    """Answers from a fixed list, with top-down attention over regions and gated tanh layers."""

    presets: ClassVar = {
        "small": Preset(UpDownVqaConfig(**SMALL_SETTINGS), {"answers": SMALL_SCHEDULE}),
        "paper": Preset(
            UpDownVqaConfig(**PAPER_SETTINGS, width=512, word_width=300, dropout=0.0, min_votes=90),
            {"answers": PAPER_SCHEDULE},
        ),
    }

    def __init__(self, config: UpDownVqaConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        width = config.width
        self.question = Recurrent(config.word_width, width)
        self.attend = nn.Sequential(GatedTanh(self.region_width + width, width), nn.Linear(width, 1, bias=False))
        self.from_question, self.from_image = GatedTanh(width, width), GatedTanh(self.region_width, width)
        self.output = GatedTanh(width, width)
        self.classify = Classifier(width, width, self)

    def forward(self, batch: QuestionBatch) -> tuple[Tensor, Tensor]:
        """B x A logits, and the B x R weights of the regions."""
        inputs = self.embed_inputs(batch)
        question = self.question(inputs.words, inputs.word_mask)[1]
        logits = torch.zeros_like(inputs.attention_bias)
        if self.config.attention:
            tiled = question[:, None].expand(-1, inputs.regions.shape[1], -1)
            logits = self.attend(torch.cat([inputs.regions, tiled], -1))[..., 0] + inputs.attention_bias
        weights = masked_softmax(logits, inputs.mask)
        joint = self.from_question(question) * self.from_image(pool(weights, inputs.regions))
        hidden = self.dropout(self.output(joint))
        return self.classify(hidden, question, pool(weights, inputs.scaled), self.label_vectors()), weights

    def probs(self, logits: Tensor) -> Tensor:
        return logits.float().sigmoid()

    def loss(self, batch: QuestionBatch, stage: str) -> Tensor:
        logits = self(batch)[0]
        soft_targets = scatter_answers(batch, batch.accuracies, logits.shape[1])
        return F.binary_cross_entropy_with_logits(logits.float(), soft_targets, reduction="sum") / len(logits)
