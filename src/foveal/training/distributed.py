"""The processes that train one run together, as `torchrun` or `accelerate launch` starts them. Usually there is one."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, TypeVar, cast

from foveal.errors import InputError

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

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
        """Join the other processes. Every method below needs this first."""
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
            atexit.register(_shut_down)
        self.barrier()

    def all_reduce(self, value: float) -> float:
        """The sum over the processes."""
        if self.world_size == 1:
            return value
        import torch

        total = torch.tensor(value, dtype=torch.float64)
        torch.distributed.all_reduce(total, group=process_group())
        return total.item()

    def barrier(self) -> None:
        """Torch's own barrier would go through NCCL where there is a GPU, and keep that busy while it waits."""
        self.all_reduce(0)

    def broadcast(self, value: T) -> T:
        """The main process's value."""
        if self.world_size == 1:
            return value
        import torch

        objects = [value]
        torch.distributed.broadcast_object_list(objects, src=0, group=process_group(), device=torch.device("cpu"))
        return objects[0]

    @contextmanager
    def main_first(self) -> Iterator[None]:
        """For work that is stored: the others then find it done."""
        if not self.is_main:
            self.barrier()
        yield
        if self.is_main:
            self.barrier()


def process_group() -> "ProcessGroup":
    """The group of all processes, through which training communicates.

    A gloo thread takes the GIL to release a collective's tensors. If Python has begun to exit by then, the process
    aborts. So the threads must be joined first, which happens only when the last reference to their group goes. The
    default group never gets there, because modules that torch imports late keep it as a default argument.
    """
    from torch import distributed

    return _new_group(distributed.group.WORLD)


@cache
def _new_group(_world: object) -> "ProcessGroup":
    """Keyed by the default group, since a caller who has made that may destroy it and make another."""
    from torch import distributed

    return cast("ProcessGroup", distributed.new_group(timeout=TIMEOUT))  # every process is a member


def _shut_down() -> None:
    from torch import distributed

    gc.collect()  # a DistributedDataParallel refers to itself and to its group
    _new_group.cache_clear()
    if distributed.is_initialized():
        distributed.destroy_process_group()
