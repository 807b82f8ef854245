"""Queues of bounded length, one for each kind of work, so that a slow kind never holds up a quick one."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from fastapi import HTTPException, Request

from foveal.perception.runtime.devices import cpu_streams

T = TypeVar("T")
CROWD = 4  # requests at once, which is more than one person makes
GONE = 499  # never seen: the client has left


class Lane:
    """`length` counts the requests that are running or waiting. Call its methods from the event loop only."""

    def __init__(self, name: str, threads: int, length: int) -> None:
        self.name, self.length = name, length
        self._pool = ThreadPoolExecutor(threads, f"foveal-{name}")
        self._free = asyncio.Semaphore(threads)
        self._admitted = 0

    @property
    def is_crowded(self) -> bool:
        return self._admitted >= CROWD

    @contextmanager
    def place(self) -> Iterator[None]:
        if self._admitted >= self.length:
            why = f"the {self.name} queue is full, at {self.length} requests; try again in a moment"
            raise HTTPException(429, why, {"Retry-After": "1"})
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    async def run(self, request: Request, work: Callable[[], T]) -> T:
        """Do the work on one of the lane's threads, unless its client left while it waited."""
        waited = self._free.locked()
        async with self._free:
            if waited and await request.is_disconnected():
                raise HTTPException(GONE)
            return await asyncio.get_running_loop().run_in_executor(self._pool, work)


def make_lanes() -> dict[str, Lane]:
    cores = cpu_streams()
    lanes = (
        Lane("search", 2 * cores, 64),  # so that each worker has its next search waiting
        Lane("region", 2, 32),
        Lane("detect", 1, 16),
        Lane("model", 1, 16),
        Lane("picture", cores, 256),
        Lane("record", 2, 128),
        Lane("upload", 1, 4),
        Lane("scan", 1, 4),
        Lane("export", 1, 2),
    )
    return {lane.name: lane for lane in lanes}
