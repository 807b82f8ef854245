"""Working on several images at once, in threads. The networks and the decoders release the GIL."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

from more_itertools import chunked
from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")

BATCH = 256  # items that are submitted at once, and so the most results that wait in memory


def thread_map(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`. Once the caller stops, no further item is begun."""
    if threads == 1:
        yield from map(work, items)
        return
    # BLAS's own threads would spin between small products, on cores that the networks need.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        for batch in chunked(items, BATCH):
            yield from pool.map(work, batch)


class unlocked_property(cached_property[T]):
    """A `cached_property` that is slow to compute. In Python 3.11, all instances would wait on one lock."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        super().__init__(compute)
        self.lock = nullcontext()
