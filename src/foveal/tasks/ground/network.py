"""A trained MAttNet with plain arrays in and out, run by PyTorch or shaped for conversion."""

import numpy as np
from torch import Tensor, nn

from foveal.models.grounding.inputs import MAttNetBatch, blank_inputs
from foveal.perception.runtime import Export
from foveal.perception.runtime.torch_runner import TorchRunner
from foveal.tasks.ground.shipped import DEFAULT_RUN
from foveal.training.run import read_run


class Flat(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.model(MAttNetBatch(*inputs)))


def runner(model: nn.Module, device: str) -> TorchRunner:
    return TorchRunner(Flat(model), device, half=None)


def export(_weights_digest: str) -> Export:
    run = read_run(DEFAULT_RUN)
    example, larger = (blank_inputs(run.spec.feature_width, size) for size in (2, 3))
    shapes = [
        (1, *np.where(np.equal(a.shape, b.shape), a.shape, -1).tolist()) for a, b in zip(example, larger, strict=True)
    ]
    return Export(Flat(run.load()), tuple(array[None] for array in example), shapes)
