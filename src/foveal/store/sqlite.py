"""A private SQLite file that threads and processes can share, and that a kill cannot damage."""

import errno
import json
import os
import shutil
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from foveal.disk import PRIVATE_FILE, private_folder
from foveal.errors import FovealError

BUSY_SECONDS = 120
NEARLY_FULL_BYTES = 2**20  # with less than this free, a failed write is put down to the disk
NETWORK_FILE_SYSTEMS = frozenset({"nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "ceph", "beegfs", "fuse.glusterfs"})
MOUNTS = Path("/proc/self/mounts")  # on Linux
Ids = NDArray[np.int64]


class UnwritableError(FovealError):
    """The file or its folder is read-only, or its disk is full."""


class DamagedError(FovealError):
    """The file is not a whole SQLite database."""


class Database:
    def __init__(self, path: Path, migrations: Sequence[str], connection: sqlite3.Connection | None = None) -> None:
        """`migrations[n]` is the script that takes the format from version n to n + 1; a new file has version 0.

        A `connection` to a copy in memory stands in for the file.
        """
        self.path, self.in_memory = path, connection is not None
        self._lock = threading.RLock()
        self._precious = False
        self._connections = {os.getpid(): connection} if connection else {}  # by process
        with self._guard():
            if self.in_memory:
                self._migrate(migrations)
            elif self._version() != len(migrations):
                with FileLock(path.with_suffix(".lock"), mode=PRIVATE_FILE):
                    self._migrate(migrations)

    @property
    def _connection(self) -> sqlite3.Connection:
        """A forked process, such as a DataLoader's worker, may neither use nor close its parent's."""
        if (process := os.getpid()) not in self._connections:
            connection = _connect(self.path)
            weakref.finalize(self, _close, connection, self._lock, process)
            connection.execute("PRAGMA synchronous = NORMAL")
            if is_on_network(self.path):
                with suppress(sqlite3.OperationalError):  # it is read-only, or an earlier release has it open
                    connection.executescript("PRAGMA synchronous = FULL; PRAGMA journal_mode = DELETE")
            connection.execute("PRAGMA secure_delete = ON")  # so that what is deleted cannot be read from the file
            self._connections[process] = connection
        return self._connections[process]

    def close(self) -> None:
        """Its next use opens it again."""
        with self._guard():
            self._connection.close()
            del self._connections[os.getpid()]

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
        return self.path.stat().st_size if self.in_memory else (pages - free) * size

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
        self._connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        if not is_on_network(self.path):
            self._connection.executescript("PRAGMA journal_mode = WAL")
        for reached, script in enumerate(migrations[version:], start=version + 1):
            self._connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {reached}; COMMIT")

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                raise named_error(self.path, error) from error
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT):
                    raise
                raise named_error(self.path, error) from error


def named_error(path: Path, error: sqlite3.DatabaseError | OSError) -> FovealError:
    """SQLite says "disk I/O error" or "unable to open" for a full disk and a read-only folder alike."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return DamagedError(f"{path}: is damaged: {error}")
    if isinstance(error, OSError) or code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
        folder = next(folder for folder in path.parents if os.path.exists(folder))
        if not all(os.access(each, os.W_OK) for each in (folder, path) if os.path.exists(each)):
            code = sqlite3.SQLITE_READONLY
        elif shutil.disk_usage(folder).free < NEARLY_FULL_BYTES or getattr(error, "errno", 0) == errno.EDQUOT:
            code = sqlite3.SQLITE_FULL
    if code == sqlite3.SQLITE_READONLY:
        return UnwritableError(f"{path}: is read-only, or its folder is, so nothing can be stored")
    if code == sqlite3.SQLITE_FULL:
        return UnwritableError(f"{path}: its disk is full, so nothing can be stored")
    if code == sqlite3.SQLITE_IOERR:
        return UnwritableError(f"{path}: {error}; its disk may be full, over a quota or failing")
    return FovealError(f"{path}: {error}")


def is_on_network(path: Path) -> bool:
    """There the write-ahead log is not used: it needs shared memory, so two machines would damage the file."""
    try:
        mounts = [line.split()[1:3] for line in os.fsdecode(MOUNTS.read_bytes()).splitlines()]
    except OSError:
        return False
    real = os.path.join(os.path.realpath(path), "")
    kinds = {os.path.join(point.replace("\\040", " "), ""): kind for point, kind in mounts}
    nearest = max((point for point in kinds if real.startswith(point)), key=len, default="")
    return kinds.get(nearest) in NETWORK_FILE_SYSTEMS


def delete_database(path: Path) -> None:
    for suffix in ("-wal", "-shm", "-journal", ""):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def _connect(path: Path) -> sqlite3.Connection:
    """SQLite gives its log the permissions of the file, so that is made first."""
    private_folder(path.parent)
    with suppress(FileExistsError):  # closing a file that exists would drop this process's locks on it
        path.touch(PRIVATE_FILE, exist_ok=False)
    return sqlite3.connect(path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)


def _close(connection: sqlite3.Connection, lock: "threading.RLock", process: int) -> None:
    """At exit at the latest. The last process to close a file empties its log into it, so the file alone is whole."""
    if process == os.getpid() and lock.acquire(blocking=False):  # a daemon thread may be using it
        connection.close()
        lock.release()
