"""The processes that train one run together, as `torchrun` or `accelerate launch` starts them. Usually there is one."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from foveal.errors import InputError

T = TypeVar("T")
TIMEOUT = timedelta(days=7)  # the others wait while the main process extracts a data set's features


@dataclass(frozen=True)
class Distributed:
    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_env(cls) -> "Distributed":
        world_size = int(os.environ.get("WORLD_SIZE", 1))
        return cls(int(os.environ.get("RANK", 0)), world_size) if world_size > 1 else cls()

    @property
    def is_main(self) -> bool:
        """The main process validates, reports and writes the run."""
        return self.rank == 0

    def local_device(self, device: str) -> str:
        """With several processes, "cuda" is each one's own GPU."""
        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if self.world_size > 1 and device == "cuda" else device

    def init(self, device: str) -> None:
        """Join the process group. Every method below needs this first."""
        if self.world_size == 1:
            return
        import torch
        from torch import distributed

        if device == "mps":
            raise InputError("several processes cannot train on mps; use one, or --device cpu")
        if not distributed.is_initialized():
            if device != "cpu":
                torch.cuda.set_device(device)
            distributed.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl", timeout=TIMEOUT)
            atexit.register(distributed.destroy_process_group)
            # This runs first. A wrapped model that is not yet collected would keep the group's threads alive.
            atexit.register(gc.collect)
        self.barrier()

    def all_reduce(self, *values: float) -> list[float]:
        """Each value, summed over the processes."""
        if self.world_size == 1:
            return list(values)
        import torch

        sums = torch.tensor(values, dtype=torch.float64)
        torch.distributed.all_reduce(sums)
        return sums.tolist()

    def barrier(self) -> None:
        self.all_reduce(0)

    def broadcast(self, value: T) -> T:
        objects = [value]
        if self.world_size > 1:
            import torch

            torch.distributed.broadcast_object_list(objects, device=torch.device("cpu"))
        return objects[0]

    @contextmanager
    def main_first(self) -> Iterator[None]:
        """For work that is stored: the others then find it done."""
        if not self.is_main:
            self.barrier()
        yield
        if self.is_main:
            self.barrier()
