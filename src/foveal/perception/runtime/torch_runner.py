"""A PyTorch module as a runner, which is how every network runs on a GPU."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from foveal.errors import ModelError
from foveal.perception.runtime.devices import device_lock


class TorchRunner:
    """Arrays in and out, with floats as fp32. On a GPU it computes in `half`, unless that is None or not supported.

    A first axis that all inputs share is the batch. One that does not fit the GPU is halved, and so are later ones.
    With `resident`, the outputs after the first stay on the device as tensors, to be given to a later call. That is not
    done on MPS, where their holders would use them outside the lock.
    """

    def __init__(
        self, module: torch.nn.Module, device: str, half: torch.dtype | None = torch.float16, resident: bool = False
    ) -> None:
        self.device = torch.device(device)
        self._resident = resident
        has_bf16 = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._half = half if self.device.type != "cpu" and (half != torch.bfloat16 or has_bf16) else None
        self._lock = threading.Lock()
        self._too_many = math.inf
        try:
            with device_lock(device):
                self.module = module.to(device).eval()
        except torch.OutOfMemoryError:
            raise self._full() from None

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        with device_lock(self.device.type):
            if self._resident and self.device.type != "mps":
                first, *rest = self._in_parts(inputs)
                return _fp32(first).cpu().numpy(), *rest
            return tuple(tensor.cpu().numpy() for tensor in self.on_device(*inputs))

    def on_device(self, *inputs: Any) -> tuple[Any, ...]:
        """The outputs as tensors. The caller holds `device_lock` for as long as it uses them."""
        return tuple(map(_fp32, self._in_parts(inputs)))

    def _in_parts(self, inputs: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        batched = not self._resident and inputs[0].ndim and len({tuple(array.shape[:1]) for array in inputs}) == 1
        count = len(inputs[0]) if batched else 1
        if count < self._too_many:
            try:
                return self._run(inputs)
            except torch.OutOfMemoryError:
                if count <= 1:
                    raise self._full() from None
                self._too_many = count
        middle = (count + 1) // 2
        halves = [self._in_parts([array[rows] for array in inputs]) for rows in np.s_[:middle, middle:]]
        return tuple(map(torch.cat, zip(*halves, strict=True)))

    def _run(self, inputs: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        autocast = torch.autocast(self.device.type, self._half, enabled=self._half is not None)
        with self._lock, torch.inference_mode(), autocast:
            tensors = (item if torch.is_tensor(item) else torch.tensor(item, device=self.device) for item in inputs)
            return tuple(self.module(*tensors))

    def _full(self) -> ModelError:
        return ModelError(f"{self.device} has too little free memory; use --device cpu")


def _fp32(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
