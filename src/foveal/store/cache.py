"""Arrays that are costly to compute but safe to lose: patch grids, and the vectors of crops and phrases."""

import hashlib
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np

from foveal.boxes import Floats
from foveal.errors import InputError
from foveal.store.sqlite import DamagedError, Database, UnwritableError, delete_database

log = logging.getLogger("foveal")

DEFAULT_GIGABYTES = 4
_SCHEMA = "CREATE TABLE arrays (id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, value BLOB NOT NULL)"


class ArrayCache:
    """Flat fp16 arrays by key. Past the size limit, the oldest go first."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "arrays" / "arrays.sqlite"
        self._opened: Database | None = None
        self._lock = threading.Lock()
        setting = os.environ.get("FOVEAL_CACHE_GB", DEFAULT_GIGABYTES)
        try:
            self.limit = float(setting) * 1e9
        except ValueError:
            self.limit = -1
        if not self.limit >= 0:
            raise InputError(f"FOVEAL_CACHE_GB must be a number, at least 0; got {setting!r}")

    def get(self, key: tuple) -> Floats | None:
        with self._tolerating_faults():
            rows = self._database.query("SELECT value FROM arrays WHERE key = ?", [_digest(key)])
            return np.frombuffer(rows[0][0], "<f2").astype(np.float32) if rows else None
        return None

    def put(self, arrays: Mapping[tuple, Floats]) -> None:
        rows = [(_digest(key), array.astype("<f2").tobytes()) for key, array in arrays.items()]
        with self._tolerating_faults(), (database := self._database).transaction() as connection:
            connection.executemany("INSERT OR REPLACE INTO arrays (key, value) VALUES (?, ?)", rows)
            while database.used_bytes() > self.limit:
                if not connection.execute("DELETE FROM arrays WHERE id = (SELECT min(id) FROM arrays)").rowcount:
                    break

    def clear(self) -> None:
        with self._tolerating_faults():
            self._database.query("DELETE FROM arrays")
            self._database.shrink()
            return
        delete_database(self._path)  # on a full disk there is no room even to delete rows

    @property
    def _database(self) -> Database:
        with self._lock:
            self._opened = self._opened or Database(self._path, [_SCHEMA])
            return self._opened

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        """A damaged cache starts anew, and one that cannot be written only costs time."""
        try:
            yield
        except UnwritableError as error:
            _warn_once(str(error))
        except DamagedError:
            with self._lock, suppress(OSError):
                self._opened = None
                delete_database(self._path)


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def as_cached(array: Floats) -> Floats:
    """Rounded as it would be read back, so that a first result equals the later ones."""
    return array.astype(np.float16).astype(np.float32)


def _digest(key: tuple) -> bytes:
    return hashlib.sha256(ascii(key).encode()).digest()[:16]
