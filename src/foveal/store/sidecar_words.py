"""All the words that Foveal has written or seen in each tracked file's sidecars.

None is forgotten, so a sidecar that comes back from a backup is not taken for a new edit, and words that
`--overwrite` has replaced are still here.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from foveal.store.sqlite import Database

# Foveal wrote a model's caption there, or a person's, or the words of a sidecar that this one hides; a person changed
# what Foveal wrote; or the words were there before.
Origin = Literal["model", "edit", "copied", "person", "found"]


class SidecarWords(NamedTuple):
    file: int
    path: Path  # of the image, at that time
    field: str
    text: str
    origin: Origin


def words_of(database: Database, file: int, path: Path) -> list[SidecarWords]:
    """Those of this file, and of any other that has been at its path, oldest first."""
    sql = "SELECT file, path, field, text, origin FROM sidecar_words WHERE file = ? OR path = ? ORDER BY id"
    rows = database.query(sql, [file, os.fsencode(path)])
    return [SidecarWords(file, Path(os.fsdecode(where)), *rest) for file, where, *rest in rows]


def add_words(database: Database, words: Iterable[SidecarWords]) -> None:
    if rows := [(each.file, os.fsencode(each.path), *each[2:]) for each in words]:
        with database.transaction() as connection:
            sql = "INSERT OR REPLACE INTO sidecar_words (file, path, field, text, origin) VALUES (?, ?, ?, ?, ?)"
            connection.executemany(sql, rows)
