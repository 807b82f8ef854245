"""People's reviews and captions of files that have left their paths, found again among the files that have arrived."""

import os
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from foveal.errors import ImageError
from foveal.progress import track
from foveal.store.database import Store
from foveal.store.records import Entry

METADATA_BYTES = 2**17  # a renamed file is compared with a lost one only if their sizes are this close

# Each table's fingerprint column, and its others but for the path and the content.
_COLUMNS = {
    "reviews": ("fingerprint", "label, verdict, proposed, box, score, width, height, reviewed_at"),
    "caption_edits": ("thumbnail", "text, edited_at"),
}
_ANY_SCENE = "SELECT 1 FROM scenes WHERE pipeline IN (SELECT id FROM pipelines) AND content = ? LIMIT 1"


def reclaim(store: Store, arrived: Sequence[Entry], fingerprint: Callable[[Path], bytes]) -> None:
    """Work goes to a file with the same bytes. A file with other metadata but the same pixels gets a copy of it.

    It is a copy since the first file may only be on an unplugged drive. The fingerprints must be equal, not just
    near: scanned pages look much alike.
    """
    worked = {path for table in _COLUMNS for (path,) in store.query(f"SELECT DISTINCT path FROM {table}")}
    if not (lost := [path for path in worked if not os.path.lexists(path)]):
        return
    names = set(map(os.path.basename, lost))
    sizes = sorted(size for path in lost for (size,) in store.query("SELECT size FROM files WHERE path = ?", [path]))
    moved: dict[bytes, set[bytes]] = {}  # the lost paths of each content
    pictures: dict[bytes, dict[str, tuple[bytes, bytes]]] = {}  # in each table, a picture's latest path and content
    for table, (mark, _) in _COLUMNS.items():
        sql = f"SELECT rowid, path, content, {mark} FROM {table} WHERE path = ?"
        for _, path, content, picture in sorted(row for old in lost for row in store.query(sql, [old])):
            moved.setdefault(content, set()).add(path)
            pictures.setdefault(picture, {})[table] = path, content

    for name, status in track(arrived, "Looking for moved files"):
        path, size = os.fsencode(name), status.st_size
        near = bisect_left(sizes, size - METADATA_BYTES) < bisect_left(sizes, size + METADATA_BYTES)
        if path in worked or not (near or os.path.basename(path) in names):
            continue
        with suppress(ImageError):  # the update meets the same fault, and reports it
            content = store.content_of(name, status)
            if content in moved:
                _move(store, moved[content], path, content)
            elif not store.query(_ANY_SCENE, [content]):  # else an earlier update has looked at it
                for table, source in pictures.get(fingerprint(Path(name)), {}).items():
                    columns = ", ".join(_COLUMNS[table])
                    store.query(
                        f"INSERT OR IGNORE INTO {table} (path, content, {columns})"
                        f" SELECT ?, ?, {columns} FROM {table} WHERE path = ? AND content = ? ORDER BY rowid",
                        [path, content, *source],
                    )


def _move(store: Store, old: set[bytes], new: bytes, content: bytes) -> None:
    """So that the work still follows its path when the file's metadata is rewritten later."""
    rows = [(new, path, content) for path in old]
    with store.transaction() as connection:
        for table in _COLUMNS:
            connection.executemany(f"UPDATE OR IGNORE {table} SET path = ? WHERE path = ? AND content = ?", rows)
