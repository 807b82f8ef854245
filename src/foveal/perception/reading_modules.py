"""The sentence encoder and the span reader as PyTorch modules. Only conversion and GPUs import this.

Axes: B texts, T tokens, D features.
"""

from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForQuestionAnswering

from foveal.perception.hub import Checkpoint, load_pretrained
from foveal.perception.runtime import Export
from foveal.perception.samples import CALIBRATION_TEXTS

MASKED = -1e4


class Tower(nn.Module):
    """A BERT or RoBERTa encoder over right-padded tokens, and a layer on each token's state."""

    def __init__(self, model: Any, head: nn.Module, first_position: int) -> None:
        super().__init__()
        self.tables, self.layers, self.head = model.embeddings, model.encoder.layer, head
        self.first_position = first_position

    def forward(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor]:
        """B x T ids and their mask to B x T x the head's width."""
        tables = self.tables
        positions = tables.position_embeddings(torch.ones_like(tokens).cumsum(1) + (self.first_position - 1))
        states = tables.LayerNorm(tables.word_embeddings(tokens) + positions + tables.token_type_embeddings.weight[0])
        bias = torch.where(mask, 0.0, MASKED)[:, None, None]
        for layer in self.layers:
            states = layer(states, bias)
        return (self.head(states),)


def _export(tower: Tower, checkpoint: Checkpoint) -> Export:
    tokenizer = Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
    tokenizer.no_padding()
    texts = [np.array([text.ids], np.int64) for text in tokenizer.encode_batch(list(CALIBRATION_TEXTS))]
    return Export(
        tower,
        (np.ones((2, 5), np.int64), np.ones((2, 5), bool)),
        [(-1, -1), (-1, -1)],
        calibration=lambda: [(tokens, np.ones_like(tokens, bool)) for tokens in texts],
        keep_float=[r".*\bhead\b"],
    )


def word_encoder(checkpoint: Checkpoint) -> Export:
    return _export(Tower(load_pretrained(AutoModel, checkpoint), nn.Identity(), 0), checkpoint)


def span_reader(checkpoint: Checkpoint) -> Export:
    model = load_pretrained(AutoModelForQuestionAnswering, checkpoint)
    return _export(Tower(model.roberta, model.qa_outputs, model.config.pad_token_id + 1), checkpoint)
