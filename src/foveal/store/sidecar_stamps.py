"""Noticing the sidecars that have come, gone or changed. A folder has one row, so an unchanged one costs little."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from foveal.data.pictures import xmp_orientation
from foveal.store.database import Store, path_range
from foveal.store.records import Entry


class SidecarStamps:
    """For one walk. The files that a changed sidecar may belong to are queued to have their words read again."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        sql = "SELECT path, digest, orientations FROM sidecar_folders WHERE path >= ? AND path < ?"
        self._unseen = {row[0]: row[1:] for row in store.query(sql, path_range(folder))}

    def note(self, sidecars: Sequence[Entry]) -> dict[str, int]:
        """Take all the sidecars of one folder. Returns the orientation of each that has one."""
        paths = [path for path, _ in sidecars]
        stamps = [hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns)) for _, status in sidecars]
        digest = hash((zlib.crc32(os.fsencode("\0".join(paths))), *stamps))  # the hash of a text differs by process
        folder = os.fsencode(os.path.join(os.path.dirname(paths[0]), ""))
        if (known := self._unseen.pop(folder, None)) and known[0] == digest:
            return json.loads(known[1])

        (old_stamps, old_orientations), new_stamps = self._stored(folder), dict(zip(paths, stamps, strict=True))
        changed = {path for path, _ in old_stamps.items() ^ new_stamps.items()}
        orientations = {
            path: orientation
            for path in paths
            if path.endswith((".xmp", ".XMP"))
            and (orientation := xmp_orientation(path) if path in changed else old_orientations.get(path))
        }
        with self._store.transaction() as connection:
            _queue_files(connection, changed)
            row = folder, digest, json.dumps(orientations), json.dumps(new_stamps)
            connection.execute("INSERT OR REPLACE INTO sidecar_folders VALUES (?, ?, ?, ?)", row)
        return orientations

    def drop_the_rest(self) -> None:
        """After the walk: forget the folders in which it found no sidecar."""
        for folder in self._unseen:
            with self._store.transaction() as connection:
                _queue_files(connection, self._stored(folder)[0])
                connection.execute("DELETE FROM sidecar_folders WHERE path = ?", [folder])

    def _stored(self, folder: bytes) -> tuple[dict[str, int], dict[str, int]]:
        sql = "SELECT stamps, orientations FROM sidecar_folders WHERE path = ?"
        [(stamps, orientations)] = self._store.query(sql, [folder]) or [("{}", "{}")]
        return json.loads(stamps), json.loads(orientations)


def _queue_files(connection: sqlite3.Connection, sidecars: Iterable[str]) -> None:
    connection.executemany(
        "INSERT OR REPLACE INTO stale_words (path) SELECT path FROM files WHERE path >= ?1 AND path < ?2"
        " UNION SELECT twin FROM page_counts WHERE path >= ?1 AND path < ?2 AND twin IN (SELECT path FROM files)",
        [(prefix, prefix + b"\xff") for prefix in set(map(_shared_start, sidecars))],
    )


def _shared_start(sidecar: str) -> bytes:
    """How the path of any image that a sidecar could belong to starts."""
    folder, name = os.path.split(sidecar)
    return os.fsencode(os.path.join(folder, name.partition(".")[0].partition("(")[0] or name))
