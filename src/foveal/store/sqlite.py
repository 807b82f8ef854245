"""A SQLite file that threads and processes can share, and that a kill cannot damage."""

import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from foveal.errors import FovealError

BUSY_SECONDS = 120
Ids = NDArray[np.int64]


class Database:
    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        """`migrations[n]` is the script that takes the format from version n to n + 1; a new file has version 0."""
        self.path = path
        self._lock = threading.RLock()
        self._precious = False
        self._connections: dict[int, sqlite3.Connection] = {}  # by process
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self._guard():
            if self._version() != len(migrations):
                with FileLock(path.with_suffix(".lock")):
                    self._migrate(migrations)

    @property
    def _connection(self) -> sqlite3.Connection:
        """A forked process, such as a DataLoader's worker, may neither use nor close its parent's."""
        if (process := os.getpid()) not in self._connections:
            connection = sqlite3.connect(self.path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            weakref.finalize(self, _close, connection, self._lock, process)
            connection.execute("PRAGMA synchronous = NORMAL")
            self._connections[process] = connection
        return self._connections[process]

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._guard():
            return self._connection.execute(sql, parameters).fetchall()

    def ids(self, sql: str, parameters: Sequence[Any] = ()) -> Ids:
        """A query's column `id`, fetched as one value and not as a row for each."""
        return np.array(json.loads(self.query(f"SELECT json_group_array(id) FROM ({sql})", parameters)[0][0]), np.int64)

    @contextmanager
    def transaction(self, precious: bool = False) -> Iterator[sqlite3.Connection]:
        """Everything written in the block is stored, or none of it.

        A block inside another joins it. What is `precious` then goes from the log into the file itself, where a
        backup of that file alone has it.
        """
        with self._guard():
            if self._connection.in_transaction:
                self._precious |= precious
                yield self._connection
                return
            self._precious = precious
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection
            if self._precious:
                self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def used_bytes(self) -> int:
        pages, free, size = (
            self.query(f"PRAGMA {name}")[0][0] for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size

    def shrink(self) -> None:
        """Give the space of deleted rows back to the disk."""
        with self._guard():
            self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def _version(self) -> int:
        return self.query("PRAGMA user_version")[0][0]

    def _migrate(self, migrations: Sequence[str]) -> None:
        version = self._version()
        if version > len(migrations):
            raise FovealError(f"{self.path} has format {version}, from a newer Foveal; upgrade to open it")
        self._connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
        for reached, script in enumerate(migrations[version:], start=version + 1):
            self._connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {reached}; COMMIT")

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                raise FovealError(f"{self.path}: {error}") from error


def _close(connection: sqlite3.Connection, lock: "threading.RLock", process: int) -> None:
    """At exit at the latest. The last process to close a file empties its log into it, so the file alone is whole."""
    if process == os.getpid() and lock.acquire(blocking=False):  # a daemon thread may be using it
        connection.close()
        lock.release()
