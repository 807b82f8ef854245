"""A stage's batches, from a DataLoader.

Each depends only on the seed, the stage and the step, so any process may make it, and a resumed run gets the same ones.
"""

import math
import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from more_itertools import sliced
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from foveal.errors import FovealError, InputError
from foveal.models.base import collate
from foveal.models.settings import Schedule
from foveal.training.distributed import Distributed

WORKER_TIMEOUT = 600  # seconds


@dataclass(frozen=True)
class Step:
    """This process's part of one batch."""

    micro_batches: list[Any]
    is_padding: bool  # the batch left nothing for this process, which must still take part, with a weight of 0


@dataclass(frozen=True)
class Steps(Dataset[Step | FovealError]):
    """Indexed by step, through as many epochs as are asked for."""

    examples: Sequence[Any]
    schedule: Schedule
    seed: int
    stage: int
    dist: Distributed

    @property
    def per_epoch(self) -> int:
        return math.ceil(len(self.examples) / self.schedule.batch_size)

    def __getitem__(self, step: int) -> Step | FovealError:
        """An error is handed back, since a DataLoader would raise it again with a worker's traceback as its message."""
        epoch, index = divmod(step, self.per_epoch)
        size = self.schedule.batch_size
        indices = _permutation(len(self.examples), self.seed, self.stage, epoch)[index * size : (index + 1) * size]
        shard = np.array_split(indices, self.dist.world_size)[self.dist.rank].tolist()
        # For examples that are augmented at random. The last key keeps these draws apart from the model's.
        torch.default_generator.manual_seed(derived_seed(self.seed, self.stage, step, self.dist.rank, 1))
        try:
            examples = [self.examples[example] for example in shard or [int(indices[0])]]
        except FovealError as error:
            return error
        return Step(list(batches(examples, self.schedule.micro_batch_size or size)), is_padding=not shard)


def load_steps(steps: Steps, numbers: range, workers: int, device: torch.device) -> Generator[Step, None, None]:
    """The steps with these numbers, in order and on the device."""
    loader = DataLoader(
        steps,
        batch_size=None,
        sampler=numbers,
        collate_fn=lambda step: step,
        num_workers=workers,
        # Examples are closures over open stores, which only a fork can hand on.
        multiprocessing_context="fork" if workers else None,
        timeout=WORKER_TIMEOUT if workers else 0,
        generator=torch.Generator(),
    )
    for step in loader:
        if isinstance(step, FovealError):
            raise step
        yield Step([_to_device(batch, device) for batch in step.micro_batches], step.is_padding)


def check_workers(workers: int) -> None:
    if workers and sys.platform != "linux":
        raise InputError("workers are forked processes, which are safe only on Linux; leave workers at 0")


def batches(examples: Sequence[Any], size: int, device: torch.device | str = "cpu") -> Iterator[Any]:
    """The examples in order, in batches."""
    return (collate(list(chunk), device) for chunk in sliced(examples, size))


def derived_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


def _to_device(batch: Any, device: torch.device) -> Any:
    return type(batch)(*(field.to(device) if isinstance(field, Tensor) else field for field in batch))


@lru_cache(maxsize=1)
def _permutation(count: int, *keys: int) -> np.ndarray:
    """An epoch's order, drawn once for all its steps."""
    return np.random.default_rng(keys).permutation(count)
