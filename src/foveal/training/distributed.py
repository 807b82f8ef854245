"""The processes that train one run together, as `torchrun` or `accelerate launch` starts them. Usually there is one."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from foveal.errors import InputError

T = TypeVar("T")
PATIENCE = timedelta(days=7)  # the others wait while the leader extracts a data set's features


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @classmethod
    def launched(cls) -> "Team":
        size = int(os.environ.get("WORLD_SIZE", 1))
        return cls(int(os.environ.get("RANK", 0)), size) if size > 1 else cls()

    @property
    def leads(self) -> bool:
        """The leader validates, reports and writes the run."""
        return self.rank == 0

    def own_device(self, device: str) -> str:
        """With several processes, "cuda" is each one's own GPU."""
        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if self.size > 1 and device == "cuda" else device

    def join(self, device: str) -> None:
        """Wait for the others. Every method below needs this first."""
        if self.size == 1:
            return
        import torch
        from torch import distributed

        if device == "mps":
            raise InputError("several processes cannot train on mps; use one, or --device cpu")
        if not distributed.is_initialized():
            if device != "cpu":
                torch.cuda.set_device(device)
            distributed.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl", timeout=PATIENCE)
            atexit.register(distributed.destroy_process_group)
        self.wait()

    def total(self, *values: float) -> list[float]:
        """Each value, summed over the processes."""
        if self.size == 1:
            return list(values)
        import torch

        sums = torch.tensor(values, dtype=torch.float64)
        torch.distributed.all_reduce(sums)
        return sums.tolist()

    def wait(self) -> None:
        self.total(0)

    def from_leader(self, value: T) -> T:
        held = [value]
        if self.size > 1:
            import torch

            torch.distributed.broadcast_object_list(held, device=torch.device("cpu"))
        return held[0]

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        """For work that is stored: the others then find it done."""
        if not self.leads:
            self.wait()
        yield
        if self.leads:
            self.wait()
