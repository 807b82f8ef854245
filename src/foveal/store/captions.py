"""Stored captions: the model's, people's edits, and a record of what Foveal has put in sidecars."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from foveal.store.sqlite import Database

# Part of the store's first format: a change to these tables is a new migration. Paths are the file system's bytes.
SCHEMA = """
CREATE TABLE captions (
    content BLOB NOT NULL, captioner TEXT NOT NULL, text TEXT NOT NULL, score REAL NOT NULL,
    PRIMARY KEY (content, captioner)
) WITHOUT ROWID;
CREATE TABLE caption_edits (
    path BLOB NOT NULL, content BLOB NOT NULL, text TEXT NOT NULL, edited_at TEXT NOT NULL, thumbnail BLOB NOT NULL,
    PRIMARY KEY (path, content)
);
CREATE INDEX caption_edits_by_content ON caption_edits (content);
CREATE TABLE sidecar_fields (
    path BLOB NOT NULL, field TEXT NOT NULL, content BLOB NOT NULL, text TEXT NOT NULL, origin TEXT NOT NULL,
    PRIMARY KEY (path, field)
) WITHOUT ROWID;
CREATE INDEX sidecar_fields_by_content ON sidecar_fields (content)
"""

# Foveal wrote a model's caption there, or wrote an edit there, or a person changed the sidecar itself.
Origin = Literal["model", "edit", "person"]


@dataclass(frozen=True)
class Edit:
    path: Path  # where the image was last seen
    content: bytes
    text: str
    edited_at: str  # UTC, in ISO form
    thumbnail: bytes  # recognises the picture when the file's bytes have changed


@dataclass(frozen=True)
class SidecarField:
    """What one field of an image's sidecar held when Foveal last saw it."""

    path: Path  # of the image
    field: str
    content: bytes
    text: str
    origin: Origin


class CaptionTables:
    def __init__(self, database: Database) -> None:
        self._database = database

    def caption(self, content: bytes, captioner: str) -> tuple[str, float] | None:
        sql = "SELECT text, score FROM captions WHERE content = ? AND captioner = ?"
        return next(iter(self._database.query(sql, (content, captioner))), None)

    def captions(self, contents: Sequence[bytes], captioner: str) -> dict[bytes, tuple[str, float]]:
        """The same for a page of contents. Those without a caption are left out."""
        marks = ", ".join("?" * len(contents))
        sql = f"SELECT content, text, score FROM captions WHERE +captioner = ? AND content IN ({marks})"
        return {row[0]: row[1:] for row in self._database.query(sql, [captioner, *contents])}

    def any_by(self, prefix: str) -> bool:
        """Whether a captioner whose key starts like this has left a caption."""
        sql = "SELECT captioner FROM captions WHERE captioner >= ? ORDER BY captioner LIMIT 1"
        return any(key.startswith(prefix) for (key,) in self._database.query(sql, [prefix]))

    def add_captions(self, captioner: str, captions: Mapping[bytes, tuple[str, float]]) -> None:
        rows = [(content, captioner, *caption) for content, caption in captions.items()]
        with self._database.transaction() as connection:
            connection.executemany("INSERT OR REPLACE INTO captions VALUES (?, ?, ?, ?)", rows)

    def edits(self, path: Path, content: bytes) -> list[Edit]:
        """The edits made at this path or for this content, newest first."""
        return self._edits("WHERE path = ? OR content = ? ORDER BY edited_at DESC", os.fsencode(path), content)

    def all_edits(self) -> list[Edit]:
        return self._edits("ORDER BY path, edited_at")

    def put_edit(self, edit: Edit, *, instead_of: Edit | None = None) -> None:
        row = (os.fsencode(edit.path), edit.content, edit.text, edit.edited_at, edit.thumbnail)
        with self._database.transaction(precious=True) as connection:
            if instead_of:
                old = (os.fsencode(instead_of.path), instead_of.content)
                connection.execute("DELETE FROM caption_edits WHERE path = ? AND content = ?", old)
            connection.execute("INSERT OR REPLACE INTO caption_edits VALUES (?, ?, ?, ?, ?)", row)

    def remove_edit(self, edit: Edit) -> None:
        """Forget an edit, for every copy of the image that has it. A model may then replace it in sidecars."""
        same = (edit.content, edit.text)
        with self._database.transaction(precious=True) as connection:
            connection.execute("DELETE FROM caption_edits WHERE content = ? AND text = ?", same)
            connection.execute(
                "UPDATE sidecar_fields SET origin = 'model' WHERE content = ? AND text = ? AND origin = 'edit'", same
            )

    def sidecar_fields(self, path: Path, content: bytes) -> list[SidecarField]:
        """The records for this path or this content."""
        sql = "SELECT * FROM sidecar_fields WHERE path = ? OR content = ?"
        rows = self._database.query(sql, (os.fsencode(path), content))
        return [SidecarField(Path(os.fsdecode(where)), *rest) for where, *rest in rows]

    def paths_with_sidecars(self) -> set[Path]:
        """Where those images were last seen, and where their contents are now."""
        now = "SELECT files.path FROM sidecar_fields JOIN files USING (content) WHERE NOT missing"
        rows = self._database.query(f"SELECT path FROM sidecar_fields UNION {now}")
        return {Path(os.fsdecode(path)) for (path,) in rows}

    def update_sidecar_fields(self, *, remove: list[SidecarField], add: list[SidecarField]) -> None:
        if not remove and not add:
            return
        gone = [(os.fsencode(old.path), old.field) for old in remove]
        rows = [(os.fsencode(new.path), new.field, new.content, new.text, new.origin) for new in add]
        with self._database.transaction() as connection:
            connection.executemany("DELETE FROM sidecar_fields WHERE path = ? AND field = ?", gone)
            connection.executemany("INSERT OR REPLACE INTO sidecar_fields VALUES (?, ?, ?, ?, ?)", rows)

    def _edits(self, clause: str, *parameters: bytes) -> list[Edit]:
        rows = self._database.query(f"SELECT * FROM caption_edits {clause}", parameters)
        return [Edit(Path(os.fsdecode(where)), *rest) for where, *rest in rows]
