"""Queues of bounded length, one for each kind of work, so that a slow kind never holds up a quick one."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from fastapi import HTTPException, Request

from foveal.perception.runtime import callers
from foveal.perception.runtime.devices import cpu_streams

T = TypeVar("T")
GONE = 499  # never seen: the client has left


class Lane:
    """`length` counts the requests that are running or waiting. Call it from the event loop only."""

    def __init__(self, name: str, threads: int, length: int, *, divide_cores: bool = False) -> None:
        self.name, self.length = name, length
        self._divide_cores = divide_cores
        self._pool = ThreadPoolExecutor(threads, f"foveal-{name}")
        self._free = asyncio.Semaphore(threads)
        self._admitted = 0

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
            # One request is quickest on all the cores; many get through sooner with a core each.
            streams = cpu_streams() if self._divide_cores and self._admitted > cpu_streams() else 1
            return await asyncio.get_running_loop().run_in_executor(self._pool, _with_streams, streams, work)


def _with_streams(streams: int, work: Callable[[], T]) -> T:
    callers.set(streams)
    return work()


def make_lanes() -> dict[str, Lane]:
    cores = cpu_streams()
    lanes = (
        Lane("search", cores + 1, 64, divide_cores=True),  # a spare fills in while two wait for the interpreter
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
