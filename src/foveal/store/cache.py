"""Arrays that are costly to compute but safe to lose: patch grids, and the vectors of crops and phrases."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from foveal.boxes import Floats
from foveal.errors import InputError
from foveal.store.sqlite import Database

DEFAULT_GIGABYTES = 4
_SCHEMA = "CREATE TABLE arrays (id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, value BLOB NOT NULL)"


class ArrayCache:
    """Flat fp16 arrays by key. Past the size limit, the oldest go first."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "arrays" / "arrays.sqlite", [_SCHEMA])  # in a private folder of its own
        setting = os.environ.get("FOVEAL_CACHE_GB", DEFAULT_GIGABYTES)
        try:
            self.limit = float(setting) * 1e9
        except ValueError:
            self.limit = -1
        if not self.limit >= 0:
            raise InputError(f"FOVEAL_CACHE_GB must be a number, at least 0; got {setting!r}")

    def get(self, key: tuple) -> Floats | None:
        rows = self._database.query("SELECT value FROM arrays WHERE key = ?", [_digest(key)])
        return np.frombuffer(rows[0][0], "<f2").astype(np.float32) if rows else None

    def put(self, arrays: Mapping[tuple, Floats]) -> None:
        rows = [(_digest(key), array.astype("<f2").tobytes()) for key, array in arrays.items()]
        with self._database.transaction() as connection:
            connection.executemany("INSERT OR REPLACE INTO arrays (key, value) VALUES (?, ?)", rows)
            while self._database.used_bytes() > self.limit:
                if not connection.execute("DELETE FROM arrays WHERE id = (SELECT min(id) FROM arrays)").rowcount:
                    break

    def clear(self) -> None:
        self._database.query("DELETE FROM arrays")
        self._database.shrink()


def as_cached(array: Floats) -> Floats:
    """Rounded as it would be read back, so that a first result equals the later ones."""
    return array.astype(np.float16).astype(np.float32)


def _digest(key: tuple) -> bytes:
    return hashlib.sha256(ascii(key).encode()).digest()[:16]
