"""The shared layers, against PyTorch's own on sequences without padding."""

import pytest
import torch
from torch import nn

from foveal.nn.layers import MaskedBatchNorm, Recurrent
from foveal.nn.masking import Packing

MASK = torch.arange(5) < torch.tensor([[5], [2]])


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_each_direction_of_a_recurrent_layer_reads_only_the_words_before_the_padding(cell):
    encoder, words = Recurrent(3, 4, cell, bidirectional=True), torch.randn(2, 5, 3)
    states, last = encoder(words, MASK)
    forwards, backwards = encoder.forwards(words[1, :2])[0], encoder.backwards(words[1, :2].flip(0))[0]
    torch.testing.assert_close(states[1, :2], torch.cat([forwards, backwards.flip(0)], -1))
    torch.testing.assert_close(last[1], torch.cat([forwards[-1], backwards[-1]]))


def test_batch_norm_takes_no_statistics_from_padding():
    values = torch.randn(2, 5, 3)
    torch.testing.assert_close(MaskedBatchNorm(3)(values, MASK)[MASK], nn.BatchNorm1d(3)(values[MASK]))


@pytest.mark.parametrize(("step", "rows"), [(1, 7), (4, 8), (16, 10)])
def test_packing_keeps_the_unpadded_rows_in_order(step, rows):
    values, packing = torch.randn(2, 5, 3), Packing(MASK, step)
    packed = packing.pack(values)
    assert len(packed) == rows and packed[:7].equal(values[MASK])
    assert packing.pad(packed)[MASK].equal(values[MASK])
