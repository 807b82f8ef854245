"""Processes that search for a crowd of clients.

Most of a search is short NumPy and SQLite calls, between which it holds the interpreter lock, so threads cannot run
searches side by side. One search alone is quickest in the server itself, where the text encoder has every core.
"""

import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from foveal.perception.runtime.devices import CORES, cpu_streams
from foveal.processes import ChildError, ChildPool
from foveal.tasks.library import Library
from foveal.tasks.search.hits import Hit


class SearchWorkers:
    """One process for each core, each started when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._pool, self._lock = folder, ChildPool(cpu_streams()), threading.Lock()

    def search(self, query: str | None, k: int, **options: Any) -> list[Hit]:
        with self._lock:
            pool, hits = self._pool, self._pool.submit(_search, self._folder, query, k, options)
        try:
            return hits.result()
        except ChildError:
            self._renew(pool)  # one of its processes may have been killed
            raise

    def close(self) -> None:
        self._renew(self._pool)

    def _renew(self, old: ChildPool) -> None:
        with self._lock:
            if self._pool is old:
                self._pool = ChildPool(cpu_streams())
        old.shutdown()


def _search(folder: Path, query: str | None, k: int, options: dict[str, Any]) -> list[Hit]:
    return _library(folder).search(query, k, **options)


@cache
def _library(folder: Path) -> Library:
    os.environ[CORES] = "1"
    threadpool_limits(1, "blas")
    return Library(folder, device="cpu")
