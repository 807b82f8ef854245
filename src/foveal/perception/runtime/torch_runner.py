"""A PyTorch module as a runner, which is how every network runs on a GPU."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from foveal.errors import ModelError


class TorchRunner:
    """Arrays in and out, with floats as fp32. On a GPU it computes in `half`, unless that is None or not supported.

    A first axis that all inputs share is the batch. One that does not fit the GPU is halved, and so are later ones.
    With `resident`, the outputs after the first stay on the device as tensors, to be given to a later call.
    """

    def __init__(
        self, module: torch.nn.Module, device: str, half: torch.dtype | None = torch.float16, resident: bool = False
    ) -> None:
        self.module = module.to(device).eval()
        self.device = torch.device(device)
        self._resident = resident
        has_bf16 = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._half = half if self.device.type != "cpu" and (half != torch.bfloat16 or has_bf16) else None
        self._lock = threading.Lock()
        self._too_many = math.inf

    def __call__(self, *inputs: np.ndarray) -> tuple[Any, ...]:
        batched = not self._resident and inputs[0].ndim and len({array.shape[:1] for array in inputs}) == 1
        count = len(inputs[0]) if batched else 1
        if count < self._too_many:
            try:
                return self._run(inputs)
            except torch.OutOfMemoryError:
                if count <= 1:
                    raise ModelError(f"{self.device} has too little free memory; use --device cpu") from None
                self._too_many = count
        halves = zip(*(np.array_split(array, 2) for array in inputs), strict=True)
        return tuple(map(np.concatenate, zip(*(self(*half) for half in halves), strict=True)))

    def _run(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        autocast = torch.autocast(self.device.type, self._half, enabled=self._half is not None)
        with self._lock, torch.inference_mode(), autocast:
            tensors = (item if torch.is_tensor(item) else torch.tensor(item, device=self.device) for item in inputs)
            first, *rest = self.module(*tensors)
            return _array(first), *(rest if self._resident else map(_array, rest))


def _array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()
