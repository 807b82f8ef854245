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

MOST_WORKERS = 4  # the server's own part of a search is a fifth, so it could not keep more of them busy
IDLE_SECONDS = 120  # after which they end, and give their memory back


class SearchWorkers:
    """One process for each core, each started when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._pool: ChildPool | None = None
        self._idle = threading.Timer(IDLE_SECONDS, self.close)

    def search(self, query: str | None, k: int, **options: Any) -> list[Hit]:
        with self._lock:
            self._idle.cancel()
            self._idle = threading.Timer(IDLE_SECONDS, self.close)
            self._idle.daemon = True
            self._idle.start()
            self._pool = self._pool or ChildPool(min(cpu_streams(), MOST_WORKERS))
            hits = self._pool.submit(_search, self._folder, query, k, options)
        try:
            return hits.result()
        except ChildError:
            self.close()  # one of them may have been killed
            raise

    def close(self) -> None:
        """The searches under way are finished first. A later one starts new processes."""
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.shutdown()


def _search(folder: Path, query: str | None, k: int, options: dict[str, Any]) -> list[Hit]:
    return _library(folder).search(query, k, **options)


@cache
def _library(folder: Path) -> Library:
    os.environ[CORES] = "1"
    threadpool_limits(1, "blas")
    return Library(folder, device="cpu")
