"""Running out of GPU memory, played by a module on the CPU."""

import numpy as np
import pytest
import torch

from foveal.errors import ModelError
from foveal.perception.runtime.torch_runner import TorchRunner


class Cramped(torch.nn.Module):
    def __init__(self, room):
        super().__init__()
        self.room, self.batches = room, []

    def forward(self, values, numbers):
        self.batches.append(len(values))
        if len(values) > self.room:
            raise torch.OutOfMemoryError("out of memory")
        return 2 * values, numbers + 1


def test_a_batch_that_does_not_fit_is_halved_and_so_are_later_ones():
    module, values, numbers = Cramped(3), np.arange(22, dtype=np.float32).reshape(11, 2), np.arange(11)
    runner = TorchRunner(module, "cpu")
    for tried in ([11, 6, 3, 3, 5, 3, 2], [3, 3, 3, 2]):
        module.batches.clear()
        doubled, following = runner(values, numbers)
        assert np.array_equal(doubled, 2 * values) and np.array_equal(following, numbers + 1)
        assert module.batches == tried


@pytest.mark.parametrize("lengths", [(2, 2), (2, 3)], ids=["down to one", "no shared batch axis"])
def test_what_cannot_be_halved_names_the_way_out(lengths):
    with pytest.raises(ModelError, match="--device cpu"):
        TorchRunner(Cramped(0), "cpu")(*map(np.zeros, lengths))
